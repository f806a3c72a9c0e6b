#include "net/http/client_machine.hpp"

#include "net/http/syntax.hpp"

namespace evloom::net::http::wire {
namespace {

/// Without a limit on 1xx replies, a server could keep a request waiting for ever.
constexpr unsigned most_interims = 1000;

bool usually_has_body(std::string_view method) noexcept {
    return method == "POST" || method == "PUT" || method == "PATCH";
}

Writer::FieldSummary summarise_request(const RequestHead& head) noexcept {
    Writer::FieldSummary summary = Writer::summarise(head.fields);
    if (!is_token(head.method)) {
        summary.error = Error::bad_start_line;
    } else if (head.target.empty() || !fits_in_line(head.target)) {
        summary.error = Error::bad_target;
    } else if (summary.encoded && !summary.chunked) {
        summary.error = Error::bad_transfer_encoding;
    }
    return summary;
}

} // namespace

Step ClientMachine::next(Buffer& body) {
    if (ready()) {
        return Step::hold;
    }
    if (phase_ == Phase::idle || phase_ == Phase::closed) {
        phase_ = Phase::closed;
        return Step::close;
    }
    if (phase_ == Phase::upgraded) {
        return Step::upgrade;
    }
    const Step step = read(body);
    if (step == Step::error) {
        return fail(error() == Error::truncated && !answered() ? Error::no_reply : error());
    }
    if (step == Step::end) {
        const bool early = stop_sending();
        const Phase after = keep_alive_ && !early ? Phase::idle : Phase::closed;
        phase_ = phase_ == Phase::upgrading ? Phase::upgraded : after;
    }
    return step == Step::head ? take_head() : step;
}

Step ClientMachine::take_head() {
    const Head& reply = head();
    const bool switches = reply.status == 101 || (is_connect_ && reply.status / 100 == 2);
    if (switches || is_head_ || is_bodiless(reply.status)) {
        skip_body();
    }
    if (reply.framing == Framing::length && reply.length == unknown_length) {
        return fail(Error::bad_content_length);
    }
    if (switches) {
        phase_ = Phase::upgrading;
    } else if (reply.status / 100 == 1) {
        await_head();
        return ++interims_ > most_interims ? fail(Error::head_too_large) : Step::interim;
    }
    keep_alive_ = keep_alive_ && reply.keep_alive && reply.framing != Framing::until_close;
    return Step::head;
}

Step ClientMachine::fail(Error error) noexcept {
    stop_sending();
    phase_ = Phase::closed;
    return refuse(error);
}

Error ClientMachine::begin_request(const RequestHead& head) {
    if (phase_ != Phase::idle) {
        return Error::none;
    }
    const FieldSummary summary = summarise_request(head);
    if (summary.error != Error::none) {
        return summary.error;
    }
    const bool old = head.version < 11;
    Plan plan = plan_framing(head, summary, head.length, old);
    if (plan.framing == Framing::until_close) {
        if (head.adds_framing) {
            return Error::length_required;
        }
        plan.framing = Framing::none;
    }
    plan.add_framing = plan.add_framing && (head.length > 0 || usually_has_body(head.method));
    keep_alive_ = plan_connection(plan, head, summary, true, old);
    is_head_ = head.method == "HEAD";
    is_connect_ = head.method == "CONNECT";
    interims_ = 0;
    phase_ = Phase::reading;
    await_head();

    const std::array version = version_text(head.version);
    const std::array<std::string_view, 3> line{
        head.method, head.target, {version.data(), version.size()}};
    begin(line, head.fields, summary, plan);
    return Error::none;
}

Error ClientMachine::end_request(std::span<const Field> trailers) {
    const Error error = sending() ? end(trailers) : Error::none;
    if (error == Error::length_mismatch) {
        fail(error);
    }
    return error;
}

} // namespace evloom::net::http::wire
