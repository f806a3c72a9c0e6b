#include <evloom/net/http_message.hpp>

#include "net/error_category.hpp"
#include "net/http/head.hpp"

namespace evloom::net::http {
namespace {

/// An ErrorRow, with the status of the reply that the error leads to.
struct Cause {
    Error code;
    int status;
    const char* text;
    std::errc kind{};
};

constexpr Cause causes[]{
    {Error::none, 500, "No error"},
    {Error::bad_start_line, 400, "The first line of the HTTP message is malformed"},
    {Error::bad_version, 505, "The version is not HTTP/1.x"},
    {Error::bad_target, 400, "The target of the request is malformed"},
    {Error::bad_field, 400, "A header field is malformed"},
    {Error::bad_host, 400, "The request needs exactly one valid Host field"},
    {Error::bad_content_length, 400,
     "Content-Length is malformed, or conflicts with another field"},
    {Error::bad_transfer_encoding, 400, "Transfer-Encoding leaves in doubt where the body ends"},
    {Error::unsupported_transfer_encoding, 501, "The only transfer coding supported is chunked"},
    {Error::bad_chunk, 400, "A chunk of the body is malformed"},
    {Error::start_line_too_long, 414,
     "The first line of the HTTP message is longer than the limit"},
    {Error::head_too_large, 431, "The header fields are larger than the limit"},
    {Error::body_too_large, 413, "The body is larger than the limit"},
    {Error::chunk_extensions_too_large, 413,
     "The extensions of the chunks are far larger than their data"},
    {Error::unknown_expectation, 417, "The only expectation supported is 100-continue"},
    {Error::request_timeout, 408, "Timed out waiting for the request", std::errc::timed_out},
    {Error::truncated, 400, "The connection ended within an HTTP message"},
    {Error::no_reply, 502, "The server closed the connection without a reply"},
    {Error::client_left, 400, "The client closed the connection before the reply was complete"},
    {Error::abandoned, 500, "The handler dropped the exchange before its reply had ended"},
    {Error::length_mismatch, 500, "The body is not as long as was announced"},
    {Error::length_required, 411, "An HTTP/1.0 request needs the length of its body"},
    {Error::too_many_connections, 503, "The HTTP server has reached its limit of connections"},
    {Error::too_many_bodies, 503, "The bodies of other requests fill the server's memory"},
    {Error::handler_stalled, 503, "Timed out waiting for the handler to take what the client sends",
     std::errc::timed_out},
    {Error::too_many_fields, 413, "The form has too many fields"},
    {Error::handler_failed, 500, "The handler failed"},
};

Cause cause_of(Error error) noexcept {
    const Cause* found = std::ranges::find(causes, error, &Cause::code);
    return found != std::end(causes) ? *found : Cause{error, 500, "Unknown error"};
}

} // namespace

const std::error_category& http_category() noexcept {
    static const ErrorCategory category{"evloom.http", causes};
    return category;
}

std::string_view wire::describe(Error error) noexcept {
    return cause_of(error).text;
}

int status_for(Error error) noexcept {
    return cause_of(error).status;
}

} // namespace evloom::net::http
