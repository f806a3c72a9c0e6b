#pragma once

// The socket calls that differ from system to system, and the handling of errno.

#include <evloom/descriptor.hpp>
#include <evloom/net/address.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <system_error>

#include <sys/socket.h>
#include <sys/types.h>

namespace evloom::net {

struct KeepAlive;

/// Has send() hold back a packet that is not full, for what follows at once.
#ifdef MSG_MORE
inline constexpr int more_follows = MSG_MORE;
#else
inline constexpr int more_follows = 0;
#endif

inline std::error_code system_error(int error) noexcept {
    return {error, std::generic_category()};
}

[[noreturn]] void throw_error(int error, const std::string& attempt);

// musl's CMSG_NXTHDR compares a signed number with an unsigned one.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-compare"
/// Calls `visit(value)` for each whole Value in the received control messages of one kind.
template <typename Value, typename Visit>
void for_each_control(msghdr message, int level, int type, Visit visit) {
    const auto* const end =
        static_cast<unsigned char*>(message.msg_control) + message.msg_controllen;
    for (cmsghdr* item = CMSG_FIRSTHDR(&message); item != nullptr;
         item = CMSG_NXTHDR(&message, item)) {
        if (item->cmsg_level != level || item->cmsg_type != type) {
            continue;
        }
        // macOS does not shorten the length of a message that it truncates.
        const unsigned char* data = CMSG_DATA(item);
        const std::size_t size = std::min<std::size_t>(item->cmsg_len - CMSG_LEN(0), end - data);
        for (std::size_t at = 0; at + sizeof(Value) <= size; at += sizeof(Value)) {
            Value value;
            std::memcpy(&value, data + at, sizeof value);
            visit(value);
        }
    }
}
#pragma GCC diagnostic pop

/// Makes `data` the only control message, in the zeroed room that `message.msg_control` points to.
inline void set_control(msghdr& message, int level, int type,
                        std::span<const std::byte> data) noexcept {
    auto* item = static_cast<cmsghdr*>(message.msg_control);
    item->cmsg_level = level;
    item->cmsg_type = type;
    item->cmsg_len = static_cast<socklen_t>(CMSG_LEN(data.size()));
    std::ranges::copy(data, static_cast<std::byte*>(message.msg_control) + CMSG_LEN(0));
    message.msg_controllen = static_cast<socklen_t>(CMSG_SPACE(data.size()));
}

/// Repeats a system call that a signal interrupts. Not noexcept, since a thread that is cancelled
/// leaves the call by unwinding.
template <typename Call>
auto uninterrupted(Call call) {
    auto result = call();
    while (result < 0 && errno == EINTR) {
        result = call();
    }
    return result;
}

/// Throws std::system_error.
void make_nonblocking(int fd);
bool is_nonblocking(int fd) noexcept;
bool is_unix_socket(int fd) noexcept;
EVLOOM_API bool set_option(int fd, int level, int name, int value) noexcept;
/// The same for a value of another type.
template <typename Value>
bool set_option(int fd, int level, int name, const Value& value) noexcept {
    return ::setsockopt(fd, level, name, &value, sizeof value) == 0;
}
/// Empty, with errno set, if it fails.
template <typename Value = int>
std::optional<Value> get_option(int fd, int level, int name) noexcept {
    Value value{};
    socklen_t size = sizeof value;
    return ::getsockopt(fd, level, name, &value, &size) == 0 ? std::optional{value} : std::nullopt;
}
/// Takes the error that waits on a socket; 0 if there is none.
EVLOOM_API int take_socket_error(int fd) noexcept;
/// Empties a socket's error queue, where Linux puts timestamps and ICMP answers if the program asks
/// for them. The socket counts as ready until then. Returns whether an ICMP answer was there.
bool discard_error_queue(int fd) noexcept;
/// Whether shutdown() has ended the receiving side of a socket. Linux reports such a socket as
/// readable for ever, although a Unix listener or a datagram socket only gives EAGAIN. Always false
/// on other systems.
bool is_shut_for_reading(int fd) noexcept;
/// Sets whether the last close of a TCP socket resets the connection.
void set_reset_on_close(int fd, bool resets) noexcept;
/// The bytes of a TCP socket that the peer has not acknowledged; 0 if the system does not tell.
std::size_t unacknowledged_bytes(int fd) noexcept;
/// Throws std::invalid_argument for a value that is out of range.
void check_keep_alive(const KeepAlive& keep_alive);
/// For values that have been checked. Returns false, with errno set, if it fails.
bool apply_keep_alive(int fd, const KeepAlive& keep_alive) noexcept;

/// A blocking, close-on-exec pipe above the standard streams, with the reading end first. Both ends
/// are empty, with errno set, if it fails.
std::array<Descriptor, 2> open_blocking_pipe() noexcept;

struct SocketFlags {
    bool non_blocking = true;
    bool close_on_exec = true;
};

/// These two are empty, with errno set, if they fail.
EVLOOM_API Descriptor open_socket(int family, int type, SocketFlags flags) noexcept;
EVLOOM_API Descriptor accept_socket(int listener, sockaddr* peer, socklen_t& size,
                                    SocketFlags flags) noexcept;

// These give non-blocking, close-on-exec sockets.

/// Empty, with errno set, if it fails.
Descriptor open_socket(const Address& address, int type) noexcept;
/// Empty, with errno set, if it fails.
Descriptor accept_socket(int listener, Address& peer);
/// Throws std::system_error, or std::invalid_argument for a `mode` that cannot apply.
Descriptor bound_socket(const Address& address, int type, bool reuse_port, bool ipv6_only,
                        std::optional<mode_t> mode = {});

} // namespace evloom::net
