#include <evloom/net/address.hpp>

#include <evloom/detail/ascii.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <stdexcept>

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/un.h>

namespace evloom::net {
namespace {

constexpr std::string_view local_prefix = "unix:";
constexpr std::size_t path_offset = offsetof(sockaddr_un, sun_path);

#ifdef __linux__
constexpr bool has_abstract_names = true;
#else
constexpr bool has_abstract_names = false;
#endif

[[noreturn]] void refuse(std::string_view text, const std::string& cause) {
    throw std::invalid_argument{"evloom: \"" + std::string{text.substr(0, 200)} + "\" " + cause};
}

template <typename Specific>
Specific as(const Address& address) noexcept {
    Specific specific;
    std::memcpy(&specific, address.data(), sizeof specific);
    return specific;
}

template <typename Specific>
Address address_of(const Specific& specific, std::size_t size = sizeof(Specific)) {
    return {reinterpret_cast<const sockaddr*>(&specific), static_cast<socklen_t>(size)};
}

std::optional<Address> parse_ipv6(std::string_view text) {
    sockaddr_in6 address{};
    address.sin6_family = AF_INET6;
    if (const std::size_t percent = text.find('%'); percent != std::string_view::npos) {
        const std::string zone{text.substr(percent + 1)};
        if (!parse_number(zone, address.sin6_scope_id)) {
            address.sin6_scope_id = ::if_nametoindex(zone.c_str());
            if (address.sin6_scope_id == 0) {
                return std::nullopt;
            }
        }
        text = text.substr(0, percent);
    }
    if (::inet_pton(AF_INET6, std::string{text}.c_str(), &address.sin6_addr) != 1) {
        return std::nullopt;
    }
    return address_of(address);
}

std::optional<Address> parse_ipv4(std::string_view text) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    if (::inet_pton(AF_INET, std::string{text}.c_str(), &address.sin_addr) != 1) {
        return std::nullopt;
    }
    return address_of(address);
}

std::string print(int family, const void* address) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return ::inet_ntop(family, address, text.data(), text.size());
}

// An abstract name starts with a NUL, and only its length ends it.
std::string_view path_of(const Address& address) noexcept {
    const std::string_view path{reinterpret_cast<const char*>(address.data()) + path_offset,
                                address.size() - path_offset};
    return has_abstract_names && path.starts_with('\0') ? path : path.substr(0, path.find('\0'));
}

template <typename Query>
Address ask(Query query, int fd) noexcept {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    try {
        return query(fd, reinterpret_cast<sockaddr*>(&storage), &size) == 0
                   ? address_of(storage, size)
                   : Address{};
    } catch (const std::invalid_argument&) {
        return {};
    }
}

} // namespace

Address::Address(std::string_view host, Port port) {
    const std::optional<Address> address = numeric(host, port);
    if (!address) {
        refuse(host, "is not a numeric IPv4 or IPv6 address");
    }
    *this = *address;
}

Address::Address(const sockaddr* address, socklen_t size) : size_{size} {
    if (size > sizeof storage_) {
        throw std::invalid_argument{"evloom: a socket address is too long"};
    }
    if (size > 0) {
        std::memcpy(&storage_, address, size);
    }
    if (family() == Family::ipv4 || family() == Family::ipv6) {
        size_ = family() == Family::ipv4 ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    }
    if (size < (family() == Family::local ? path_offset : size_)) {
        throw std::invalid_argument{"evloom: a socket address is too short for its family"};
    }
}

Address Address::parse(std::string_view text) {
    text = trimmed(text);
    if (equal_ignoring_case(text.substr(0, local_prefix.size()), local_prefix)) {
        return local(text.substr(local_prefix.size()));
    }
    const std::size_t colon = text.rfind(':');
    if (colon == std::string_view::npos || text.ends_with(']')) {
        refuse(text, "has no port");
    }
    const std::string_view host = trimmed(text.substr(0, colon));
    if (host.find(':') != std::string_view::npos && !host.starts_with('[')) {
        refuse(text, "needs brackets around its IPv6 address, and a port: [::1]:80");
    }
    std::uint16_t port = 0;
    if (!parse_number(trimmed(text.substr(colon + 1)), port)) {
        refuse(text, "has no port from 0 to 65535");
    }
    return {host, port};
}

std::optional<Address> Address::numeric(std::string_view host, Port port) {
    host = trimmed(host);
    if (host.size() > INET6_ADDRSTRLEN + IF_NAMESIZE + 2 ||
        host.find('\0') != std::string_view::npos) {
        return std::nullopt;
    }
    std::optional<Address> address;
    if (host.starts_with('[') && host.ends_with(']')) {
        address = parse_ipv6(host.substr(1, host.size() - 2));
    } else {
        address = host.find(':') == std::string_view::npos ? parse_ipv4(host) : parse_ipv6(host);
    }
    return address ? std::optional{address->with_port(port)} : std::nullopt;
}

Address Address::local(std::string_view path) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    if (path.empty() || path.find('\0') != std::string_view::npos) {
        refuse(path, "is not a path");
    }
    if (path.size() >= sizeof address.sun_path) {
        refuse(path, "is longer than the " + std::to_string(sizeof address.sun_path - 1) +
                         " bytes that the path of a Unix socket may have");
    }
    path.copy(address.sun_path, path.size());
    const bool abstract = has_abstract_names && path.starts_with('@');
    if (abstract) {
        address.sun_path[0] = '\0';
    }
    return address_of(address, path_offset + path.size() + (abstract ? 0 : 1));
}

Address Address::of_socket(int fd) noexcept {
    return ask(::getsockname, fd);
}

Address Address::of_peer(int fd) noexcept {
    return ask(::getpeername, fd);
}

Address::Family Address::family() const noexcept {
    switch (storage_.ss_family) {
    case AF_INET:
        return Family::ipv4;
    case AF_INET6:
        return Family::ipv6;
    case AF_UNIX:
        return Family::local;
    default:
        return Family::none;
    }
}

std::string Address::host() const {
    if (family() == Family::ipv4) {
        const auto address = as<sockaddr_in>(*this);
        return print(AF_INET, &address.sin_addr);
    }
    if (family() == Family::ipv6) {
        const auto address = as<sockaddr_in6>(*this);
        std::string text = print(AF_INET6, &address.sin6_addr);
        if (const unsigned zone = address.sin6_scope_id; zone != 0) {
            std::array<char, IF_NAMESIZE> name{};
            text += '%';
            text += ::if_indextoname(zone, name.data()) ? name.data() : std::to_string(zone);
        }
        return text;
    }
    std::string path{family() == Family::local ? path_of(*this) : ""};
    if (path.starts_with('\0')) {
        path[0] = '@';
    }
    return path;
}

std::uint16_t Address::port() const noexcept {
    if (family() == Family::ipv4) {
        return ntohs(as<sockaddr_in>(*this).sin_port);
    }
    return family() == Family::ipv6 ? ntohs(as<sockaddr_in6>(*this).sin6_port) : std::uint16_t{};
}

Address Address::with_port(Port port) const noexcept {
    static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
    Address result = *this;
    if (family() == Family::ipv4 || family() == Family::ipv6) {
        const std::uint16_t field = htons(port.value());
        std::memcpy(reinterpret_cast<char*>(&result.storage_) + offsetof(sockaddr_in, sin_port),
                    &field, sizeof field);
    }
    return result;
}

std::string Address::to_string() const {
    switch (family()) {
    case Family::ipv4:
        return host() + ':' + std::to_string(port());
    case Family::ipv6:
        return '[' + host() + "]:" + std::to_string(port());
    case Family::local:
        return std::string{local_prefix} + host();
    case Family::none:
        break;
    }
    return {};
}

// Field by field, since the structures have padding and lengths that the system may fill in.
bool Address::operator==(const Address& other) const noexcept {
    if (family() != other.family() || port() != other.port()) {
        return false;
    }
    if (family() == Family::ipv4) {
        return as<sockaddr_in>(*this).sin_addr.s_addr == as<sockaddr_in>(other).sin_addr.s_addr;
    }
    if (family() == Family::ipv6) {
        const auto ours = as<sockaddr_in6>(*this);
        const auto theirs = as<sockaddr_in6>(other);
        return ours.sin6_scope_id == theirs.sin6_scope_id &&
               std::ranges::equal(ours.sin6_addr.s6_addr, theirs.sin6_addr.s6_addr);
    }
    return family() == Family::none || path_of(*this) == path_of(other);
}

} // namespace evloom::net
