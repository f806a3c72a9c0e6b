#include "tests/support/loopback.hpp"

#include "tests/support/checked.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace evloom::test {
namespace {

/// A new socket on which bind() or connect() has been called.
Descriptor socket_at(std::uint16_t port, int (*attach)(int, const sockaddr*, socklen_t),
                     const char* call) {
    Descriptor fd{checked(socket(AF_INET, SOCK_STREAM, 0), "socket")};
    checked(fcntl(fd.get(), F_SETFD, FD_CLOEXEC), "fcntl");
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(port);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    checked(attach(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), call);
    return fd;
}

} // namespace

Descriptor listen_on_loopback(std::uint16_t port) {
    Descriptor fd = socket_at(port, bind, "bind");
    checked(listen(fd.get(), SOMAXCONN), "listen");
    return fd;
}

Descriptor connect_to_loopback(std::uint16_t port) {
    return socket_at(port, connect, "connect");
}

std::uint16_t port_of(const Descriptor& socket) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    checked(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
    return ntohs(address.sin_port);
}

std::uint16_t free_port() {
    return port_of(listen_on_loopback());
}

} // namespace evloom::test
