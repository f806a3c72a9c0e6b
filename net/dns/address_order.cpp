#include "net/dns/address_order.hpp"

#include "net/dns/names.hpp"
#include "net/socket/system.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <map>

namespace evloom::net::dns {
namespace {

/// An IPv6 address, or an IPv4 address that is mapped into IPv6.
using WideAddress = std::array<unsigned char, 16>;

struct Policy {
    WideAddress prefix;
    int length;
    int precedence;
    int label;
};

constexpr Policy ipv4_policy{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 96, 35, 4};
constexpr Policy loopback_policy{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}, 128, 50, 0};

/// The default table of section 2.1, with the longest prefixes first.
constexpr std::array<Policy, 9> policies{{loopback_policy,
                                          ipv4_policy,
                                          {{}, 96, 1, 3},
                                          {{0x20, 0x01}, 32, 5, 5},
                                          {{0x20, 0x02}, 16, 30, 2},
                                          {{0x3f, 0xfe}, 16, 1, 12},
                                          {{0xfe, 0xc0}, 10, 1, 11},
                                          {{0xfc}, 7, 3, 13},
                                          {{}, 0, 40, 1}}};

WideAddress widen(const Address& address) noexcept {
    WideAddress wide = ipv4_policy.prefix;
    const std::string_view bytes = bytes_of(address);
    std::copy_backward(bytes.begin(), bytes.end(), wide.end());
    return wide;
}

int common_prefix(const WideAddress& a, const WideAddress& b) noexcept {
    const auto [in_a, in_b] = std::mismatch(a.begin(), a.end(), b.begin());
    const auto bits = 8 * static_cast<int>(in_a - a.begin());
    return in_a == a.end() ? bits
                           : bits + std::countl_zero(static_cast<unsigned char>(*in_a ^ *in_b));
}

bool covers(const Policy& policy, const WideAddress& address) noexcept {
    return common_prefix(address, policy.prefix) >= policy.length;
}

const Policy& policy_of(const WideAddress& address) noexcept {
    return *std::find_if(policies.begin(), policies.end(),
                         [&](const Policy& policy) { return covers(policy, address); });
}

int scope_of(const WideAddress& address) noexcept {
    constexpr int link_local = 2;
    constexpr int site_local = 5;
    constexpr int global = 14;
    if (covers(ipv4_policy, address)) {
        const bool local = address[12] == 127 || (address[12] == 169 && address[13] == 254);
        return local ? link_local : global;
    }
    if (address[0] == 0xfe && address[1] >= 0x80) {
        return address[1] >= 0xc0 ? site_local : link_local;
    }
    return covers(loopback_policy, address) ? link_local : global;
}

/// The address that the kernel would connect from; empty if there is no route.
Address source_for(const Address& destination, const Address& source) noexcept {
    const Descriptor socket = open_socket(destination, SOCK_DGRAM);
    const Address from = source.with_port(0);
    // The BSDs refuse to connect to port 0.
    const Address to = destination.with_port(9);
    const bool routed =
        socket &&
        (from.family() != to.family() || ::bind(socket.get(), from.data(), from.size()) == 0) &&
        ::connect(socket.get(), to.data(), to.size()) == 0;
    return routed ? Address::of_socket(socket.get()) : Address{};
}

/// A higher rank is tried first. Rules 3, 4 and 7 need facts that sockets do not tell.
struct Rank {
    bool usable = false;     // rule 1
    bool same_scope = false; // rule 2
    bool same_label = false; // rule 5
    int precedence = 0;      // rule 6
    int narrowness = 0;      // rule 8
    int matching_prefix = 0; // rule 9

    auto operator<=>(const Rank&) const = default;
};

Rank rank_of(const Address& destination, const Address& source) noexcept {
    constexpr int subnet_prefix = 64;
    const WideAddress to = widen(destination);
    Rank rank{.precedence = policy_of(to).precedence, .narrowness = -scope_of(to)};
    if (const Address found = source_for(destination, source); !bytes_of(found).empty()) {
        const WideAddress from = widen(found);
        rank.usable = true;
        rank.same_scope = scope_of(from) == scope_of(to);
        rank.same_label = policy_of(from).label == policy_of(to).label;
        // All IPv4 addresses tie here, which keeps the server's round robin.
        rank.matching_prefix = std::min(common_prefix(from, to), subnet_prefix);
    }
    return rank;
}

} // namespace

void sort_destinations(std::vector<Address>& addresses, const Address& source) {
    if (addresses.size() < 2) {
        return;
    }
    std::multimap<Rank, Address, std::greater<>> ranked;
    for (const Address& address : addresses) {
        ranked.emplace(rank_of(address, source), address);
    }
    std::ranges::transform(ranked, addresses.begin(), [](const auto& each) { return each.second; });
}

bool precedes_ipv4(const Address& address, const Address& source) {
    return rank_of(address, source) > Rank{true, true, true, ipv4_policy.precedence};
}

} // namespace evloom::net::dns
