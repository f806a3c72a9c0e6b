#include "net/dns/names.hpp"

#include "net/dns/wire.hpp"
#include "net/socket/host_name.hpp"

#include <algorithm>
#include <cstring>

#include <arpa/inet.h>
#include <netinet/in.h>

namespace evloom::net::dns {
namespace {

bool allowed(char letter, NameKind kind) {
    if (kind == NameKind::host) {
        return (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') ||
               letter == '-' || letter == '_' || letter == '.';
    }
    return static_cast<unsigned char>(letter) >= ' ' && letter != '\x7f' && letter != '\\';
}

template <typename Value>
std::string_view view_of(const Value& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

} // namespace

std::optional<Name> parse_name(std::string_view text, NameKind kind) {
    text = trimmed(text);
    if (!Labels::of(text)) {
        return std::nullopt;
    }
    Name name{std::string{without_final_dot(text)}, text.empty() || text.ends_with('.')};
    if (kind == NameKind::verbatim) {
        return name;
    }
    name.text = lower_case(std::move(name.text));
    const bool fits =
        std::ranges::all_of(name.text, [&](char each) { return allowed(each, kind); });
    return fits && !name.text.empty() ? std::optional{std::move(name)} : std::nullopt;
}

std::vector<std::string> names_to_ask(Name name, const std::vector<std::string>& domains,
                                      unsigned ndots) {
    std::vector<std::string> names;
    for (const std::string& domain : domains) {
        if (!name.absolute && name.text.size() + 1 + domain.size() <= longest_name) {
            names.push_back((name.text + '.').append(domain));
        }
    }
    const auto dots = static_cast<unsigned>(std::ranges::count(name.text, '.'));
    names.insert(dots >= ndots ? names.begin() : names.end(), std::move(name.text));
    return names;
}

std::optional<Address> numeric_host(std::string_view text, Port port) {
    if (const std::optional<Address> address = Address::numeric(text, port)) {
        return address;
    }
    text = trimmed(text);
    in_addr bytes{};
    // inet_aton() would ignore whatever follows a space or a NUL.
    if (text.find_first_not_of("0123456789abcdefxABCDEFX.") != std::string_view::npos ||
        ::inet_aton(std::string{text}.c_str(), &bytes) == 0) {
        return std::nullopt;
    }
    return address_of(bytes).with_port(port);
}

std::string_view bytes_of(const Address& address) noexcept {
    switch (address.family()) {
    case Address::Family::ipv4:
        return view_of(reinterpret_cast<const sockaddr_in*>(address.data())->sin_addr);
    case Address::Family::ipv6:
        return view_of(reinterpret_cast<const sockaddr_in6*>(address.data())->sin6_addr);
    default:
        return {};
    }
}

Address address_from(std::string_view bytes) {
    if (bytes.size() == sizeof(in_addr)) {
        sockaddr_in address{};
        address.sin_family = AF_INET;
        std::memcpy(&address.sin_addr, bytes.data(), sizeof(in_addr));
        return {reinterpret_cast<const sockaddr*>(&address), sizeof address};
    }
    sockaddr_in6 address{};
    address.sin6_family = AF_INET6;
    std::memcpy(&address.sin6_addr, bytes.data(), sizeof(in6_addr));
    return {reinterpret_cast<const sockaddr*>(&address), sizeof address};
}

bool is_loopback(const Address& address) noexcept {
    const std::string_view bytes = bytes_of(address);
    return bytes.size() == 4 ? bytes[0] == 127
                             : bytes == std::string_view{"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1", 16};
}

Address plain_host(const Address& address) {
    constexpr std::string_view mapped{"\0\0\0\0\0\0\0\0\0\0\xff\xff", 12};
    const std::string_view bytes = bytes_of(address);
    return bytes.starts_with(mapped) ? address_from(bytes.substr(mapped.size()))
                                     : address.with_port(0);
}

std::string reverse_name(const Address& address) {
    constexpr std::string_view digits = "0123456789abcdef";
    const bool ipv4 = address.family() == Address::Family::ipv4;
    std::string name = ipv4 ? "in-addr.arpa" : "ip6.arpa";
    for (const char letter : bytes_of(address)) {
        const auto byte = static_cast<unsigned char>(letter);
        name.insert(0, ipv4 ? std::to_string(byte) + '.'
                            : std::string{digits[byte & 15U], '.', digits[byte >> 4U], '.'});
    }
    return name;
}

} // namespace evloom::net::dns
