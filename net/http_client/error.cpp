#include <evloom/net/http_url.hpp>

#include "net/error_category.hpp"

namespace evloom::net::http {

const std::error_category& http_client_category() noexcept {
    static constexpr ErrorRow<ClientError> rows[]{
        {ClientError::url_scheme, "The URL does not start with http:// or https://"},
        {ClientError::url_host,
         "The URL's host is neither an ASCII name, an IPv4 address, nor an IPv6 address "
         "in brackets"},
        {ClientError::url_port, "The URL's port is not a number from 1 to 65535"},
        {ClientError::url_credentials,
         "The URL holds credentials, which belong in an Authorization field"},
        {ClientError::url_character, "The URL holds a control character, such as CR, LF or NUL"},
        {ClientError::url_too_long, "The URL is longer than 1 MiB"},
        {ClientError::bad_method,
         "The method is empty, or holds a character that no method may have"},
        {ClientError::silence_timeout, "Timed out waiting for a silent server",
         std::errc::timed_out},
        {ClientError::total_timeout, "Timed out before the reply was complete",
         std::errc::timed_out},
    };
    static const ErrorCategory category{"evloom.http.client", rows};
    return category;
}

} // namespace evloom::net::http
