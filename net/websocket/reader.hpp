#pragma once

#include "net/websocket/frame.hpp"
#include "net/websocket/utf8.hpp"

namespace evloom::net::websocket {

/// The peer has broken the protocol. This exception never leaves the library.
struct Fault : std::system_error {
    Fault(Error error, int code) : std::system_error{error}, close_code{code} {}

    int close_code;
};

/// Turns a peer's bytes into messages and control frames. It does no I/O and knows no time.
///
/// It throws a Fault without waiting for the rest of a message, and takes memory only for bytes
/// that have arrived. After a Close frame or an exception, do not call next() again.
class Reader {
public:
    Reader(Role role, std::size_t message_limit) noexcept
        : message_limit_{message_limit}, masked_{role == Role::server} {}

    /// Takes bytes from `input` until a message or a control frame is complete. Its payload then
    /// replaces `found`, and the result is the opcode that it began with.
    std::optional<Opcode> next(Buffer& input, Message& found);
    /// Frees what has arrived of a message.
    void give_up() noexcept { payload_.clear(); }

private:
    std::size_t read_header(std::string_view bytes);
    void take_piece(Buffer& input, std::string_view bytes);
    void unmask(std::string_view bytes, char* room);
    bool message_ends() const noexcept { return remaining_ == 0 && !fragmented_; }

    /// The message so far.
    Buffer payload_;
    std::size_t message_limit_;
    /// The bytes of the present frame's payload that are still to be taken.
    std::uint64_t remaining_ = 0;
    Mask mask_{};
    Utf8Checker text_;
    Opcode opcode_ = Opcode::continuation;
    Type type_ = Type::text;
    bool masked_;
    /// A message has begun whose last frame has not.
    bool fragmented_ = false;
};

/// What the payload of a Close frame says. Throws a Fault.
Closure read_closure(std::string_view payload);

} // namespace evloom::net::websocket
