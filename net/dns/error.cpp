#include <evloom/net/dns.hpp>

namespace evloom::net {
namespace {

class Category final : public std::error_category {
public:
    const char* name() const noexcept override { return "evloom.dns"; }

    std::string message(int value) const override {
        switch (static_cast<DnsError>(value)) {
        case DnsError::not_found:
            return "The name does not exist";
        case DnsError::no_data:
            return "The name has no record of that kind";
        case DnsError::server_failure:
            return "The name server failed to find an answer";
        case DnsError::refused:
            return "The name server refused to answer";
        case DnsError::not_implemented:
            return "The name server does not support that kind of question";
        case DnsError::format_error:
            return "The name server could not understand the question";
        case DnsError::bad_reply:
            return "The name server's reply is malformed";
        case DnsError::timeout:
            return "No name server answered in time";
        case DnsError::unreachable:
            return "No name server could be reached";
        case DnsError::no_servers:
            return "No name server is configured";
        case DnsError::bad_name:
            return "Not a valid domain name: it is too long, or has an empty label or a character "
                   "that is not allowed";
        case DnsError::cancelled:
            return "The resolver was destroyed before the answer came";
        }
        return "Unknown error";
    }

    std::error_condition default_error_condition(int value) const noexcept override {
        switch (static_cast<DnsError>(value)) {
        case DnsError::timeout:
            return std::errc::timed_out;
        case DnsError::cancelled:
            return std::errc::operation_canceled;
        default:
            return {value, *this};
        }
    }
};

} // namespace

const std::error_category& dns_category() noexcept {
    static const Category category;
    return category;
}

} // namespace evloom::net
