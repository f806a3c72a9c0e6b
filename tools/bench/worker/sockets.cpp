#include "worker/sockets.hpp"

#include "worker/harness.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

namespace bench {
namespace {

constexpr std::size_t fill_piece = 4096;
thread_local std::array<char, 16 * 1024> scratch;

template <typename Result>
Result checked(Result result, const char* call) {
    if (result < 0) {
        throw std::system_error{errno, std::generic_category(), call};
    }
    return result;
}

void set_option(int fd, int level, int option, int value) {
    checked(setsockopt(fd, level, option, &value, sizeof value), "setsockopt");
}

Descriptor prepared(Descriptor socket) {
    checked(fcntl(socket.get(), F_SETFL, O_NONBLOCK), "fcntl");
    set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    return socket;
}

/// A new socket on which bind() or connect() has been called.
Descriptor socket_at(std::uint16_t port, int (*attach)(int, const sockaddr*, socklen_t),
                     const char* call, int type = SOCK_STREAM) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    Descriptor made{socket(AF_INET, type, 0), "socket"};
    checked(attach(made.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), call);
    return made;
}

} // namespace

Descriptor::Descriptor(int fd, const char* call) : fd_{checked(fd, call)} {}

Descriptor::~Descriptor() {
    if (fd_ >= 0) {
        close(fd_);
    }
}

Link socket_pair() {
    std::array<int, 2> ends{};
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), "socketpair");
    return {{ends[0], "socketpair"}, {ends[1], "socketpair"}};
}

Link tcp_pair() {
    const Descriptor listener = tcp_listener();
    Descriptor far = tcp_connection(port_of(listener));
    return {tcp_accept(listener), std::move(far)};
}

// The sockets that a library accepts from it inherit TCP_NODELAY.
Descriptor tcp_listener() {
    Descriptor listener = prepared(socket_at(0, bind, "bind"));
    checked(listen(listener.get(), SOMAXCONN), "listen");
    return listener;
}

Descriptor tcp_connection(std::uint16_t port) {
    return prepared(socket_at(port, connect, "connect"));
}

Descriptor tcp_accept(const Descriptor& listener) {
    pollfd waiting{listener.get(), POLLIN};
    checked(poll(&waiting, 1, -1), "poll");
    return prepared({accept(listener.get(), nullptr, nullptr), "accept"});
}

std::uint16_t port_of(const Descriptor& listener) {
    sockaddr_in address{};
    socklen_t size = sizeof address;
    checked(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size),
            "getsockname");
    return ntohs(address.sin_port);
}

Link udp_pair() {
    Descriptor near = socket_at(0, bind, "bind", SOCK_DGRAM | SOCK_NONBLOCK);
    Descriptor far = socket_at(port_of(near), connect, "connect", SOCK_DGRAM | SOCK_NONBLOCK);
    return {std::move(near), std::move(far)};
}

void echo_datagrams(int fd) {
    sockaddr_in peer{};
    auto* address = reinterpret_cast<sockaddr*>(&peer);
    socklen_t size = sizeof peer;
    for (ssize_t count = 0;
         (count = recvfrom(fd, scratch.data(), scratch.size(), 0, address, &size)) >= 0;) {
        checked(sendto(fd, scratch.data(), count, 0, address, size), "sendto");
    }
}

std::size_t accept_and_close_all(int fd) {
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    for (std::size_t count = 0;; ++count) {
        const int accepted =
            accept4(fd, reinterpret_cast<sockaddr*>(&peer), &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (accepted < 0) {
            return count;
        }
        close(accepted);
    }
}

void send_text(int fd, std::string_view text) {
    const auto sent = checked(send(fd, text.data(), text.size(), MSG_NOSIGNAL), "send");
    require(static_cast<std::size_t>(sent) == text.size(), "a message is sent whole");
}

void receive_text(int fd, std::string& into) {
    into.append(scratch.data(), checked(recv(fd, scratch.data(), scratch.size(), 0), "recv"));
}

void send_bytes(int fd, std::size_t size) {
    send_text(fd, {scratch.data(), size});
}

void receive_bytes(int fd, std::size_t size) {
    const auto received = checked(recv(fd, scratch.data(), size, 0), "recv");
    require(static_cast<std::size_t>(received) == size, "a message arrives whole");
}

std::size_t unread_bytes(int fd) {
    int count = 0;
    checked(ioctl(fd, FIONREAD, &count), "ioctl");
    return static_cast<std::size_t>(count);
}

void reset_on_close(int fd) {
    const linger at_once{1, 0};
    checked(setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once), "setsockopt");
}

void shrink_send_buffer(int fd) {
    set_option(fd, SOL_SOCKET, SO_SNDBUF, 1);
}

std::size_t fill(int fd) {
    for (std::size_t total = 0;;) {
        const auto sent = send(fd, scratch.data(), fill_piece, MSG_NOSIGNAL);
        if (sent < 0 && errno == EAGAIN) {
            return total;
        }
        total += checked(sent, "send");
    }
}

void drain(int fd, std::size_t size) {
    while (size > 0) {
        const std::size_t piece = std::min(size, fill_piece);
        receive_bytes(fd, piece);
        size -= piece;
    }
}

} // namespace bench
