#include "net/http/server_machine.hpp"

#include "net/http/syntax.hpp"

namespace evloom::net::http::wire {
namespace {

/// Reading more than this of a body that nobody wants costs more than a new connection.
constexpr std::uint64_t discard_limit = 1024 * 1024;
/// What every reply starts with.
constexpr std::string_view common_start = "HTTP/1.";

Writer::FieldSummary summarise_reply(const ReplyHead& head) noexcept {
    Writer::FieldSummary summary = Writer::summarise(head.fields);
    if (summary.error == Error::bad_content_length && head.already_framed) {
        summary.error = Error::none;
        summary.length = unknown_length;
    }
    if (head.status < 100 || head.status > 999 || !fits_in_line(head.reason)) {
        summary.error = Error::bad_start_line;
    }
    return summary;
}

} // namespace

Step ServerMachine::next(Buffer& body) {
    switch (phase_) {
    case Phase::head:
        return next_head(body);
    case Phase::body:
        if (!replied()) {
            return next_body(body);
        }
        return has_read_all() ? finish_exchange(body) : discard_body();
    case Phase::read:
    case Phase::failed:
        return replied() ? finish_exchange(body) : Step::hold;
    case Phase::upgraded:
        return Step::upgrade;
    case Phase::closed:
        break;
    }
    return Step::close;
}

Step ServerMachine::next_head(Buffer& body) {
    const Step step = read(body);
    if (step == Step::head) {
        const Head& request = head();
        old_client_ = request.version < 11;
        is_head_ = request.method == "HEAD";
        is_connect_ = request.method == "CONNECT";
        continue_due_ = request.expectation == Expectation::proceed && !has_read_all();
        keep_alive_ = request.keep_alive;
        reply_due_ = true;
        phase_ = Phase::body;
    } else if (!has_read_any() && (step == Step::wait ? stopping_ : error() == Error::truncated)) {
        phase_ = Phase::closed;
        return Step::close;
    } else if (step == Step::error) {
        fail(error());
    } else {
        release_large_heads();
    }
    return step;
}

Step ServerMachine::next_body(Buffer& body) {
    const Step step = read(body);
    continue_due_ = continue_due_ && step == Step::wait;
    if (step == Step::error) {
        fail(error());
    } else if (step == Step::end) {
        phase_ = Phase::read;
    }
    return step;
}

bool ServerMachine::refusing_rest() const noexcept {
    return (phase_ == Phase::body || phase_ == Phase::failed) && replied() && !has_read_all() &&
           !upgrading_ && (!keep_alive() || remaining() > discard_limit);
}

Step ServerMachine::discard_body() {
    Buffer discarded;
    while (!has_read_all()) {
        const Step step = upgrading_ || keep_alive() ? read(discarded) : Step::error;
        discarded_ += discarded.size();
        discarded.clear();
        if (step == Step::error || discarded_ > discard_limit ||
            remaining() > discard_limit - discarded_) {
            phase_ = Phase::closed;
            return Step::close;
        }
        if (step == Step::wait) {
            return step;
        }
    }
    return finish_exchange(discarded);
}

Step ServerMachine::finish_exchange(Buffer& body) {
    if (upgrading_) {
        phase_ = Phase::upgraded;
    } else if (!keep_alive()) {
        phase_ = Phase::closed;
    } else {
        phase_ = Phase::head;
        discarded_ = 0;
        old_client_ = is_head_ = is_connect_ = false;
        await_head();
    }
    return next(body);
}

void ServerMachine::fail(Error error) noexcept {
    if (phase_ < Phase::failed) {
        refuse(error);
        stop_sending();
        keep_alive_ = continue_due_ = upgrading_ = false;
        reply_due_ = reply_due_ || phase_ == Phase::head;
        phase_ = reply_due_ ? Phase::failed : Phase::closed;
    }
}

void ServerMachine::send_continue() {
    if (std::exchange(continue_due_, false)) {
        constexpr std::string_view interim = "HTTP/1.1 100 Continue\r\n\r\n";
        output().append(interim.substr(std::exchange(probes_, 0)));
    }
}

bool ServerMachine::can_probe() const noexcept {
    return sending() ? can_pad() : reply_due_ && probes_ < common_start.size();
}

void ServerMachine::probe() {
    if (can_probe()) {
        sending() ? pad() : output().append(common_start.substr(probes_++, 1));
    }
}

Error ServerMachine::send_interim(const ReplyHead& head) {
    const FieldSummary summary = summarise_reply(head);
    if (summary.error == Error::none && reply_due_ && !old_client_) {
        write_head(head, summary, {}, {});
        stop_sending();
    }
    return summary.error;
}

Error ServerMachine::reply(const ReplyHead& head, std::string_view body) {
    if (!reply_due_) {
        return Error::none;
    }
    const Error error = start_reply(head, body.size(), true, body);
    return error != Error::none ? error : end_reply();
}

Error ServerMachine::reply(const ReplyHead& head, Buffer& body) {
    if (!reply_due_) {
        return Error::none;
    }
    const Error error = start_reply(head, body.size(), true, {});
    if (error != Error::none) {
        return error;
    }
    write(body);
    return end_reply();
}

Error ServerMachine::begin_reply(const ReplyHead& head) {
    return reply_due_ ? start_reply(head, head.length, false, {}) : Error::none;
}

Error ServerMachine::end_reply(std::span<const Field> trailers) {
    const Error error = sending() ? end(trailers) : Error::none;
    keep_alive_ = keep_alive_ && error != Error::length_mismatch;
    return error;
}

Error ServerMachine::start_reply(const ReplyHead& head, std::uint64_t length, bool whole,
                                 std::string_view body) {
    const FieldSummary summary = summarise_reply(head);
    if (summary.error != Error::none) {
        return summary.error;
    }
    const bool switches = head.status == 101 || (is_connect_ && head.status / 100 == 2);
    const bool bodiless = switches || is_bodiless(head.status);
    const bool old = old_client_ || head.version < 11;
    Plan plan = bodiless ? Plan{} : plan_framing(head, summary, length, old);
    plan.mute = bodiless || is_head_;
    plan.date = summary.date ? std::string_view{} : head.date;
    upgrading_ = switches && phase_ != Phase::failed;
    if (!upgrading_) {
        const bool delimited = plan.mute || plan.framing != Framing::until_close;
        const bool wants = keep_alive() && delimited && can_read_on(whole);
        keep_alive_ = plan_connection(plan, head, summary, wants, old);
    }
    continue_due_ = reply_due_ = false;
    write_head(head, summary, plan, body);
    return Error::none;
}

void ServerMachine::write_head(const ReplyHead& head, const FieldSummary& summary, const Plan& plan,
                               std::string_view body) {
    const std::array version = version_text(head.version);
    std::array<char, 3> status{};
    std::to_chars(status.data(), status.data() + status.size(), head.status);
    const std::array line{
        std::string_view{version.begin() + std::exchange(probes_, 0), version.end()},
        std::string_view{status.data(), status.size()},
        head.reason.empty() ? reason_phrase(head.status) : head.reason};
    begin(line, head.fields, summary, plan, body);
}

// Whether the next request can be found, though this one's reply begins now.
bool ServerMachine::can_read_on(bool whole) const noexcept {
    if (has_read_all()) {
        return true;
    }
    // A client that waits for 100 may or may not send its body now.
    return !continue_due_ &&
           (!whole || (framing() == Framing::length && remaining() <= discard_limit));
}

} // namespace evloom::net::http::wire
