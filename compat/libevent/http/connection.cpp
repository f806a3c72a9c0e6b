#include "compat/libevent/http/connection.hpp"

#include "compat/libevent/bufferevent/bufferevent.hpp"
#include "compat/libevent/common/log.hpp"
#include "net/socket/system.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

namespace evloom::libevent::http {
namespace {

/// Input that nobody takes may pile up to this size.
constexpr std::size_t most_unwanted_input = 64 * 1024;

} // namespace

Descriptor bound_socket(const char* address, std::uint16_t port, int family, bool for_listening) {
    evutil_addrinfo hints{};
    hints.ai_family = family;
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_flags = EVUTIL_AI_PASSIVE | EVUTIL_AI_ADDRCONFIG;
    evutil_addrinfo* found = nullptr;
    const int result = evutil_getaddrinfo(address, std::to_string(port).c_str(), &hints, &found);
    if (result != 0) {
        log(EVENT_LOG_WARN, "evhttp: cannot bind to \"%s\": %s", or_empty(address).data(),
            evutil_gai_strerror(result));
        errno = EADDRNOTAVAIL;
        return {};
    }
    Descriptor socket = net::open_socket(found->ai_family, SOCK_STREAM, {});
    const int fd = socket.get();
    const auto switch_on = [fd](int level, int option) {
        return net::set_option(fd, level, option, 1);
    };
    // Accepted sockets inherit these. Nagle's algorithm would hold back the second of two replies.
    const bool bound = fd >= 0 && switch_on(SOL_SOCKET, SO_KEEPALIVE) &&
                       switch_on(IPPROTO_TCP, TCP_NODELAY) &&
                       (!for_listening || switch_on(SOL_SOCKET, SO_REUSEADDR)) &&
                       ::bind(fd, found->ai_addr, found->ai_addrlen) == 0 &&
                       (!for_listening || ::listen(fd, SOMAXCONN) == 0);
    const int error = errno;
    evutil_freeaddrinfo(found);
    if (!bound) {
        socket = {};
        errno = error;
    }
    return socket;
}

} // namespace evloom::libevent::http

using namespace evloom::libevent;
using namespace evloom::libevent::http;

evhttp_connection::evhttp_connection(event_base* on, Peer peer, bufferevent* supplied, int fd)
    : base{on}, peer_name{std::move(peer.name)}, peer_port{peer.port},
      stream_{supplied != nullptr ? supplied : bufferevent_socket_new(on, fd, 0)},
      exposed_{supplied != nullptr} {
    if (stream_ == nullptr) {
        throw std::bad_alloc{};
    }
    claim_callbacks();
}

void evhttp_connection::free() {
    const Hold hold{*this};
    if (std::exchange(freed_, true)) {
        return;
    }
    wind_up();
    if (!Bufferevent::of(stream_).has_option(BEV_OPT_CLOSE_ON_FREE)) {
        close_socket();
    } else if (const int fd = bufferevent_getfd(stream_); fd >= 0) {
        ::shutdown(fd, SHUT_WR);
    }
    bufferevent_free(std::exchange(stream_, nullptr));
}

void evhttp_connection::close_socket() {
    const int error = errno;
    {
        const evloom::Descriptor socket{bufferevent_getfd(stream_)};
        bufferevent_disable(stream_, EV_READ | EV_WRITE);
        bufferevent_setfd(stream_, -1);
        // The peer is to see the end even if a child process has the socket too.
        if (socket.get() >= 0) {
            ::shutdown(socket.get(), SHUT_WR);
        }
    }
    input_use_ = InputUse::none;
    errno = error;
}

void evhttp_connection::announce_close() {
    if (on_close != nullptr) {
        contained("a close callback", [this] { call_recorded(on_close, this, on_close_argument); });
    }
}

bufferevent* evhttp_connection::expose_stream() {
    if (input_use_ == InputUse::none && stream_ != nullptr) {
        stop_receiving();
    }
    exposed_ = true;
    return stream_;
}

void evhttp_connection::set_base(event_base* new_base) {
    base = new_base;
    bufferevent_base_set(base, stream_);
}

void evhttp_connection::set_timeout(const timeval* timeout) {
    timeout_ = timeout != nullptr ? *timeout : timeval{};
    apply_timeout(timeout != nullptr ? *timeout : usual_timeout);
}

void evhttp_connection::apply_timeout(const timeval& usual) {
    const timeval* const timeout = timerisset(&timeout_) ? &timeout_ : &usual;
    bufferevent_set_timeouts(stream_, timeout, timeout);
}

void evhttp_connection::claim_callbacks() {
    if (!owns_callbacks()) {
        bufferevent_setcb(stream_, on_read, on_written, on_event, this);
    }
}

void evhttp_connection::start_reading() {
    input_use_ = InputUse::taken;
    claim_callbacks();
    receive();
}

void evhttp_connection::stop_reading() {
    input_use_ = InputUse::none;
    if (exposed_) {
        bufferevent_disable(stream_, EV_READ);
    }
}

void evhttp_connection::watch_input() {
    input_use_ = InputUse::watched;
    if (!input_piles_up()) {
        receive();
    }
}

void evhttp_connection::receive() {
    // Enabling it again starts the timeout anew.
    if ((stream_->enabled & EV_READ) == 0 || timerisset(&stream_->timeout_read)) {
        bufferevent_enable(stream_, EV_READ);
    }
}

// A bufferevent that the program can see has been stopped, and it may have started it again.
void evhttp_connection::stop_receiving() {
    if (!exposed_) {
        bufferevent_disable(stream_, EV_READ);
    }
}

bool evhttp_connection::input_piles_up() const noexcept {
    return input().size() > most_unwanted_input;
}

void evhttp_connection::start_writing() {
    claim_callbacks();
    // Enabling it again starts the timeout anew, which keeps a peer that pauses.
    if ((stream_->enabled & EV_WRITE) == 0 ||
        (timerisset(&stream_->timeout_write) && !output().empty())) {
        bufferevent_enable(stream_, EV_WRITE);
    }
}

void evhttp_connection::on_read(bufferevent* stream, void* self) {
    auto& connection = *static_cast<evhttp_connection*>(self);
    const Hold hold{connection};
    if (connection.input_use_ == InputUse::taken) {
        connection.input_arrived();
    } else if (connection.input_piles_up()) {
        bufferevent_disable(stream, EV_READ);
    }
}

void evhttp_connection::on_written(bufferevent*, void* self) {
    auto& connection = *static_cast<evhttp_connection*>(self);
    const Hold hold{connection};
    connection.output_sent();
}

void evhttp_connection::on_event(bufferevent*, short what, void* self) {
    auto& connection = *static_cast<evhttp_connection*>(self);
    const Hold hold{connection};
    const InputUse use = connection.input_use_;
    if (use == InputUse::watched && what == (BEV_EVENT_READING | BEV_EVENT_TIMEOUT) &&
        !connection.output().empty()) {
        connection.watch_input();
    } else if (use != InputUse::none || connection.exposed_ || (what & BEV_EVENT_READING) == 0) {
        connection.stream_event(what);
    }
    // Otherwise reading has now stopped, and the socket will tell of its end again when it resumes.
}

void evhttp_connection_free(evhttp_connection* evcon) {
    evcon->free();
}

bufferevent* evhttp_connection_get_bufferevent(evhttp_connection* evcon) {
    return evcon->expose_stream();
}

evhttp* evhttp_connection_get_server(evhttp_connection* evcon) {
    return evcon->server();
}

event_base* evhttp_connection_get_base(evhttp_connection* req) {
    return req->base;
}

void evhttp_connection_set_base(evhttp_connection* evcon, event_base* base) {
    evcon->set_base(base);
}

void evhttp_connection_get_peer(evhttp_connection* evcon, char** address, ev_uint16_t* port) {
    *address = evcon->peer_name.get();
    *port = evcon->peer_port;
}

const sockaddr* evhttp_connection_get_addr(evhttp_connection* evcon) {
    return reinterpret_cast<const sockaddr*>(&evcon->peer_address);
}

void evhttp_connection_set_max_headers_size(evhttp_connection* evcon,
                                            ev_ssize_t new_max_headers_size) {
    evcon->limits.head = SizeLimits::from(new_max_headers_size);
}

void evhttp_connection_set_max_body_size(evhttp_connection* evcon, ev_ssize_t new_max_body_size) {
    evcon->limits.body = SizeLimits::from(new_max_body_size);
}

void evhttp_connection_set_timeout_tv(evhttp_connection* evcon, const timeval* tv) {
    evcon->set_timeout(tv);
}

void evhttp_connection_set_timeout(evhttp_connection* evcon, int timeout_in_secs) {
    const timeval timeout{timeout_in_secs, 0};
    evcon->set_timeout(timeout_in_secs < 0 ? nullptr : &timeout);
}

void evhttp_connection_set_closecb(evhttp_connection* evcon, void (*cb)(evhttp_connection*, void*),
                                   void* argument) {
    evcon->on_close = cb;
    evcon->on_close_argument = argument;
}
