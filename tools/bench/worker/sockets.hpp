#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace bench {

/// Owns a descriptor.
class Descriptor {
public:
    Descriptor() = default;
    /// Takes the result of the system call named `call`, and throws if that failed.
    Descriptor(int fd, const char* call);
    Descriptor(Descriptor&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor();

    int get() const { return fd_; }
    int release() { return std::exchange(fd_, -1); }

private:
    int fd_ = -1;
};

/// The two non-blocking ends of a connection.
struct Link {
    Descriptor near;
    Descriptor far;
};

Link socket_pair();
/// Over the loopback interface, without Nagle's algorithm.
Link tcp_pair();
/// Its parts. All three are non-blocking.
Descriptor tcp_listener();
Descriptor tcp_connection(std::uint16_t port);
Descriptor tcp_accept(const Descriptor& listener);
std::uint16_t port_of(const Descriptor& listener);

/// Non-blocking. `near` is bound, and `far` is connected to it.
Link udp_pair();

/// What a program with bare watchers does when its socket is readable. Both go on until EAGAIN.
void echo_datagrams(int fd);
std::size_t accept_and_close_all(int fd);

/// These move exactly `size` bytes, at most 16 KiB, with one system call, or throw.
void send_bytes(int fd, std::size_t size);
void receive_bytes(int fd, std::size_t size);
/// The same with text. What waits is appended, up to 16 KiB.
void send_text(int fd, std::string_view text);
void receive_text(int fd, std::string& into);

/// How many bytes wait to be received.
std::size_t unread_bytes(int fd);

/// Spares the connection TIME_WAIT, in which thousands of them would use up the ports.
void reset_on_close(int fd);
/// Gives the socket the smallest send buffer that the kernel allows.
void shrink_send_buffer(int fd);
/// Writes until the socket would block, and returns how many bytes that took.
std::size_t fill(int fd);
/// Reads what fill() wrote at the other end.
void drain(int fd, std::size_t size);

} // namespace bench
