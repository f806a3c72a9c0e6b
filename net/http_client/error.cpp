#include <evloom/net/http_url.hpp>

#include "net/error_category.hpp"

namespace evloom::net::http {
namespace {

std::string describe_error(ClientError error) {
    switch (error) {
    case ClientError::url_scheme:
        return "The URL does not start with http:// or https://";
    case ClientError::url_host:
        return "The URL's host is neither an ASCII name, an IPv4 address, nor an IPv6 address "
               "in brackets";
    case ClientError::url_port:
        return "The URL's port is not a number from 1 to 65535";
    case ClientError::url_credentials:
        return "The URL holds credentials, which belong in an Authorization field";
    case ClientError::url_character:
        return "The URL holds a control character, such as CR, LF or NUL";
    case ClientError::url_too_long:
        return "The URL is longer than 1 MiB";
    case ClientError::bad_method:
        return "The method is empty, or holds a character that no method may have";
    case ClientError::silence_timeout:
        return "Timed out waiting for a silent server";
    case ClientError::total_timeout:
        return "Timed out before the reply was complete";
    }
    return "Unknown error";
}

std::errc classify_error(ClientError error) noexcept {
    const bool timeout =
        error == ClientError::silence_timeout || error == ClientError::total_timeout;
    return timeout ? std::errc::timed_out : std::errc{};
}

} // namespace

const std::error_category& http_client_category() noexcept {
    static const ErrorCategory<ClientError> category{"evloom.http.client", describe_error,
                                                     classify_error};
    return category;
}

} // namespace evloom::net::http
