#pragma once

#include "net/http/exchange_state.hpp"
#include "net/http/upgraded.hpp"
#include "net/websocket/reader.hpp"

#include <evloom/deferred.hpp>
#include <evloom/event.hpp>
#include <evloom/timer.hpp>

namespace evloom::net::websocket {

using http::serving::cancellation;
using http::serving::out_of_memory;

/// The state of a Socket, whose members work on it too: it joins a Stream, a Reader and the clock.
///
/// Only pump() calls handlers and resumes receiving tasks. Every other function changes the state
/// and schedules pump(), which can run at any time. That is how a socket carries on after an
/// exception.
class SocketState final : public http::serving::Upgraded {
public:
    /// Takes over the transport and both buffers of `upgraded`.
    SocketState(Stream& upgraded, Role role, const Options& options, std::string chosen);

    /// The references are the handles, the connection until it is closed, and calls in progress.
    void retain() noexcept { ++references_; }
    void release() noexcept {
        if (--references_ == 0) {
            delete this;
        }
    }

private:
    friend Socket;

    struct Handlers {
        Handler<const Message&> message;
        Handler<std::string_view> pong;
        Handler<> drain;
        Handler<const Closure&> close;
    };

    /// | from          | when                                                     | to      |
    /// |---------------|----------------------------------------------------------|---------|
    /// | open          | a Close frame is queued                                  | closing |
    /// | open, closing | reading is over: a Close frame, a fault, or the data ends | ending  |
    /// | ending        | the stream is closed                                     | closed  |
    enum class Phase : std::uint8_t { open, closing, ending, closed };
    /// Which further messages are kept. After close(), the peer's Close frame must be reached even
    /// if nobody takes the messages before it. Once one is dropped, so are all later ones.
    enum class Intake : std::uint8_t { all, while_room, none };

    ~SocketState() = default;

    void server_stops() noexcept override { send_close(1001, {}); }
    void server_cuts() noexcept override { cut(cancellation()); }
    void server_ends() noexcept override;

    bool open() const noexcept { return phase_ == Phase::open && stream_.writable(); }
    bool closed() const noexcept { return phase_ == Phase::closed; }
    /// Why output has been or may have been lost, if that is known.
    std::error_code failure() const noexcept {
        return closure_.error ? closure_.error : stream_.error();
    }

    template <typename H>
    void set_handler(H Handlers::*slot, H& handler) noexcept {
        if (!silenced_) {
            schedule();
            std::swap(handlers_.*slot, handler);
        }
    }
    template <typename Step>
    void cut_if_throws(Step step) noexcept;
    void schedule() noexcept;
    void pump();
    bool step();
    bool deliver();
    bool read();
    bool read_into(Message& found);
    void keep_message(Message& found);
    void fetch_message();
    bool input_is_over() const noexcept;
    bool has_room() const noexcept;
    bool may_drop() const noexcept { return intake_ != Intake::all && !receiving_; }
    bool has_messages() const noexcept { return has_next_ || !backlog_.empty(); }
    bool deliverable() const noexcept { return has_next_ && !paused_ && !(throttled_ && open()); }
    void drop_messages() noexcept;

    static Frame frame_of(const Message& message) {
        const Buffer* const owner = message.long_ ? &*message.long_ : nullptr;
        return {opcode_for(message.type_), message.data(), true, owner};
    }
    /// Returns whether more is welcome.
    bool write(const Frame& frame);
    void queue(const Frame& frame);
    void answer_ping();
    void on_drain();

    void close(int code, std::string_view reason) noexcept;
    void send_close(int code, std::string_view reason) noexcept;
    void end_reading(std::error_code error) noexcept;
    void cut(std::error_code error) noexcept;
    /// The caller of these three must have a Hold.
    void abort() noexcept;
    void finish() noexcept;
    void silence() noexcept;

    void advance_to(Phase phase) noexcept;
    void on_timer();
    void keep_alive();
    bool peer_catches_up() noexcept;

    Stream stream_;
    /// The stream's buffers. Asking for them would be a call into another library.
    Buffer& input_ = stream_.input();
    Buffer& output_ = stream_.output();
    unsigned references_ = 1;
    unsigned handles_ = 0;
    Role role_;
    Phase phase_ = Phase::open;
    Intake intake_ = Intake::all;
    bool pumping_ = false;
    bool has_next_ = false;
    bool paused_ = false;
    /// A message is being delivered, so what is written is an answer.
    bool answering_ = false;
    /// An answer was added to a congested output. Messages wait until that has drained.
    bool throttled_ = false;
    /// A task has called receive(), and none has waited for the close since.
    bool receiving_ = false;
    bool drain_due_ = false;
    /// The handlers are gone for good.
    bool silenced_ = false;
    /// Output was outstanding when peer_catches_up() last looked.
    bool peer_behind_ = false;
    /// How often the timer has fired without a sign of the peer.
    std::uint8_t silent_ticks_ = 0;
    /// The type of a message of which a part has been written, and the state of its text.
    std::optional<Type> unfinished_;
    Utf8Checker unfinished_text_;

    Handlers handlers_;
    coro::WaitQueue receivers_;
    Reader reader_;
    /// The next message to be delivered. Those behind it lie in `backlog_` as unmasked frames, so
    /// that tiny ones take little memory.
    Message next_;
    Buffer backlog_;

    /// The bytes of all frames that were queued, and how many of them the peer had taken when
    /// peer_catches_up() last looked.
    std::int64_t queued_ = 0;
    std::int64_t taken_ = 0;
    /// The bytes of the present congestion that do not count towards the output limit.
    std::size_t exempt_output_ = 0;
    /// The tasks that wait for the next drain, and the bytes that they have written.
    coro::WaitQueue senders_;
    std::size_t awaited_output_ = 0;
    /// The payload of the latest ping, until it is answered.
    std::optional<std::string> pong_due_;

    std::string subprotocol_;
    std::size_t output_limit_;
    Duration ping_interval_;
    Duration pong_timeout_;
    Duration close_timeout_;
    /// For the keep-alive, and then for the closing handshake.
    Timer timer_;
    /// Runs pump(), and tells of the loop's end.
    Deferred next_pump_;
    Closure closure_;
    /// Set once the phase is `closed`.
    Event gone_;
};

} // namespace evloom::net::websocket
