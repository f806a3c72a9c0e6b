// The part of Session that writes.

#include "net/http/session.hpp"
#include <evloom/detail/ascii.hpp>

#include <sys/socket.h>

namespace evloom::net::http::serving {

wire::ReplyHead Session::head_for(int status, bool has_body) {
    stop_after_last_request();
    wire::ReplyHead head;
    head.status = status;
    head.date = server_->date();
    Headers& headers = exchange_->reply_headers;
    const bool typed = has_body && !wire::is_bodiless(status) && !content_type_.value.empty();
    if (headers.empty()) {
        head.fields = {&content_type_, typed ? 1U : 0U};
        return head;
    }
    if (typed && !headers.contains(content_type_.name)) {
        headers.add(content_type_.name, content_type_.value);
    }
    // These may have been copied from another message, and would contradict this one.
    headers.remove("Transfer-Encoding");
    if (equal_ignoring_case(headers.get("Connection").value_or(""), "keep-alive") &&
        !headers.has_token("Connection", "close")) {
        headers.remove("Connection");
    }
    if (status < 200 || status == 204) {
        headers.remove("Content-Length");
    }
    head.fields = headers.fields();
    return head;
}

void Session::check(Error error) {
    if (error == Error::length_mismatch) {
        cut(error);
    }
    if (error != Error::none) {
        throw std::system_error{error, "evloom: the HTTP reply is faulty"};
    }
}

void Session::log_reply(int status) noexcept {
    if (log_) [[unlikely]] {
        log_->reply_begun(status);
    }
}

template <typename Body>
void Session::reply(int status, Body& body) {
    ExchangeState& state = *exchange_;
    const bool describes = body.empty() && (state.method == "HEAD" || status == 304);
    if (!state.reply_headers.empty() && !describes) {
        state.reply_headers.remove("Content-Length");
    }
    check(machine_.reply(head_for(status, !body.empty()), body));
    log_reply(status);
    state.now.stage = ExchangeState::Stage::replied;
    schedule();
}

template void Session::reply(int status, std::string_view& body);
template void Session::reply(int status, Buffer& body);

void Session::begin_reply(int status, std::uint64_t length) {
    ExchangeState& state = *exchange_;
    if (length != Exchange::unknown_length) {
        state.reply_headers.remove("Content-Length");
    }
    // The program may ask for the body later, when "100 Continue" can no longer be sent.
    if (status < 300) {
        machine_.send_continue();
    }
    wire::ReplyHead head = head_for(status, length > 0);
    head.length = length;
    check(machine_.begin_reply(head));
    log_reply(status);
    state.now.stage = ExchangeState::Stage::replying;
    set_undelimited(state.version < 11 && length == Exchange::unknown_length && !machine_.mute() &&
                    !state.reply_headers.contains("Content-Length"));
    progressed_ = true;
    schedule();
    if (machine_.mute()) {
        end_reply({});
    }
}

template <typename Bytes>
bool Session::write(Bytes& bytes) {
    if (!bytes.empty() && exchange_->awaited_bytes.others_in(stream_.output().size_in_memory()) >=
                              StreamOptions{}.output_limit) {
        cut(net::Error::output_overflow);
        abort();
        return false;
    }
    if (awaited_ == Awaited::probe || awaited_ == Awaited::reply || awaited_ == Awaited::handler) {
        progressed_ = true;
        schedule();
    }
    try {
        check(machine_.write(bytes));
    } catch (const std::bad_alloc&) {
        // A chunk may be half written.
        cut(out_of_memory());
        throw;
    }
    return stream_.writable() && !stream_.congested();
}

template bool Session::write(std::string_view& bytes);
template bool Session::write(Buffer& bytes);

void Session::end_reply(const Headers& trailers) {
    check(machine_.end_reply(trailers.fields()));
    if (log_) {
        log_->reply_ended();
    }
    exchange_->now.stage = ExchangeState::Stage::replied;
    schedule();
}

void Session::inform(int status, const Headers& headers) {
    wire::ReplyHead head;
    head.status = status;
    head.fields = headers.fields();
    check(machine_.send_interim(head));
    progressed_ = true;
    schedule();
}

Stream Session::upgrade(std::string_view protocol, const StreamOptions& options) {
    ExchangeState& state = *exchange_;
    const bool tunnel = state.method == "CONNECT";
    if (!tunnel) {
        if (!protocol.empty()) {
            state.reply_headers.set("Upgrade", protocol);
        } else if (!state.reply_headers.contains("Upgrade")) {
            throw std::invalid_argument{"evloom: an HTTP upgrade needs the name of a protocol"};
        }
        state.reply_headers.set("Connection", "Upgrade");
    }
    std::string_view no_body;
    reply(tunnel ? 200 : 101, no_body);
    if (!stream_.writable()) {
        return {};
    }
    if (log_) {
        log_->hand_over();
    }
    end(cancellation());
    return GuardLayer::remove_from(stream_, server_->loop(), options);
}

// An orderly close would pass for the end of the body, so meanwhile any close is a reset.
void Session::set_undelimited(bool undelimited) noexcept {
    if (std::exchange(undelimited_, undelimited) != undelimited && guard() != nullptr) {
        const linger reset{.l_onoff = undelimited ? 1 : 0, .l_linger = 0};
        ::setsockopt(guard()->fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    }
}

void Session::cut(std::error_code cause) noexcept {
    fail_exchange(cause);
    bool passes_for_whole = undelimited_;
    if (machine_.padded()) {
        try {
            machine_.spoil_padding();
            // The caller may go on to drop the output.
            stream_.flush();
        } catch (const std::bad_alloc&) {
            set_undelimited(passes_for_whole = true);
        }
    }
    if (passes_for_whole) {
        stream_.abort();
        end(cause);
    } else {
        phase_ = std::max(phase_, Phase::closing);
        stream_.close();
        schedule();
    }
}

void Session::prepare_for_on_error(const Exchange& exchange, Error fault) noexcept {
    ExchangeState& state = *exchange.state_;
    if (Session* const session = state.live(); session != nullptr && session->log_) {
        session->log_->fail(fault);
    }
    state.now.threw = true;
    // A middleware that has thrown has not let the request through.
    state.now.passed_on = false;
    ++state.turn;
    state.reply_headers.clear();
    if (state.now.stage == ExchangeState::Stage::replying) {
        exchange.abort();
    }
}

void Session::fail_reply(const Exchange& exchange, Error fault) {
    ExchangeState& state = *exchange.state_;
    Session* const session = state.live();
    if (session == nullptr || state.now.stage == ExchangeState::Stage::replied ||
        state.now.stage == ExchangeState::Stage::awaiting_file) {
        return;
    }
    if (session->machine_.reply_due()) {
        state.fail(cancellation());
        const Error shown = fault == Error::abandoned ? Error::handler_failed : fault;
        session->send_page(status_for(shown), wire::describe(shown));
        session->schedule();
    } else {
        session->cut(cancellation());
    }
}

void Session::refuse_head(Error error) {
    ++server_->log.counters.requests;
    machine_.fail(error);
    begin_record();
    refuse(error);
}

void Session::refuse(Error error) {
    machine_.fail(error);
    // Otherwise the request has had its reply, and its body was being discarded.
    if (machine_.reply_due() || open()) {
        ++server_->log.counters.refusals;
    }
    if (machine_.reply_due()) {
        fail_exchange(error);
        send_page(status_for(error), wire::describe(error));
    } else {
        cut(error);
    }
}

void Session::send_page(int status, std::string_view cause, std::string_view allow,
                        std::span<const Field> added) {
    stop_after_last_request();
    try {
        std::vector<Field> fields;
        if (!cause.empty()) {
            fields.push_back({"Content-Type", "text/plain; charset=utf-8"});
        }
        if (!allow.empty()) {
            fields.push_back({"Allow", allow});
        }
        // Those that describe a body were not meant for this page.
        std::ranges::copy_if(added, std::back_inserter(fields), [](const Field& field) {
            return !wire::list_has("Content-Type,Content-Length,Content-Encoding,Transfer-Encoding",
                                   field.name);
        });
        wire::ReplyHead head;
        head.status = status;
        head.date = server_->date();
        head.fields = fields;
        const std::string page = std::to_string(status) + ' ' + std::string{reason_phrase(status)} +
                                 "\n" + std::string{cause} + ".\n";
        machine_.reply(head, page);
        log_reply(status);
    } catch (const std::bad_alloc&) {
        cut(out_of_memory());
    }
}

} // namespace evloom::net::http::serving
