#include "net/websocket/socket_state.hpp"

#include "net/http/guard_layer.hpp"

#include <evloom/hold.hpp>

namespace evloom::net::websocket {
namespace {

/// Reading goes on behind this much of messages that nobody takes, to find pings and the close.
constexpr std::size_t read_ahead = 256 * 1024;
/// Up to this size, copying bytes together is cheaper than keeping them in a chain.
constexpr std::size_t small_block = 4096;
/// No event tells that a slow peer has taken a little, so the output is looked at this many times
/// within the close timeout.
constexpr int ticks_of_closing = 4;

// The closing handshake marks the end of the data, so a TLS peer needs no close_notify.
Stream guarded(Stream& plain, const Options& options) {
    using http::GuardLayer;
    Loop& loop = plain.loop();
    Stream stream{
        loop,
        std::make_unique<GuardLayer>(plain.release_transport(), GuardLayer::Truncation::end),
        {.read_high = 128 * 1024,
         .write_high = std::min(StreamOptions{}.write_high, options.output_limit / 2),
         .output_limit = Buffer::npos,
         .write_timeout = options.write_timeout,
         .close_timeout = Duration::zero()}};
    stream.input().splice(plain.input());
    stream.output().splice(plain.output());
    return stream;
}

void restart(Timer& timer, Duration timeout) {
    timeout > Duration::zero() ? timer.postpone(timeout) : timer.stop();
}

} // namespace

SocketState::SocketState(Stream& upgraded, Role role, const Options& options, std::string chosen)
    : stream_{guarded(upgraded, options)}, role_{role}, reader_{role, options.message_limit},
      subprotocol_{std::move(chosen)}, output_limit_{options.output_limit},
      ping_interval_{options.ping_interval.value()}, pong_timeout_{options.pong_timeout.value()},
      close_timeout_{options.close_timeout.value()}, timer_{stream_.loop(), [this] { on_timer(); }},
      next_pump_{stream_.loop(), [this] { pump(); },
                 [this] {
                     const Hold hold{*this};
                     stream_.flush();
                     abort();
                     finish(); // NOLINT(clang-analyzer-cplusplus.NewDelete): there is a Hold
                 }} {
    stream_.on_data([this](Buffer&) {
        if (phase_ == Phase::open) {
            silent_ticks_ = 0;
            restart(timer_, ping_interval_);
        }
        pump();
    });
    stream_.on_drain([this] { on_drain(); });
    stream_.on_end([this] { pump(); });
    stream_.on_close([this](std::error_code) { pump(); });
    timer_.run_last();
    restart(timer_, ping_interval_);
}

// Queueing a frame and starting a timer take memory.
template <typename Step>
void SocketState::cut_if_throws(Step step) noexcept {
    try {
        step();
    } catch (const std::exception&) {
        cut(out_of_memory());
    }
}

void SocketState::schedule() noexcept {
    if (!pumping_) {
        next_pump_.schedule();
    }
}

[[gnu::flatten]] void SocketState::pump() {
    // A handler may run the loop. The outer pump() then handles whatever arrives meanwhile.
    if (pumping_) {
        return;
    }
    const Hold hold{*this};
    pumping_ = true;
    try {
        while (step()) {
        }
    } catch (...) {
        pumping_ = answering_ = false;
        schedule();
        throw;
    }
    pumping_ = false;
}

// Does one thing, and returns whether there may be more. Any handler may have changed anything.
bool SocketState::step() {
    if (!has_next_ && !backlog_.empty()) {
        fetch_message();
    }
    if ((deliverable() && deliver()) || (phase_ < Phase::ending && read())) {
        return true;
    }
    if (std::exchange(drain_due_, false) && open()) {
        handlers_.drain();
        return true;
    }
    if (phase_ < Phase::ending) {
        return false;
    }
    input_.clear();
    if (stream_.state() == Stream::State::closed) {
        finish();
    } else if (role_ == Role::server || closure_.error || stream_.input_ended()) {
        // After a clean handshake, a client leaves the first step and TIME_WAIT to the server.
        stream_.close();
    }
    if (!has_messages()) {
        receivers_.resume_all_later();
    }
    if (closed() && !(has_messages() && handlers_.message) && !std::exchange(silenced_, true)) {
        const Handlers last = std::exchange(handlers_, {});
        last.close(closure_);
        return true;
    }
    return false;
}

// Receiving

// A task takes the message only in await_resume(), so one that is cancelled leaves it here.
bool SocketState::deliver() {
    coro::Waiter* const receiver = receivers_.first();
    if (receiver == nullptr && !handlers_.message) {
        return false;
    }
    answering_ = true;
    const bool was_congested = stream_.congested();
    const std::int64_t formerly_queued = queued_;
    if (receiver != nullptr) {
        receiver->leave().resume();
    } else {
        has_next_ = false;
        handlers_.message(next_);
        next_.long_.reset();
    }
    answering_ = false;
    // Congestion alone is no reason to stop: two peers that each sent much before reading would
    // wait for each other forever.
    throttled_ = was_congested && queued_ != formerly_queued && stream_.congested();
    return true;
}

// Returns whether anything came of it. The input that is left at the end is read at any rate.
bool SocketState::read() {
    if (!has_messages()) {
        return read_into(next_);
    }
    Message later;
    return (has_room() || may_drop() || input_is_over()) && read_into(later);
}

bool SocketState::read_into(Message& found) {
    std::optional<Opcode> opcode;
    try {
        opcode = reader_.next(input_, found);
        if (!opcode) {
            if (input_is_over()) {
                end_reading(stream_.error() ? stream_.error() : Error::no_close_frame);
            }
            return phase_ == Phase::ending;
        }
        if (*opcode < Opcode::close) {
            keep_message(found);
        } else if (opcode == Opcode::ping) {
            pong_due_ = found.data();
            if (!stream_.congested()) {
                answer_ping();
            }
        } else if (opcode == Opcode::close) {
            closure_ = read_closure(found.data());
            send_close(closure_.code, closure_.reason);
            end_reading({});
        }
    } catch (const Fault& fault) {
        send_close(fault.close_code, fault.what());
        end_reading(fault.code());
    } catch (const std::bad_alloc&) {
        cut(out_of_memory());
    }
    if (opcode == Opcode::pong) {
        handlers_.pong(found.data());
    }
    return true;
}

bool SocketState::input_is_over() const noexcept {
    return stream_.input_ended() || stream_.state() == Stream::State::closed;
}

bool SocketState::has_room() const noexcept {
    return (has_next_ ? next_.data().size() : 0) + backlog_.size() < read_ahead;
}

// `found` is `next_`, unless another message waits there.
void SocketState::keep_message(Message& found) {
    if (intake_ == Intake::none || (may_drop() && !has_room())) {
        intake_ = Intake::none;
        found = {};
    } else if (!has_messages()) {
        has_next_ = true;
    } else {
        write_frame(backlog_, frame_of(found), Role::server);
    }
}

[[gnu::noinline]] void SocketState::fetch_message() {
    try {
        has_next_ = Reader{Role::client, Buffer::npos}.next(backlog_, next_).has_value();
    } catch (const std::bad_alloc&) {
        drop_messages();
        closure_.error = out_of_memory();
        cut(closure_.error);
    }
}

void SocketState::drop_messages() noexcept {
    intake_ = Intake::none;
    receiving_ = false;
    // Otherwise on_message may be looking at it.
    if (std::exchange(has_next_, false)) {
        next_ = {};
    }
    backlog_.clear();
    schedule();
}

// Sending

bool SocketState::write(const Frame& frame) {
    if (!open()) {
        return false;
    }
    if (!stream_.congested()) {
        exempt_output_ = frame.payload.size();
        // The answers to a burst then lie in one block, which is quicker to send than a chain.
        if (answering_ && output_.empty() && !input_.empty()) {
            output_.reserve(small_block);
        }
    } else if (answering_) {
        exempt_output_ += frame.payload.size();
    } else if (const std::size_t held = output_.size();
               held - std::min(held, exempt_output_ + awaited_output_) > output_limit_) {
        cut(net::Error::output_overflow);
        return false;
    }
    // A congestion that goes on must not hold a pong back for ever.
    answer_ping();
    queue(frame);
    // The stream's write() sends a large amount at once.
    return frame.payload.size() > small_block ? stream_.write(std::string_view{})
                                              : !stream_.congested();
}

void SocketState::queue(const Frame& frame) {
    const std::size_t before = output_.size();
    write_frame(output_, frame, role_);
    queued_ += static_cast<std::int64_t>(output_.size() - before);
}

// While the output is congested, only the latest ping waits for an answer, as RFC 6455 allows.
void SocketState::answer_ping() {
    if (pong_due_) [[unlikely]] {
        queue({Opcode::pong, *pong_due_});
        pong_due_.reset();
    }
}

void SocketState::on_drain() {
    senders_.resume_all_later();
    cut_if_throws([this] { answer_ping(); });
    if (std::exchange(throttled_, false) || handlers_.drain) {
        drain_due_ = true;
        pump();
    }
}

// Closing

void SocketState::close(int code, std::string_view reason) noexcept {
    send_close(code, reason);
    intake_ = std::max(intake_, Intake::while_room);
    // Otherwise on_close would wait for a resume_reading() that never comes.
    paused_ ? drop_messages() : schedule();
}

[[gnu::noinline]] void SocketState::send_close(int code, std::string_view reason) noexcept {
    if (phase_ != Phase::open) {
        return;
    }
    cut_if_throws([&] {
        std::string payload;
        if (code != no_close_code) {
            payload = {static_cast<char>(code / 256), static_cast<char>(code % 256)};
        }
        answer_ping();
        queue({Opcode::close, payload.append(reason)});
    });
    advance_to(Phase::closing);
}

// The first cause stands.
void SocketState::end_reading(std::error_code error) noexcept {
    if (phase_ < Phase::ending) {
        closure_.error = error;
        advance_to(Phase::ending);
        pong_due_.reset();
        reader_.give_up();
    }
}

[[gnu::noinline]] void SocketState::cut(std::error_code error) noexcept {
    // Once the handshake is complete, a cut does harm only to output that has yet to leave.
    if (phase_ == Phase::ending && !closure_.error && !output_.empty()) {
        closure_.error = error;
    }
    stream_.abort();
    end_reading(error);
    schedule();
}

void SocketState::abort() noexcept {
    if (has_messages() && !closure_.error) {
        closure_.error = cancellation();
    }
    cut(closure_.error ? closure_.error : cancellation());
    drop_messages();
    silence();
}

void SocketState::server_ends() noexcept {
    const Hold hold{*this};
    close(1001, {});
    silence();
}

void SocketState::silence() noexcept {
    silenced_ = true;
    const Handlers dropped = std::exchange(handlers_, {});
}

void SocketState::finish() noexcept {
    if (std::exchange(phase_, Phase::closed) != Phase::closed) {
        timer_.stop();
        leave_server();
        senders_.resume_all_later();
        gone_.set();
        --references_;
    }
}

// Time

// Leaving `open` ends the keep-alive, and starts the close timeout.
[[gnu::noinline]] void SocketState::advance_to(Phase phase) noexcept {
    if (std::exchange(phase_, std::max(phase_, phase)) != Phase::open) {
        return;
    }
    silent_ticks_ = 0;
    timer_.stop();
    if (close_timeout_ > Duration::zero() && stream_.state() != Stream::State::closed) {
        peer_catches_up();
        const Duration tick = std::max(close_timeout_ / ticks_of_closing, Duration{1});
        cut_if_throws([&] { timer_.start(tick, tick); });
    }
}

void SocketState::on_timer() {
    if (phase_ == Phase::open) {
        cut_if_throws([this] { keep_alive(); });
    } else if (peer_catches_up()) {
        silent_ticks_ = 0;
    } else if (++silent_ticks_ == ticks_of_closing) {
        cut(Error::close_timeout);
    }
}

void SocketState::keep_alive() {
    const bool catches_up = peer_catches_up();
    // A peer that is held back cannot be heard. The pings still show it that this side is there,
    // and fail if it has gone.
    const bool can_time_out =
        has_room() && !throttled_ && !pumping_ && pong_timeout_ > Duration::zero();
    if (silent_ticks_ > 0 && can_time_out && !catches_up) {
        cut(Error::pong_timeout);
        return;
    }
    queue({Opcode::ping, {}});
    silent_ticks_ = can_time_out ? 1 : 0;
    restart(timer_, can_time_out ? pong_timeout_ : ping_interval_);
}

// Whether the peer has taken any of the output that was outstanding at the last call. It cannot
// answer a frame before it has worked its way there.
bool SocketState::peer_catches_up() noexcept {
    const Transport* const transport = stream_.transport();
    const auto outstanding = static_cast<std::int64_t>(
        output_.size() + (transport != nullptr ? transport->in_flight().value_or(0) : 0));
    const std::int64_t formerly_taken = std::exchange(taken_, queued_ - outstanding);
    return std::exchange(peer_behind_, outstanding > 0) && taken_ > formerly_taken;
}

} // namespace evloom::net::websocket
