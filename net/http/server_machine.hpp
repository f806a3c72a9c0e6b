#pragma once

#include "net/http/reader.hpp"
#include "net/http/writer.hpp"

namespace evloom::net::http::wire {

struct ReplyHead : OutgoingHead {
    /// 100 to 999. Anything else is Error::bad_start_line, as is CR, LF or NUL in the reason.
    int status = 200;
    /// Empty for the usual phrase.
    std::string_view reason;
    /// The value of Date, unless `fields` have one. Empty for none.
    std::string_view date;
};

/// The server's side of one connection. It does no I/O and knows no time.
///
/// The machine never calls its owner, so the owner may destroy it between any two calls. (The
/// observers of the buffers do run within its calls, and must leave it alone.) After new input,
/// end_input() and the end of a reply, call next() until it gives `wait`, `hold`, `close` or
/// `upgrade`:
///
///     head, body..., end, hold (until the reply has ended), head, ...
///
/// One request is served at a time; those behind it stay in the input, so replies are in order. An
/// owner whose output is congested just stops calling next(). The requests that are in the input at
/// end_input() are still served.
///
/// A reply may begin at any time after `head`. If it ends before the request does, nothing more is
/// reported of that request. Up to 1 MiB of it is discarded, and otherwise the connection closes.
///
/// After `error`, the owner sends a reply of its own making, with status_for(error()) if it likes,
/// and `close` follows. If a reply had begun, it cannot be completed: `close` follows at once.
class EVLOOM_API ServerMachine : public Reader, public Writer {
public:
    /// The buffers must outlive the machine, which does not insist on a Host field: see
    /// Head::has_host.
    ServerMachine(Buffer& input, Buffer& output, const Limits& limits) noexcept
        : Reader{input, limits, HeadParser::Kind::request}, Writer{output} {}

    /// Bytes of the request's body are moved to the end of `body`.
    Step next(Buffer& body);
    /// Refuses the request for a cause of the owner's, such as a timeout. It is as if next() had
    /// given `error`.
    void fail(Error error) noexcept;
    /// Makes the present request the last one. If there is none, `close` follows.
    void stop() noexcept { stopping_ = true; }

    /// Between requests, with no byte of the next one read.
    bool idle() const noexcept { return phase_ == Phase::head && !has_read_any(); }
    /// Between requests, or within a head.
    bool reading_head() const noexcept { return phase_ == Phase::head; }
    /// `head` or `error` has been reported, and no reply has begun.
    bool reply_due() const noexcept { return reply_due_; }
    /// The reply has ended before the request, and next() will close rather than read all the rest.
    bool refusing_rest() const noexcept;
    /// Whether another request may follow this one, as far as is known.
    bool keep_alive() const noexcept { return keep_alive_ && !stopping_; }

    /// Sends "100 Continue" if the client is waiting for it. The machine never does so by itself.
    /// Call it when next() gives `wait`, since by then the announced length has passed the limit. A
    /// reply to a client that is left waiting closes the connection.
    void send_continue();
    /// Sends a reply from 102 to 199, ahead of the final one. An HTTP/1.0 client gets nothing.
    Error send_interim(const ReplyHead& head);
    /// Sends one byte in advance, which fails the connection if the client has left. It can be done
    /// a few times while a reply is due, and a few times before each chunk. An owner that probes
    /// calls spoil_padding() before it cuts a reply.
    void probe();
    bool can_probe() const noexcept;

    /// A whole reply. `head.length` is ignored, and the body is dropped for HEAD, 1xx, 204 and 304.
    /// 101, and 2xx to CONNECT, lead to `upgrade` once the request has been read.
    Error reply(const ReplyHead& head, std::string_view body);
    /// The same, emptying `body` unless the head is refused.
    Error reply(const ReplyHead& head, Buffer& body);

    /// A reply in pieces. One of unknown length is chunked, or in HTTP/1.0 ends the connection.
    Error begin_reply(const ReplyHead& head);
    /// Trailers are dropped unless the reply is chunked. After Error::length_mismatch the reply is
    /// over, and `close` follows.
    Error end_reply(std::span<const Field> trailers = {});

private:
    enum class Phase : std::uint8_t { head, body, read, failed, closed, upgraded };

    Step next_head(Buffer& body);
    Step next_body(Buffer& body);
    Step discard_body();
    Step finish_exchange(Buffer& body);
    Error start_reply(const ReplyHead& head, std::uint64_t length, bool whole,
                      std::string_view body);
    void write_head(const ReplyHead& head, const FieldSummary& summary, const Plan& plan,
                    std::string_view body);
    bool can_read_on(bool whole) const noexcept;
    /// For the phases from `body` to `failed`.
    bool replied() const noexcept { return !reply_due_ && !sending(); }

    std::uint64_t discarded_ = 0;
    Phase phase_ = Phase::head;
    bool reply_due_ = false;
    /// How much of the next status line has been sent.
    std::uint8_t probes_ = 0;
    // Facts about the present request, kept here since the owner may have taken the head.
    bool old_client_ = false;
    bool is_head_ = false;
    bool is_connect_ = false;
    bool continue_due_ = false;
    bool keep_alive_ = true;
    bool upgrading_ = false;
    bool stopping_ = false;
};

} // namespace evloom::net::http::wire
