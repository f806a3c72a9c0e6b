#include <evloom/net/dns.hpp>

#include "net/error_category.hpp"

namespace evloom::net {

const std::error_category& dns_category() noexcept {
    static constexpr ErrorRow<DnsError> rows[]{
        {DnsError::not_found, "The name does not exist"},
        {DnsError::no_data, "The name has no record of that kind"},
        {DnsError::server_failure, "The name server failed to find an answer"},
        {DnsError::refused, "The name server refused to answer"},
        {DnsError::not_implemented, "The name server does not support that kind of question"},
        {DnsError::format_error, "The name server could not understand the question"},
        {DnsError::bad_reply, "The name server's reply is malformed"},
        {DnsError::timeout, "No name server answered in time", std::errc::timed_out},
        {DnsError::unreachable, "No name server could be reached"},
        {DnsError::no_servers, "No name server is configured"},
        {DnsError::bad_name,
         "Not a valid domain name: it is too long, or has an empty label or a character "
         "that is not allowed"},
        {DnsError::cancelled,
         "The resolver was destroyed, or the process forked, before the answer came",
         std::errc::operation_canceled},
    };
    static const ErrorCategory category{"evloom.dns", rows};
    return category;
}

} // namespace evloom::net
