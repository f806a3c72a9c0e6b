#pragma once

// The socket calls that the TCP examples share. Nothing here is particular to evloom.

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

namespace example {

inline int checked(int result, const char* what) {
    if (result < 0) {
        throw std::system_error{errno, std::generic_category(), what};
    }
    return result;
}

/// Owns a TCP socket.
class Socket {
public:
    Socket() : fd_{checked(socket(AF_INET, SOCK_STREAM, 0), "socket")} {}
    explicit Socket(int fd) : fd_{fd} {}
    Socket(Socket&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
    ~Socket() {
        if (fd_ >= 0) {
            close(fd_);
        }
    }

    int fd() const { return fd_; }
    void set_nonblocking() const { checked(fcntl(fd_, F_SETFL, O_NONBLOCK), "fcntl"); }
    /// Some systems refuse options once the peer has gone, which the next read reports anyway.
    void enable(int level, int option) const {
        const int on = 1;
        setsockopt(fd_, level, option, &on, sizeof on);
    }

private:
    int fd_;
};

inline sockaddr_in loopback(std::uint16_t port) {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

inline Socket listen_on_loopback(std::uint16_t port) {
    Socket socket;
    socket.enable(SOL_SOCKET, SO_REUSEADDR);
    auto address = loopback(port);
    checked(bind(socket.fd(), reinterpret_cast<sockaddr*>(&address), sizeof address), "bind");
    checked(listen(socket.fd(), SOMAXCONN), "listen");
    return socket;
}

inline Socket connect_to_loopback(std::uint16_t port) {
    Socket socket;
    auto address = loopback(port);
    checked(connect(socket.fd(), reinterpret_cast<sockaddr*>(&address), sizeof address), "connect");
    return socket;
}

inline std::uint16_t port_of(const Socket& socket) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    checked(getsockname(socket.fd(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
    return ntohs(address.sin_port);
}

} // namespace example
