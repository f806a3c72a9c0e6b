#pragma once

#include <evloom/net/dns.hpp>

#include <variant>

namespace evloom::net::dns {

enum class RecordType : std::uint16_t {
    a = 1,
    cname = 5,
    soa = 6,
    ptr = 12,
    txt = 16,
    aaaa = 28,
    srv = 33
};

using Record = std::variant<Address, std::string, SrvRecord, TxtRecord>;
using Reply = Answer<Record>;

/// Whether the error is a server's word on the name, and not a failure to get that.
inline bool is_final(std::error_code error) noexcept {
    return !error || error == DnsError::not_found || error == DnsError::no_data;
}

/// What a server's message says about a name. Records of other names are left out, unless aliases
/// lead to them. c-ares has parsers, but they give the TTL of addresses only.
Reply parse_reply(std::span<const unsigned char> message, std::string_view name, RecordType type);

} // namespace evloom::net::dns
