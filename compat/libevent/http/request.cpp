#include "compat/libevent/http/request.hpp"

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/http/connection.hpp"
#include "compat/libevent/http/key_values.hpp"
#include "compat/libevent/http/uri.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace evloom::libevent::http {
namespace {

/// By the number of the bit in evhttp_cmd_type.
constexpr std::array<std::string_view, 9> method_names{
    "GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS", "TRACE", "CONNECT", "PATCH"};

/// Without the line ends, as libevent counts.
std::size_t size_of_fields(const net::http::Headers& headers) noexcept {
    std::size_t size = 0;
    for (const auto& [name, value] : headers) {
        size += name.size() + 2 + value.size();
    }
    return size;
}

struct FreeBuffer {
    void operator()(evbuffer* buffer) const noexcept { buffer->free(); }
};

using OwnedBuffer = std::unique_ptr<evbuffer, FreeBuffer>;

} // namespace

unsigned type_of_method(std::string_view method) noexcept {
    const auto* const found = std::ranges::find(method_names, method);
    return found == method_names.end() ? 1U << 15 : 1U << (found - method_names.begin());
}

std::string_view method_of(unsigned type) noexcept {
    const auto bit = static_cast<std::size_t>(std::countr_zero(type));
    return bit < method_names.size() ? method_names[bit] : std::string_view{};
}

Request::Request() : evhttp_request{} {
    OwnedBuffer input{new evbuffer};
    output_buffer = new evbuffer;
    input_buffer = input.release();
    input_headers = &received_;
    output_headers = &to_send_;
    TAILQ_INIT(input_headers);
    TAILQ_INIT(output_headers);
    kind = EVHTTP_RESPONSE;
}

Request::~Request() {
    for (char* text : {remote_host, host_cache, uri, response_code_line}) {
        const Text owned{text};
    }
    delete uri_elems;
    evhttp_clear_headers(&received_);
    evhttp_clear_headers(&to_send_);
    const OwnedBuffer input{input_buffer};
    const OwnedBuffer output{output_buffer};
}

void Request::free() noexcept {
    const Pin pinned{*this};
    evcon = nullptr;
    flags |= EVHTTP_REQ_NEEDS_FREE;
}

void Request::free_unless_owned() noexcept {
    evcon = nullptr;
    if ((flags & EVHTTP_USER_OWNED) == 0) {
        free();
    }
}

void Request::conclude() {
    const Pin pinned{*this};
    if (cb != nullptr && (flags & EVHTTP_REQ_NEEDS_FREE) == 0) {
        call_recorded(cb, this, cb_arg);
    }
    if (evcon == nullptr) {
        free_unless_owned();
    }
}

void Request::take_head(const wire::Head& head, std::size_t first_line) {
    major = static_cast<char>(head.version / 10);
    minor = static_cast<char>(head.version % 10);
    chunked = head.framing == wire::Framing::chunked ? 1 : 0;
    headers_size = first_line + size_of_fields(head.headers);
    for (const auto& [name, value] : head.headers) {
        add_pair(*input_headers, name, value);
    }
}

void Request::count_trailers(const net::http::Headers& trailers) noexcept {
    headers_size += size_of_fields(trailers);
}

} // namespace evloom::libevent::http

using namespace evloom::libevent;
using namespace evloom::libevent::http;

evhttp_request* evhttp_request_new(void (*cb)(evhttp_request*, void*), void* arg) {
    return or_else<evhttp_request*>(nullptr, [&] {
        auto* request = new Request;
        request->cb = cb;
        request->cb_arg = arg;
        return request;
    });
}

void evhttp_request_free(evhttp_request* req) {
    auto& request = Request::of(req);
    if (request.evcon != nullptr) {
        request.evcon->forget(request);
    }
    request.free();
}

void evhttp_cancel_request(evhttp_request* req) {
    auto& request = Request::of(req);
    if (request.evcon != nullptr) {
        request.evcon->cancel(request);
    } else {
        request.free_unless_owned();
    }
}

void evhttp_request_own(evhttp_request* req) {
    req->flags |= EVHTTP_USER_OWNED;
}

int evhttp_request_is_owned(evhttp_request* req) {
    return (req->flags & EVHTTP_USER_OWNED) != 0 ? 1 : 0;
}

const char* evhttp_request_get_host(evhttp_request* req) {
    if (req->host_cache != nullptr) {
        return req->host_cache;
    }
    if (req->uri_elems != nullptr && req->uri_elems->host) {
        return req->uri_elems->host.get();
    }
    const char* const field = evhttp_find_header(req->input_headers, "Host");
    const std::string_view host = or_empty(field);
    const std::size_t colon = host.find_last_not_of("0123456789");
    if (colon == std::string_view::npos || colon == 0 || host[colon] != ':') {
        return field;
    }
    req->host_cache = duplicate(host.substr(0, colon));
    return req->host_cache;
}

void evhttp_request_set_chunked_cb(evhttp_request* req, void (*cb)(evhttp_request*, void*)) {
    req->chunk_cb = cb;
}

void evhttp_request_set_header_cb(evhttp_request* req, int (*cb)(evhttp_request*, void*)) {
    req->header_cb = cb;
}

void evhttp_request_set_error_cb(evhttp_request* req, void (*cb)(evhttp_request_error, void*)) {
    req->error_cb = cb;
}

void evhttp_request_set_on_complete_cb(evhttp_request* req, void (*cb)(evhttp_request*, void*),
                                       void* cb_arg) {
    req->on_complete_cb = cb;
    req->on_complete_cb_arg = cb_arg;
}

evhttp_connection* evhttp_request_get_connection(evhttp_request* req) {
    return req->evcon;
}

const char* evhttp_request_get_uri(const evhttp_request* req) {
    return req->uri;
}

const evhttp_uri* evhttp_request_get_evhttp_uri(const evhttp_request* req) {
    return req->uri_elems;
}

// A method without a name is outside the range that C++ gives the enumeration.
__attribute__((no_sanitize("enum"))) evhttp_cmd_type
evhttp_request_get_command(const evhttp_request* req) {
    return req->type;
}

int evhttp_request_get_response_code(const evhttp_request* req) {
    return req->response_code;
}

const char* evhttp_request_get_response_code_line(const evhttp_request* req) {
    return req->response_code_line;
}

evkeyvalq* evhttp_request_get_input_headers(evhttp_request* req) {
    return req->input_headers;
}

evkeyvalq* evhttp_request_get_output_headers(evhttp_request* req) {
    return req->output_headers;
}

evbuffer* evhttp_request_get_input_buffer(evhttp_request* req) {
    return req->input_buffer;
}

evbuffer* evhttp_request_get_output_buffer(evhttp_request* req) {
    return req->output_buffer;
}
