#include "worker/sockets.hpp"

#include "worker/harness.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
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
std::array<char, 16 * 1024> scratch;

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
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* name = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const Descriptor listener{socket(AF_INET, SOCK_STREAM, 0), "socket"};
    checked(bind(listener.get(), name, size), "bind");
    checked(listen(listener.get(), 1), "listen");
    checked(getsockname(listener.get(), name, &size), "getsockname");

    Link link;
    link.far = {socket(AF_INET, SOCK_STREAM, 0), "socket"};
    checked(connect(link.far.get(), name, size), "connect");
    link.near = {accept(listener.get(), nullptr, nullptr), "accept"};
    for (const int fd : {link.near.get(), link.far.get()}) {
        checked(fcntl(fd, F_SETFL, O_NONBLOCK), "fcntl");
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    }
    return link;
}

void send_bytes(int fd, std::size_t size) {
    const auto sent = checked(send(fd, scratch.data(), size, MSG_NOSIGNAL), "send");
    require(static_cast<std::size_t>(sent) == size, "a message is sent whole");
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
