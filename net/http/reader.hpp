#pragma once

#include "net/http/head_parser.hpp"

namespace evloom::net::http::wire {

/// Takes messages out of a buffer: the receiving half of both machines.
///
/// It leaves at most 4 KiB of an unfinished message in the input, so a limit on that buffer never
/// stalls it.
class EVLOOM_API Reader {
public:
    /// Call it before the first byte is read.
    void set_tolerance(Tolerance tolerance) noexcept {
        tolerance_ = tolerance;
        await_head();
    }
    /// The peer has ended its data in good order, so the input holds all that will ever arrive.
    void end_input() noexcept { input_ended_ = true; }
    bool input_ended() const noexcept { return input_ended_; }

    /// Valid from Step::head until the first byte of the next message is read. The owner may change
    /// it, or move or swap it away.
    Head& head() noexcept { return head_; }
    /// The trailers are valid likewise, from Step::end on.
    Headers& trailers() noexcept { return trailers_.headers; }
    Error error() const noexcept { return error_; }
    /// The limits may be changed at any time. A Content-Length is checked by the call that follows
    /// Step::head, so each message can have its own limit.
    Limits& limits() noexcept { return limits_; }

    // How far the present message has been read.

    bool has_read_any() const noexcept { return state_ != State::head || parser_.begun(); }
    bool has_read_all() const noexcept { return state_ == State::complete; }
    /// How much of the head has been read. Both are valid only until the body is read.
    std::uint64_t head_size() const noexcept { return parser_.taken(); }
    std::string_view first_line() const noexcept { return parser_.first_line(head_); }
    /// How much of the body has been read.
    std::uint64_t received() const noexcept { return received_; }
    /// What is still to come of a body of known length, or of the current chunk.
    std::uint64_t remaining() const noexcept { return remaining_; }
    Framing framing() const noexcept { return framing_; }

protected:
    Reader(Buffer& input, const Limits& limits, HeadParser::Kind kind) noexcept
        : input_{input}, limits_{limits}, parser_{kind, Tolerance::strict}, kind_{kind} {}

    /// Begins the next message.
    void await_head() noexcept;
    /// While a head is awaited: gives back the memory of the last message's head and trailers, if
    /// they were large.
    void release_large_heads() noexcept;
    /// Just after Step::head: no body follows, whatever the fields say.
    void skip_body() noexcept;
    /// Gives `head`, any number of `body`, and `end`; `wait` in between; or `error`, after which it
    /// must not be called again.
    Step read(Buffer& body);
    /// Sets error(), and returns Step::error.
    Step refuse(Error error) noexcept;
    Buffer& input() const noexcept { return input_; }

private:
    enum class State : std::uint8_t { head, data, chunk_size, chunk_end, trailers, complete };

    Step read_head();
    Step read_data(Buffer& body);
    Step read_chunk_lines(Buffer& body);
    Error take_chunk_line(std::string_view line);
    Error take_chunk_size(std::string_view line);
    Step read_trailers();
    Step need_input() noexcept;
    bool is_loose() const noexcept { return tolerance_ == Tolerance::loose; }

    Buffer& input_;
    Limits limits_;
    HeadParser parser_;
    std::uint64_t received_ = 0;
    std::uint64_t remaining_ = 0;
    std::uint64_t extensions_ = 0;
    Error error_ = Error::none;
    HeadParser::Kind kind_;
    Tolerance tolerance_ = Tolerance::strict;
    State state_ = State::head;
    Framing framing_ = Framing::none;
    bool input_ended_ = false;
    /// The lines of chunks may end in a bare LF.
    bool lax_ = false;
    Head head_;
    Head trailers_;
};

} // namespace evloom::net::http::wire
