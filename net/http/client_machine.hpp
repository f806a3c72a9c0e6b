#pragma once

#include "net/http/reader.hpp"
#include "net/http/writer.hpp"

namespace evloom::net::http::wire {

/// Host is one of the owner's fields. A length of 0 is announced only for POST, PUT and PATCH.
struct RequestHead : OutgoingHead {
    /// A token, or it is Error::bad_start_line.
    std::string_view method = "GET";
    /// Written as it is, so the owner encodes spaces. If it is empty or holds CR, LF or NUL, that
    /// is Error::bad_target.
    std::string_view target = "/";
};

/// The client's side of one connection, with one request at a time. It does no I/O and knows no
/// time.
///
/// The machine never calls its owner, so the owner may destroy it between any two calls. (The
/// observers of the buffers do run within its calls, and must leave it alone.) After new input and
/// end_input(), call next() until it gives `wait`, `hold`, `close` or `upgrade`:
///
///     hold (until a request begins), interim..., head, body..., end, hold, ...
///
/// `close` follows `error`. It follows `end` if the connection cannot be used again, and replaces
/// `hold` once the server has closed or sent something unasked. `upgrade` follows the `end` of 101,
/// or of 2xx to CONNECT.
///
/// The reply may come before the request has ended. If it also ends first, further writes are
/// dropped and `close` follows. For "Expect: 100-continue", add that field, and hold the body back
/// until `interim` with status 100, or until a timeout.
///
/// end_input() completes a reply that lasts until the close. Any other gives Error::truncated, or
/// Error::no_reply if none of it had come.
class EVLOOM_API ClientMachine : public Reader, public Writer {
public:
    /// The buffers must outlive the machine.
    ClientMachine(Buffer& input, Buffer& output, const Limits& limits) noexcept
        : Reader{input, limits, HeadParser::Kind::reply}, Writer{output} {}

    /// Bytes of the reply's body are moved to the end of `body`.
    Step next(Buffer& body);

    /// Whether a request may begin: at first, and from `end` on if the connection can be used
    /// again.
    bool ready() const noexcept {
        return phase_ == Phase::idle && input().empty() && !input_ended();
    }
    /// Whether any of a reply to the present request has been read, interim ones included.
    bool answered() const noexcept { return interims_ > 0 || has_read_any(); }

    /// A request of unknown length is chunked; Error::length_required in HTTP/1.0.
    Error begin_request(const RequestHead& head);
    /// Trailers are dropped unless the request is chunked. After Error::length_mismatch, `close`
    /// follows.
    Error end_request(std::span<const Field> trailers = {});

private:
    enum class Phase : std::uint8_t { idle, reading, upgrading, closed, upgraded };

    Step take_head();
    Step fail(Error error) noexcept;

    unsigned interims_ = 0;
    Phase phase_ = Phase::idle;
    bool is_head_ = false;
    bool is_connect_ = false;
    bool keep_alive_ = true;
};

} // namespace evloom::net::http::wire
