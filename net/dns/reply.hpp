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
    srv = 33,
    opt = 41
};

using Record = std::variant<Address, std::string, SrvRecord, TxtRecord>;
using Reply = Answer<Record>;

/// Moves the records out of a reply that has only this kind. Addresses are left as they are.
template <typename Kind>
std::vector<Kind> records_of(Reply& reply) {
    std::vector<Kind> records;
    records.reserve(reply.records.size());
    for (Record& record : reply.records) {
        records.push_back(std::get<Kind>(std::move(record)));
    }
    return records;
}

/// A reply with the addresses of `family`, IPv4 ones first. It may have no records.
Reply reply_with(const std::vector<Address>& addresses, std::string name, Address::Family family);

/// Whether the error, if any, is a fact about the name rather than a failure to learn one.
inline bool is_final(std::error_code error) noexcept {
    return !error || error == DnsError::not_found || error == DnsError::no_data;
}

/// What a server's message says about the name that it repeats, which is `name`. Only records of
/// the name and its aliases count. If there are none, `any_owner` lets those of other names count.
Reply parse_reply(std::string_view message, std::string_view name, RecordType type, bool any_owner);

/// Whether the message, parsed as `reply`, is empty only because its server neither holds the zone
/// nor recurses.
bool is_referral(std::string_view message, const Reply& reply);

} // namespace evloom::net::dns
