// How a client queues its requests, connects and disconnects.

#include "compat/libevent/http/client_connection.hpp"

#include "compat/libevent/bufferevent/bufferevent.hpp"
#include "compat/libevent/common/log.hpp"
#include "compat/libevent/event/event.hpp"
#include "net/http/syntax.hpp"

#include <cmath>

#include <netinet/in.h>

namespace evloom::libevent::http {
namespace {

constexpr timeval connect_timeout{45, 0};
constexpr double longest_rest_seconds = 3600;
constexpr int most_attempts_at_once = 32;

/// Lets `change` at the settings. A server's connection has none.
template <typename Change>
void adjust(evhttp_connection* connection, Change change) {
    if (ClientConnection* const client = ClientConnection::of(connection)) {
        change(client->settings);
    }
}

} // namespace

ClientConnection::ClientConnection(event_base* on, evdns_base* resolver, bufferevent* supplied,
                                   std::string_view host, std::uint16_t port)
    : evhttp_connection{on, {copy_of(host), port}, supplied, -1}, resolver_{resolver} {
    TAILQ_INIT(&queue_);
}

// The queue

bool ClientConnection::submit(Request& request, evhttp_cmd_type type, std::string_view target) {
    const Hold hold{*this};
    const bool sound = !method_of(type).empty() && wire::fits_in_line(target);
    if (!sound) {
        log(EVENT_LOG_WARN, "evhttp: a request has no known method, or a line end in its URI");
    }
    const bool accepted = sound && or_else(false, [&] {
                              replace(request.uri, target);
                              return state_ != State::disconnected || bind_locally();
                          });
    request.evcon = this;
    if (!accepted) {
        Request* const former = std::exchange(refused_, &request);
        if (former != nullptr && former != &request) {
            former->free_unless_owned();
        }
        return false;
    }
    refused_ = refused_ == &request ? nullptr : refused_;
    request.kind = EVHTTP_REQUEST;
    request.type = type;
    if (request.version() == 0) {
        request.major = request.minor = 1;
    }
    evhttp_request* const entry = &request;
    TAILQ_INSERT_TAIL(&queue_, entry, next);
    carry_on();
    return true;
}

Request& ClientConnection::take_first() noexcept {
    Request& request = first();
    TAILQ_REMOVE(&queue_, &request, next);
    request.evcon = nullptr;
    return request;
}

// Does what is due after the program has been called, and has done whatever it liked. Requests may
// fail at once, one after the other, so this is a loop and not a recursion. Their callbacks may
// make new requests without end, so a long series is continued in the next iteration.
void ClientConnection::carry_on() {
    if (carrying_on_) {
        return;
    }
    const auto raised = raise_flag(carrying_on_);
    int attempts = 0;
    while (queue_.tqh_first != nullptr &&
           (state_ == State::idle || state_ == State::disconnected)) {
        if (state_ == State::idle) {
            send_request();
        } else if (++attempts <= most_attempts_at_once) {
            connect();
        } else {
            rest({});
        }
    }
    if (state_ == State::disconnected && settings.frees_itself) {
        free();
    }
}

void ClientConnection::forget(Request& request) {
    if (refused_ == &request) {
        refused_ = nullptr;
        return;
    }
    const Hold hold{*this};
    const bool under_way = is_under_way(request);
    TAILQ_REMOVE(&queue_, &request, next);
    request.evcon = nullptr;
    if (under_way) {
        disconnect();
        carry_on();
    }
}

void ClientConnection::cancel(Request& request) {
    const Hold hold{*this};
    if (queue_.tqh_first == &request && !freed()) {
        fail(EVREQ_HTTP_REQUEST_CANCEL);
    } else {
        forget(request);
        request.free_unless_owned();
    }
}

void ClientConnection::wind_up() {
    const State state = std::exchange(state_, State::disconnecting);
    if (state == State::resting) {
        event_del(&retry_timer_);
    } else if (state == State::connecting) {
        close_socket();
    } else if (state >= State::idle) {
        announce_close();
    }
    while (queue_.tqh_first != nullptr) {
        take_first().free_unless_owned();
    }
    if (refused_ != nullptr) {
        std::exchange(refused_, nullptr)->free_unless_owned();
    }
}

// Connecting

bool ClientConnection::bind_locally() {
    if ((!settings.local_name && settings.local_port == 0) || bufferevent_getfd(&stream()) >= 0) {
        return true;
    }
    Descriptor socket =
        bound_socket(settings.local_name.get(), settings.local_port, settings.family, false);
    if (socket.get() < 0 || bufferevent_setfd(&stream(), socket.get()) != 0) {
        return false;
    }
    static_cast<void>(socket.release());
    return true;
}

void ClientConnection::connect() {
    if (!bind_locally()) {
        connecting_failed();
        return;
    }
    state_ = State::connecting;
    apply_timeout(connect_timeout);
    start_writing();
    const int family = peer_address.ss_family;
    const bool known = (settings.flags & EVHTTP_CON_REUSE_CONNECTED_ADDR) != 0 &&
                       (family == AF_INET || family == AF_INET6);
    const int size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    const int result =
        known ? bufferevent_socket_connect(&stream(), evhttp_connection_get_addr(this), size)
              : bufferevent_socket_connect_hostname(&stream(), resolver_, settings.family,
                                                    peer_name.get(), peer_port);
    if (result != 0) {
        connecting_failed();
    }
}

void ClientConnection::note_peer_address() {
    const int fd = bufferevent_getfd(&stream());
    socklen_t size = sizeof peer_address;
    if (::getpeername(fd, reinterpret_cast<sockaddr*>(&peer_address), &size) == 0) {
        return;
    }
#ifdef SO_PEERNAME
    // Linux also tells where a failed attempt went, but refuses more room than the address needs.
    for (socklen_t room : std::array<socklen_t, 2>{sizeof(sockaddr_in6), sizeof(sockaddr_in)}) {
        if (::getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &peer_address, &room) == 0) {
            return;
        }
    }
#endif
}

void ClientConnection::connected() {
    note_peer_address();
    failures_ = 0;
    state_ = State::idle;
    restart(machine_, wire::Tolerance::loose);
    apply_timeout(usual_timeout);
    start_reading();
    carry_on();
}

// As in libevent, this is for refusals and timeouts only, and each request is told by a call in
// which it has no status.
void ClientConnection::connecting_failed() {
    const int cause = errno;
    note_peer_address();
    errno = cause;
    disconnect();
    if (settings.retries < 0 || failures_ < settings.retries) {
        back_off();
        return;
    }
    failures_ = 0;
    // The callbacks may free the connection, make new requests, and cancel those that have not been
    // told yet.
    Queue failed{};
    TAILQ_INIT(&failed);
    while (queue_.tqh_first != nullptr) {
        Request* const request = &take_first();
        request->retain();
        TAILQ_INSERT_TAIL(&failed, request, next);
    }
    while (failed.tqh_first != nullptr) {
        Request& request = Request::of(failed.tqh_first);
        TAILQ_REMOVE(&failed, &request, next);
        request.conclude();
        request.release();
    }
    carry_on();
}

void ClientConnection::back_off() {
    const double first_rest = static_cast<double>(to_nanos(settings.first_retry)) / 1e9;
    const double seconds = std::min(std::ldexp(first_rest, failures_), longest_rest_seconds);
    const timeval delay{static_cast<time_t>(seconds),
                        static_cast<suseconds_t>(std::fmod(seconds, 1) * 1e6)};
    failures_ += failures_ < INT32_MAX ? 1 : 0;
    rest(delay);
}

void ClientConnection::rest(const timeval& delay) {
    state_ = State::resting;
    const auto retry = [](int, short, void* self) {
        auto& connection = *static_cast<ClientConnection*>(self);
        const Hold hold{connection};
        connection.state_ = State::disconnected;
        connection.carry_on();
    };
    event_assign(&retry_timer_, base, -1, 0, retry, this);
    event_add(&retry_timer_, &delay);
}

void ClientConnection::disconnect() {
    if (state_ == State::disconnecting) {
        return;
    }
    const State state = std::exchange(state_, State::disconnecting);
    if (state == State::resting) {
        event_del(&retry_timer_);
    } else if (state >= State::idle) {
        announce_close();
    }
    if (freed()) {
        return;
    }
    close_socket();
    for (bufferevent* layer = &stream(); layer != nullptr;
         layer = bufferevent_get_underlying(layer)) {
        const evbuffer::Transfer transfer{*layer->input, *layer->output};
        layer->input->bytes.clear();
        layer->output->bytes.clear();
    }
    state_ = State::disconnected;
}

void ClientConnection::stream_event(short what) {
    const bool ended = what == (BEV_EVENT_READING | BEV_EVENT_EOF);
    const bool timed_out = (what & BEV_EVENT_TIMEOUT) != 0;
    const bool refused = errno == ECONNREFUSED && bufferevent_socket_get_dns_error(&stream()) == 0;
    if (state_ < State::connecting || (state_ > State::connecting && what == BEV_EVENT_CONNECTED)) {
        return;
    }
    if (what == BEV_EVENT_CONNECTED) {
        connected();
    } else if (state_ == State::connecting && (refused || timed_out)) {
        connecting_failed();
    } else if (queue_.tqh_first == nullptr || state_ == State::idle) {
        disconnect();
        carry_on();
    } else if (state_ == State::reading && ended) {
        machine_.end_input();
        input_arrived();
    } else if (state_ == State::writing && !timed_out &&
               ((what & BEV_EVENT_WRITING) != 0 || !input().empty()) &&
               (settings.flags & EVHTTP_CON_READ_ON_WRITE_ERROR) != 0) {
        await_reply();
    } else {
        fail(timed_out ? EVREQ_HTTP_TIMEOUT : EVREQ_HTTP_EOF);
    }
}

} // namespace evloom::libevent::http

using namespace evloom::libevent;
using namespace evloom::libevent::http;

evhttp_connection* evhttp_connection_base_bufferevent_new(event_base* base, evdns_base* dnsbase,
                                                          bufferevent* bev, const char* address,
                                                          ev_uint16_t port) {
    return or_else<evhttp_connection*>(nullptr, [&] {
        return new ClientConnection{base, dnsbase, bev, or_empty(address), port};
    });
}

evhttp_connection* evhttp_connection_base_new(event_base* base, evdns_base* dnsbase,
                                              const char* address, ev_uint16_t port) {
    return evhttp_connection_base_bufferevent_new(base, dnsbase, nullptr, address, port);
}

evhttp_connection* evhttp_connection_new(const char* address, ev_uint16_t port) {
    return evhttp_connection_base_new(nullptr, nullptr, address, port);
}

int evhttp_make_request(evhttp_connection* evcon, evhttp_request* req, evhttp_cmd_type type,
                        const char* uri) {
    ClientConnection* const client = ClientConnection::of(evcon);
    if (client == nullptr || client->freed()) {
        Request::of(req).free_unless_owned();
        return -1;
    }
    return client->submit(Request::of(req), type, or_empty(uri)) ? 0 : -1;
}

void evhttp_connection_set_family(evhttp_connection* evcon, int family) {
    adjust(evcon, [&](auto& settings) { settings.family = family; });
}

int evhttp_connection_set_flags(evhttp_connection* evcon, int flags) {
    if ((flags & ~(EVHTTP_CON_REUSE_CONNECTED_ADDR | EVHTTP_CON_READ_ON_WRITE_ERROR)) != 0) {
        return 1;
    }
    adjust(evcon, [&](auto& settings) { settings.flags = flags; });
    return 0;
}

void evhttp_connection_free_on_completion(evhttp_connection* evcon) {
    adjust(evcon, [](auto& settings) { settings.frees_itself = true; });
}

void evhttp_connection_set_local_address(evhttp_connection* evcon, const char* address) {
    adjust(evcon, [&](auto& settings) {
        settings.local_name.reset(address != nullptr ? duplicate(address) : nullptr);
    });
}

void evhttp_connection_set_local_port(evhttp_connection* evcon, ev_uint16_t port) {
    adjust(evcon, [&](auto& settings) { settings.local_port = port; });
}

void evhttp_connection_set_retries(evhttp_connection* evcon, int retry_max) {
    adjust(evcon, [&](auto& settings) { settings.retries = retry_max; });
}

void evhttp_connection_set_initial_retry_tv(evhttp_connection* evcon, const timeval* tv) {
    adjust(evcon, [&](auto& settings) {
        settings.first_retry = tv != nullptr ? *tv : ClientConnection::Settings{}.first_retry;
    });
}
