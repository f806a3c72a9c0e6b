#pragma once

// Domain names: as people type them, and as they are asked.

#include <evloom/net/address.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace evloom::net::dns {

inline constexpr std::size_t longest_name = 253;

/// A name without a final dot.
struct Name {
    std::string text;
    /// The name was given with a final dot.
    bool absolute = false;
};

/// A host's name has letters, digits, hyphens and underscores. Other names, such as those of
/// DNS-SD, may hold any printable text without a backslash. Both are converted to lower case. A
/// verbatim name keeps its case, may hold any byte, and may be the root.
enum class NameKind { host, other, verbatim };

/// Returns nothing if the text is not a name of that kind.
std::optional<Name> parse_name(std::string_view text, NameKind kind);

/// The name as it is and, unless it is absolute, in each of the domains that leave room for it. It
/// comes first if it has at least `ndots` dots, and otherwise last.
std::vector<std::string> names_to_ask(Name name, const std::vector<std::string>& domains,
                                      unsigned ndots);

/// Like Address::numeric(), but also takes the IPv4 forms of inet_aton(), such as "127.1".
std::optional<Address> numeric_host(std::string_view text, Port port);

/// The 4 or 16 bytes of an IP address; empty for any other address.
std::string_view bytes_of(const Address& address) noexcept;
/// The address with these 4 or 16 bytes, and port 0.
Address address_from(std::string_view bytes);
/// The same for an in_addr or an in6_addr.
template <typename Bytes>
Address address_of(const Bytes& bytes) {
    return address_from({reinterpret_cast<const char*>(&bytes), sizeof bytes});
}
bool is_loopback(const Address& address) noexcept;
/// The address with port 0. An IPv4 address that is mapped into IPv6 becomes plain IPv4.
Address plain_host(const Address& address);
/// The name of the address's PTR record, such as "1.0.0.127.in-addr.arpa".
std::string reverse_name(const Address& address);

} // namespace evloom::net::dns
