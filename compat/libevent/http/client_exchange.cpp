// How a client writes one request and reads its reply.

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/http/client_connection.hpp"

namespace evloom::libevent::http {
namespace {

/// What bufferevent_get_max_single_write() gives until the program sets a size.
constexpr ev_ssize_t usual_write = 16 * 1024;
/// A large body leaves in pieces, so that a server which refuses it and closes is noticed while the
/// request is written, as with libevent.
constexpr std::size_t largest_write = 256 * 1024;

evhttp_request_error request_error_for(net::http::Error error) noexcept {
    switch (error) {
    case net::http::Error::none:
        return EVREQ_HTTP_BUFFER_ERROR;
    case net::http::Error::truncated:
    case net::http::Error::no_reply:
        return EVREQ_HTTP_EOF;
    // libevent does not tell these two apart.
    case net::http::Error::body_too_large:
    case net::http::Error::chunk_extensions_too_large:
    case net::http::Error::bad_chunk:
        return EVREQ_HTTP_DATA_TOO_LONG;
    default:
        return EVREQ_HTTP_INVALID_HEADER;
    }
}

} // namespace

// Writing

void ClientConnection::send_request() {
    if (!machine_.ready() || !output().empty()) {
        disconnect();
        return;
    }
    state_ = State::writing;
    if (!or_else(false, [&] { return write_request(first()); })) {
        fail(EVREQ_HTTP_BUFFER_ERROR);
    }
}

bool ClientConnection::write_request(Request& request) {
    evkeyvalq& headers = *request.output_headers;
    remove_all(headers, "Proxy-Connection");
    const wire::Writer::FieldSummary& own = fields.start(headers, true, false);
    const std::size_t size = request.output_buffer->bytes.size();
    announced_ = own.length != wire::unknown_length ? own.length : size;
    if (own.length == wire::unknown_length && !own.encoded &&
        (size > 0 || request.type == EVHTTP_REQ_POST || request.type == EVHTTP_REQ_PUT)) {
        fields.supply_length(size);
    }

    wire::RequestHead head;
    head.fields = fields.all();
    head.version = request.version();
    head.length = size;
    head.adds_framing = head.adds_connection = false;
    head.already_framed = true;
    head.method = method_of(request.type);
    head.target = *request.uri != '\0' ? request.uri : "/";
    const evbuffer::Batch batch{*stream().output};
    if (const net::http::Error error = machine_.begin_request(head);
        error != net::http::Error::none) {
        log(EVENT_LOG_WARN, "evhttp: %s", make_error_code(error).message().c_str());
        return false;
    }
    expecting_ = size > 0 && head.version >= 11 && header_has(headers, "Expect", "100-continue");
    if (!expecting_) {
        write_body(request);
    }
    if (size > largest_write && bufferevent_get_max_single_write(&stream()) == usual_write) {
        bufferevent_set_max_single_write(&stream(), largest_write);
    }
    start_writing();
    watch_input();
    return true;
}

// A program that announces more than it has writes the rest to the bufferevent itself. The machine
// does not see that, and so closes after the reply.
void ClientConnection::write_body(Request& request) {
    const evbuffer::Transfer transfer{*request.output_buffer, *stream().output};
    net::Buffer& body = request.output_buffer->bytes;
    net::Buffer announced;
    const bool all = announced.splice(body, announced_) == announced_;
    body.clear();
    machine_.write(announced);
    if (all) {
        machine_.end_request();
    }
}

void ClientConnection::output_sent() {
    if (state_ == State::writing && output().empty()) {
        await_reply();
    }
}

void ClientConnection::await_reply() {
    state_ = State::reading;
    first().kind = EVHTTP_RESPONSE;
    start_reading();
    if (state_ == State::reading && !input().empty()) {
        input_arrived();
    }
}

// Reading

void ClientConnection::input_arrived() {
    if (state_ == State::idle && !input().empty()) {
        disconnect();
        carry_on();
    }
    while (state_ == State::reading && take_step()) {
    }
}

// Returns whether there may be another.
bool ClientConnection::take_step() {
    Request& request = first();
    const Request::Pin pin{request};
    machine_.limits() = limits.on_the_wire();
    const wire::Step step = or_else(wire::Step::error, [&] {
        const wire::Step found = step_of(machine_, *stream().input, request);
        if (found == wire::Step::head || found == wire::Step::interim) {
            take_head(request);
        }
        return found;
    });
    switch (step) {
    case wire::Step::wait:
        return false;
    case wire::Step::interim:
    case wire::Step::head:
        announce_head(request, step == wire::Step::interim);
        break;
    case wire::Step::body:
        announce_piece(request);
        break;
    case wire::Step::end:
        finish();
        break;
    default:
        fail(request_error_for(machine_.error()));
    }
    return true;
}

void ClientConnection::take_head(Request& request) {
    const wire::Head& head = machine_.head();
    evhttp_clear_headers(request.input_headers);
    request.take_head(head, std::string_view{"HTTP/1.1 200 "}.size() + head.reason.size());
    request.response_code = head.status;
    replace(request.response_code_line, head.reason);
}

void ClientConnection::announce_head(Request& request, bool interim) {
    if (request.headers_size > limits.head) {
        fail(EVREQ_HTTP_INVALID_HEADER);
        return;
    }
    const bool unwanted = request.header_cb != nullptr &&
                          call_recorded(request.header_cb, &request, request.cb_arg) < 0;
    if (!is_under_way(request)) {
        return;
    }
    if (unwanted) {
        fail(EVREQ_HTTP_EOF);
    } else if (interim && request.response_code == 100 && std::exchange(expecting_, false)) {
        send_body(request);
    }
}

void ClientConnection::send_body(Request& request) {
    const bool written = or_else(false, [&] {
        write_body(request);
        return true;
    });
    if (!written) {
        fail(EVREQ_HTTP_BUFFER_ERROR);
    } else if (!output().empty()) {
        state_ = State::writing;
        start_writing();
        watch_input();
    }
}

// Programs take each chunk for a message of their own protocol, so they get only whole ones.
void ClientConnection::announce_piece(Request& request) {
    if (request.chunk_cb != nullptr && (request.chunked == 0 || machine_.remaining() == 0)) {
        call_recorded(request.chunk_cb, &request, request.cb_arg);
        evbuffer_drain(request.input_buffer, net::Buffer::npos);
    }
}

// Ending

void ClientConnection::finish() {
    Request& request = take_first();
    request.count_trailers(machine_.trailers());
    state_ = State::idle;
    net::Buffer none;
    const wire::Step after = machine_.next(none);
    const bool spent =
        after == wire::Step::close || (after == wire::Step::hold && !output().empty());
    const bool announced = header_has(*request.input_headers, "Connection", "close") ||
                           header_has(*request.output_headers, "Connection", "close");
    if (after == wire::Step::upgrade) {
        // The program may take the bufferevent over now. If it does not, HTTP goes on.
        restart(machine_, wire::Tolerance::loose);
    } else if (announced) {
        disconnect();
    }
    request.conclude();
    // As in libevent, an end that no header has announced is reported after the reply.
    if (spent && state_ == State::idle && owns_callbacks()) {
        disconnect();
    }
    carry_on();
}

void ClientConnection::fail(evhttp_request_error error) {
    const int cause = errno;
    Request& request = take_first();
    const auto on_error = request.error_cb;
    const auto on_end = error != EVREQ_HTTP_REQUEST_CANCEL ? request.cb : nullptr;
    void* const argument = request.cb_arg;
    request.free_unless_owned();
    disconnect();
    errno = cause;
    if (on_error != nullptr) {
        call_recorded(on_error, error, argument);
    }
    if (on_end != nullptr) {
        on_end(nullptr, argument);
    }
    carry_on();
}

} // namespace evloom::libevent::http
