// How a server writes its replies, with the fields that libevent adds and in its order.

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/http/pages.hpp"
#include "compat/libevent/http/server_connection.hpp"
#include "net/http/date.hpp"

namespace evloom::libevent::http {
namespace {

/// Up to this size a body is copied, so that replies share a block.
constexpr std::size_t copied_body = 1024;

bool switches_protocol(const Request& request) noexcept {
    return request.response_code == 101 ||
           (request.method() == EVHTTP_REQ_CONNECT && request.response_code / 100 == 2);
}

bool reply_has_body(const Request& request) noexcept {
    return !wire::is_bodiless(request.response_code) && request.method() != EVHTTP_REQ_HEAD &&
           !switches_protocol(request);
}

bool set_status(evhttp_request& request, int code, const char* reason) {
    if (code < 100 || code > 999) {
        log(EVENT_LOG_WARN, "evhttp: sending status 500 in place of %d", code);
        return set_status(request, HTTP_INTERNAL, nullptr);
    }
    request.kind = EVHTTP_RESPONSE;
    request.response_code = code;
    return or_else(false, [&] {
        replace(request.response_code_line, reason != nullptr ? reason : phrase_for(code));
        join_lines(request.response_code_line);
        return true;
    });
}

/// The connection on which a reply goes out. If there is none, the request has ended here.
ServerConnection* connection_or_free(evhttp_request* request) {
    if (request->evcon == nullptr) {
        evhttp_request_free(request);
        return nullptr;
    }
    return ServerConnection::of(*request);
}

} // namespace

// Returns whether the reply is to say "Connection: close" in place of the program's own field.
bool ServerConnection::settle_closing() {
    const evkeyvalq& received = *request_->input_headers;
    evkeyvalq& to_send = *request_->output_headers;
    const bool proxy = (request_->flags & EVHTTP_PROXY_REQUEST) != 0;
    const bool asked = proxy
                           ? !header_has(received, "Proxy-Connection", "keep-alive")
                           : !machine_.keep_alive() && header_has(received, "Connection", "close");
    if (asked) {
        remove_all(to_send, "Connection");
        remove_all(to_send, "Proxy-Connection");
    }
    if (asked || (proxy && !header_has(to_send, "Proxy-Connection", "keep-alive"))) {
        machine_.stop();
    }
    return asked && !proxy;
}

wire::ReplyHead ServerConnection::make_head(std::uint64_t length) {
    Request& request = *request_;
    const bool says_close = !switches_protocol(request) && settle_closing();
    const bool whole = length != wire::unknown_length;
    // Recording costs allocations, which a reply that is made within its handler is spared.
    const bool on_record = request.on_complete_cb != nullptr || !whole || !serving_;
    const wire::Writer::FieldSummary& own = fields.start(*request.output_headers, on_record, whole);
    const bool old = request.version() < 11;
    const bool has_body = reply_has_body(request);
    const bool counted = own.length != wire::unknown_length;
    const bool kept = machine_.keep_alive() && (whole || counted || !has_body);

    request.chunked = !whole && has_body && !counted && !old ? 1 : 0;
    if (request.chunked != 0 && !own.chunked) {
        fields.supply("Transfer-Encoding", "chunked");
    }
    if (!old && !own.date) {
        fields.supply("Date", wire::cached_date(std::time(nullptr)));
    }
    if (old && kept && !own.connection) {
        fields.supply("Connection", "keep-alive");
    }
    if (whole && has_body && !counted && !own.encoded && (!old || kept)) {
        fields.supply_length(length);
    }
    if (has_body && server_.default_content_type != nullptr &&
        evhttp_find_header(request.output_headers, "Content-Type") == nullptr) {
        fields.supply("Content-Type", server_.default_content_type);
    }
    if (says_close) {
        fields.supply("Connection", "close");
    }

    wire::ReplyHead head;
    head.fields = fields.all();
    head.version = request.version();
    head.adds_framing = false;
    head.adds_connection = !old && (request.flags & EVHTTP_PROXY_REQUEST) == 0;
    head.already_framed = whole;
    head.status = request.response_code;
    head.reason = request.response_code_line;
    return head;
}

bool ServerConnection::reply_is_due() {
    const bool due = state_ == State::handling && machine_.reply_due();
    if (!due && !freed()) {
        log(EVENT_LOG_WARN, "evhttp: a request has had its reply already");
    }
    return due;
}

void ServerConnection::reply(evbuffer* more) {
    if (!reply_is_due()) {
        // The client must not take what it has got of the first reply for all of it.
        if (state_ == State::handling) {
            free();
        }
        return;
    }
    const bool written = or_else(false, [&] {
        evbuffer* body = request_->output_buffer;
        if (more != nullptr && body->bytes.empty()) {
            body = more;
        } else if (more != nullptr && evbuffer_add_buffer(body, more) != 0) {
            return false;
        }
        write_whole(make_head(body->bytes.size()), *body);
        return true;
    });
    if (!written) {
        free();
    }
}

void ServerConnection::write_whole(const wire::ReplyHead& head, evbuffer& body) {
    net::Buffer& bytes = body.bytes;
    const evbuffer::Transfer transfer{body, *stream().output};
    const bool kept_alive = machine_.keep_alive();
    net::http::Error error = net::http::Error::none;
    if (switches_protocol(*request_)) {
        machine_.reply(head, "");
        output().splice(bytes);
    } else if (bytes.size() <= copied_body) {
        error = machine_.reply(head, bytes.pull_up());
        bytes.clear();
    } else {
        error = machine_.reply(head, bytes);
    }
    if (error == net::http::Error::length_mismatch) {
        end_unframed_reply(kept_alive);
    }
    request_->userdone = 1;
    state_ = State::sending;
    start_writing();
    watch_input();
}

// The machine has not seen the reply that was announced. A program that has the bufferevent may
// write it there. Otherwise the client would lose its place, so the connection closes.
void ServerConnection::end_unframed_reply(bool kept_alive) {
    if (kept_alive && exposed() && !header_has(*request_->output_headers, "Connection", "close")) {
        restart(machine_, wire::Tolerance::keep);
    } else {
        machine_.stop();
    }
}

void ServerConnection::begin_reply() {
    if (!reply_is_due()) {
        return;
    }
    const bool written = or_else(false, [&] {
        const wire::ReplyHead head = make_head(wire::unknown_length);
        net::Buffer& first = request_->output_buffer->bytes;
        const evbuffer::Transfer transfer{*request_->output_buffer, *stream().output};
        machine_.begin_reply(head);
        if (switches_protocol(*request_)) {
            output().splice(first);
        }
        machine_.write(first);
        start_writing();
        watch_input();
        return true;
    });
    if (!written) {
        break_off();
    }
}

void ServerConnection::send_piece(evbuffer& piece, Callback on_sent, void* argument) {
    if (state_ != State::handling || !machine_.sending() || piece.bytes.empty()) {
        return;
    }
    const bool written = or_else(false, [&] {
        const evbuffer::Transfer transfer{piece, *stream().output};
        machine_.write(piece.bytes);
        if (!machine_.mute()) {
            on_sent_ = on_sent;
            on_sent_argument_ = argument;
            start_writing();
            watch_input();
        }
        return true;
    });
    if (!written) {
        break_off();
    }
}

void ServerConnection::end_reply() {
    if (state_ != State::handling) {
        return;
    }
    const Hold hold{*this};
    on_sent_ = nullptr;
    request_->userdone = 1;
    request_->chunked = 0;
    const bool ended = or_else(false, [&] {
        const evbuffer::Batch batch{*stream().output};
        const bool kept_alive = machine_.keep_alive();
        if (!machine_.sending() || machine_.end_reply() == net::http::Error::length_mismatch) {
            end_unframed_reply(kept_alive);
        }
        state_ = State::sending;
        if (!output().empty()) {
            start_writing();
        }
        return true;
    });
    if (!ended) {
        free();
    } else if (state_ == State::sending && output().empty() && !serving_) {
        complete();
        // The next handler is not to run within the program's call.
        if (!freed() && !input().empty()) {
            bufferevent_trigger(&stream(), EV_READ,
                                BEV_TRIG_IGNORE_WATERMARKS | BEV_TRIG_DEFER_CALLBACKS);
        }
    }
}

} // namespace evloom::libevent::http

using namespace evloom::libevent::http;

void evhttp_send_reply(evhttp_request* req, int code, const char* reason, evbuffer* databuf) {
    if (ServerConnection* const connection = connection_or_free(req)) {
        set_status(*req, code, reason) ? connection->reply(databuf) : connection->free();
    }
}

void evhttp_send_reply_start(evhttp_request* req, int code, const char* reason) {
    if (ServerConnection* const connection = ServerConnection::of(*req)) {
        set_status(*req, code, reason) ? connection->begin_reply() : connection->break_off();
    }
}

void evhttp_send_reply_chunk_with_cb(evhttp_request* req, evbuffer* databuf,
                                     void (*cb)(evhttp_connection*, void*), void* arg) {
    if (auto* const connection = ServerConnection::of(*req)) {
        connection->send_piece(*databuf, cb, arg);
    }
}

void evhttp_send_reply_chunk(evhttp_request* req, evbuffer* databuf) {
    evhttp_send_reply_chunk_with_cb(req, databuf, nullptr, nullptr);
}

void evhttp_send_reply_end(evhttp_request* req) {
    if (auto* const connection = connection_or_free(req)) {
        connection->end_reply();
    }
}
