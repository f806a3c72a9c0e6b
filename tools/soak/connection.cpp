#include "tools/soak/connection.hpp"

#include "tools/soak/checks.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace soak {
namespace {

using evloom::Events;
using Piece = std::array<unsigned char, 16 * 1024>;

// Small buffers make the long messages fill them.
Descriptor open_socket() {
    Descriptor fd{checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")};
    const int on = 1;
    const int buffer_size = 8 * 1024;
    checked(setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "TCP_NODELAY");
    checked(setsockopt(fd.get(), SOL_SOCKET, SO_SNDBUF, &buffer_size, sizeof buffer_size),
            "SO_SNDBUF");
    return fd;
}

std::size_t send_some(const Descriptor& fd, const Piece& piece, std::size_t size) {
    const ssize_t sent = send(fd.get(), piece.data(), size, MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent < 0 && errno == EAGAIN ? 0 : checked(sent, "send");
}

std::size_t receive_some(const Descriptor& fd, Piece& piece, std::size_t size, int flags = 0) {
    const ssize_t got = recv(fd.get(), piece.data(), size, MSG_DONTWAIT | flags);
    require(got >= 0 || errno != EAGAIN, "an event came with nothing to read");
    require(checked(got, "recv") > 0, "a connection ended");
    return got;
}

} // namespace

Descriptor listen_on_loopback() {
    Descriptor listener = open_socket();
    const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    checked(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "bind");
    checked(listen(listener.get(), SOMAXCONN), "listen");
    return listener;
}

Connection::Connection(evloom::Loop& loop, const Descriptor& listener, unsigned seed)
    : client_{open_socket()}, timer_{loop, [this] { begin_message(); }},
      sender_{loop, [this] { send_more(); }}, echoer_{loop, [this](Events ready) { echo(ready); }},
      receiver_{loop, [this] { receive(); }}, random_{seed} {
    sockaddr address{};
    socklen_t size = sizeof address;
    checked(getsockname(listener.get(), &address, &size), "getsockname");
    checked(connect(client_.get(), &address, size), "connect");
    server_ =
        Descriptor{checked(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept")};
    // Closing resets the connection, so that thousands of ports are not left in TIME_WAIT.
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    checked(setsockopt(server_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once),
            "SO_LINGER");
    echoer_.start(server_.get(), Events::read);
}

void Connection::start(evloom::TimePoint origin, evloom::Duration pause) {
    due_ = origin;
    beats_in_pause_ = std::max<std::int64_t>(pause / beat, 1);
    schedule();
}

void Connection::schedule() {
    due_ += beat * std::uniform_int_distribution<std::int64_t>{1, 2 * beats_in_pause_ - 1}(random_);
    timer_.start_at(due_);
}

void Connection::begin_message() {
    require(std::chrono::steady_clock::now() >= due_, "a timer fired early");
    schedule();
    if (settled()) {
        const bool long_one = random_() % 256 == 0;
        wanted_ += 1 + random_() % (long_one ? 64 * 1024 : 256);
        sender_.start(client_.get(), Events::write);
        receiver_.start(client_.get(), Events::read);
    }
}

void Connection::send_more() {
    Piece piece;
    const std::size_t size = std::min<std::uint64_t>(wanted_ - sent_, piece.size());
    std::generate_n(piece.begin(), size, [this] { return static_cast<unsigned char>(random_()); });
    const std::size_t sent = send_some(client_, piece, size);
    sent_sum_.process_bytes(piece.data(), sent);
    sent_ += sent;
    if (sent_ == wanted_) {
        sender_.stop();
    }
}

// What cannot be sent back yet stays in the socket, so the server needs no buffer.
void Connection::echo(Events ready) {
    require(!has(ready, Events::error), "a watcher failed");
    Piece piece;
    const std::size_t size = receive_some(server_, piece, piece.size(), MSG_PEEK);
    const std::size_t sent = send_some(server_, piece, size);
    require(sent == 0 || receive_some(server_, piece, sent) == sent, "peeked bytes vanished");
    if (const Events next = sent < size ? Events::write : Events::read; next != echoer_.events()) {
        echoer_.start(next);
    }
}

void Connection::receive() {
    Piece piece;
    const std::size_t size = receive_some(client_, piece, piece.size());
    echoed_sum_.process_bytes(piece.data(), size);
    echoed_ += size;
    require(echoed_ <= sent_, "more came back than was sent");
    require(echoed_ < sent_ || echoed_sum_() == sent_sum_(), "a checksum differs");
    if (settled()) {
        receiver_.stop();
    }
}

} // namespace soak
