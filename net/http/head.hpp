#pragma once

// Namespace wire is HTTP/1.1 without I/O, for the native server and client and for evhttp. It is
// exported for evloom's own libraries only.

#include <evloom/net/http_message.hpp>

#include <string>
#include <utility>

namespace evloom::net::http::wire {

inline constexpr std::uint64_t unknown_length = Limits::unlimited;

/// The most memory that a connection keeps for a head, to use it again for the next message.
inline constexpr std::size_t kept_memory = 8 * 1024;

/// What a parser does with text that RFC 9110 forbids. The fields that frame a body stay strict,
/// except with `loose`.
enum class Tolerance : std::uint8_t {
    strict,
    /// Keeps control characters other than CR, LF and NUL in a target or a value, any Connection or
    /// Proxy-Connection, names that are not tokens, and HTTP/0.x, as libevent's server does.
    keep,
    /// Takes the replies that libevent's client takes. See loose_reply.hpp.
    loose,
    /// Takes the replies that curl takes, and repairs or drops their faulty fields.
    repair,
};

/// How the end of a body is found.
enum class Framing : std::uint8_t { none, length, chunked, until_close };

enum class Expectation : std::uint8_t { none, proceed, unknown };

/// The head of a message that was received. Its views are of the text that `headers` owns.
struct Head {
    /// A request's method: a token, in the case in which it was sent.
    std::string_view method;
    /// A request's target as it was sent. It may hold spaces, but control characters only with
    /// Tolerance::keep.
    std::string_view target;
    /// Only a reply has a status and a reason.
    int status = 0;
    std::string reason;
    /// 10 for HTTP/1.0, 11 for HTTP/1.1, and so on up to 19.
    int version = 11;
    /// Values have no blanks around them, and folded lines are joined with one space.
    Headers headers;

    /// `none` also for a Content-Length of 0.
    Framing framing = Framing::none;
    /// The Content-Length, also where no body follows; or `unknown_length`.
    std::uint64_t length = unknown_length;
    /// Whether this message lets another follow it on the connection.
    bool keep_alive = true;
    /// What a request expects; always `none` in HTTP/1.0. `proceed` stands for 100-continue.
    Expectation expectation = Expectation::none;
    /// There is exactly one Host field, and it is well formed.
    bool has_host = false;

    /// Empties the head if it holds more than `kept_memory`.
    void release_if_large() noexcept {
        if (headers.memory() > kept_memory) {
            // Assigning alone would leave the reason its memory.
            const Head released = std::exchange(*this, {});
        }
    }
};

/// The message of an error, without an allocation.
std::string_view describe(Error error) noexcept;

/// Whether a reply with this status has no body, whatever its fields say.
inline bool is_bodiless(int status) noexcept {
    return status / 100 == 1 || status == 204 || status == 304;
}

/// What a machine's next() has found.
enum class Step : std::uint8_t {
    /// Nothing, until more input arrives or end_input() is called.
    wait,
    /// Nothing, until the owner has ended its reply or begun a request.
    hold,
    /// Clients only: head() is that of a 1xx reply other than 101. The final one is still to come.
    interim,
    /// head() is that of a new message.
    head,
    /// Bytes were appended to the buffer that next() was given; never of more than one chunk.
    body,
    /// The message is complete, with its trailers().
    end,
    /// The peer's message is unusable, and error() says why. This step is reported once.
    error,
    /// No message can follow. Send what is in the output and close. Every later step is `close`.
    close,
    /// After 101, or 2xx to CONNECT: the connection is the owner's, and the input holds only bytes
    /// of the new protocol. Every later step is `upgrade`.
    upgrade,
};

} // namespace evloom::net::http::wire
