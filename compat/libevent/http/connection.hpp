#pragma once

#include "compat/libevent/http/outgoing_fields.hpp"
#include "compat/libevent/http/request.hpp"

#include <evloom/descriptor.hpp>
#include <evloom/hold.hpp>

namespace evloom::libevent::http {

/// In bytes. A head is measured without its line ends.
struct SizeLimits {
    static std::uint64_t from(ev_ssize_t size) noexcept {
        return size < 0 ? net::http::Limits::unlimited : static_cast<std::uint64_t>(size);
    }

    /// What a machine must let through for the head to be measured. Line ends at most double it.
    net::http::Limits on_the_wire() const noexcept {
        return {.head = 2 * std::min<std::uint64_t>(head, INT32_MAX) + 4, .body = body};
    }

    std::uint64_t head = net::http::Limits{}.head;
    std::uint64_t body = net::http::Limits::unlimited;
};

/// A non-blocking TCP socket with this local address; none, with errno set, on failure.
Descriptor bound_socket(const char* address, std::uint16_t port, int family, bool for_listening);

} // namespace evloom::libevent::http

/// What the two sides of a connection share: its life, its settings and its bufferevent.
///
/// Like libevent it takes no input while a message is to be sent, but watches for the peer's end
/// once the message has begun. In between, reading really stops only if the program can see the
/// bufferevent or holds a request, which spares two system calls for most requests.
struct evhttp_connection : evloom::libevent::Hooked {
    using Request = evloom::libevent::http::Request;
    using Callback = void (*)(evhttp_connection*, void*);

    /// Keeps the memory, so that the program may be called. Ask freed() afterwards.
    using Hold = evloom::Hold<evhttp_connection>;
    void retain() noexcept { ++holds_; }
    void release() noexcept {
        if (--holds_ == 0 && freed_) {
            delete this;
        }
    }

    /// libevent's timeout for reading and writing.
    static constexpr timeval usual_timeout{50, 0};

    evhttp_connection(const evhttp_connection&) = delete;
    evhttp_connection& operator=(const evhttp_connection&) = delete;
    virtual ~evhttp_connection() = default;

    /// evhttp_connection_free().
    void free();
    bool freed() const noexcept { return freed_; }
    /// For the program, which may do anything with it.
    bufferevent* expose_stream();
    void set_base(event_base* new_base);
    /// Null for the usual one.
    void set_timeout(const timeval* timeout);

    /// The program is freeing a request that this connection knows of.
    virtual void forget(Request& request) = 0;
    virtual void cancel(Request& request) = 0;
    virtual evhttp* server() const noexcept { return nullptr; }

    event_base* base;
    evloom::libevent::http::Text peer_name;
    std::uint16_t peer_port;
    /// All zero until a connection has been tried.
    sockaddr_storage peer_address{};
    evloom::libevent::http::SizeLimits limits;
    Callback on_close = nullptr;
    void* on_close_argument = nullptr;

protected:
    struct Peer {
        evloom::libevent::http::Text name;
        std::uint16_t port = 0;
    };

    /// Takes the program's bufferevent over, or else makes one for `fd`. Throws std::bad_alloc.
    evhttp_connection(event_base* on, Peer peer, bufferevent* supplied, int fd);

    bufferevent& stream() const noexcept { return *stream_; }
    evloom::net::Buffer& input() const noexcept { return stream_->input->bytes; }
    evloom::net::Buffer& output() const noexcept { return stream_->output->bytes; }
    /// Whether the program has the bufferevent.
    bool exposed() const noexcept { return exposed_; }
    /// False once the program has set a callback of its own.
    bool owns_callbacks() const noexcept {
        return stream_->readcb == on_read && stream_->writecb == on_written &&
               stream_->errorcb == on_event && stream_->cbarg == this;
    }
    void start_reading();
    void stop_reading();
    /// Lets input gather without taking it, so that stream_event() hears of its end. A read timeout
    /// counts only while the output is empty.
    void watch_input();
    /// After stop_reading(): leaves further input in the kernel.
    void stop_receiving();
    /// Whether so much waits in the input that no more is wanted.
    bool input_piles_up() const noexcept;
    /// Follows each addition to the output.
    void start_writing();
    /// The program's timeout, or else `usual`.
    void apply_timeout(const timeval& usual);
    /// Leaves the bufferevent without one.
    void close_socket();
    void announce_close();

    /// Makes it new, for the bytes that follow.
    template <typename Machine>
    void restart(Machine& machine, evloom::net::http::wire::Tolerance tolerance) noexcept {
        std::destroy_at(&machine);
        std::construct_at(&machine, input(), output(), evloom::net::http::Limits{});
        machine.set_tolerance(tolerance);
    }
    /// One step of a machine, with the bytes of a body going to the request.
    template <typename Machine>
    static evloom::net::http::wire::Step step_of(Machine& machine, evbuffer& from, Request& to);

    // These are called under a Hold.
    virtual void input_arrived() = 0;
    virtual void output_sent() = 0;
    virtual void stream_event(short what) = 0;
    /// The first half of free(): announce_close() if it is connected, and let go of all requests.
    virtual void wind_up() = 0;

    evloom::libevent::http::OutgoingFields fields;

private:
    enum class InputUse : std::uint8_t { none, watched, taken };

    static void on_read(bufferevent*, void* self);
    static void on_written(bufferevent*, void* self);
    static void on_event(bufferevent*, short what, void* self);
    void claim_callbacks();
    void receive();

    bufferevent* stream_;
    timeval timeout_{};
    unsigned holds_ = 0;
    bool freed_ = false;
    InputUse input_use_ = InputUse::none;
    bool exposed_;
};

template <typename Machine>
evloom::net::http::wire::Step evhttp_connection::step_of(Machine& machine, evbuffer& from,
                                                         Request& to) {
    using evloom::net::http::wire::Framing;
    const evbuffer::Transfer transfer{from, *to.input_buffer};
    const auto step = machine.next(to.input_buffer->bytes);
    const bool counted = machine.framing() == Framing::none || machine.framing() == Framing::length;
    to.body_size = static_cast<std::size_t>(machine.received());
    to.ntoread = counted ? static_cast<ev_int64_t>(machine.remaining()) : -1;
    return step;
}
