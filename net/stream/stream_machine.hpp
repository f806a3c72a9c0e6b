#pragma once

#include <evloom/deferred.hpp>
#include <evloom/hold.hpp>
#include <evloom/net/stream.hpp>
#include <evloom/timer.hpp>

#include <algorithm>
#include <list>

namespace evloom::net {

/// The state machine behind a Stream.
///
/// Input goes straight to on_data, and advance() does everything else. Calls and events only change
/// the state and schedule advance(). It runs after the iteration's other callbacks, which gathers
/// their writes. It can be run again at any time, so the stream carries on after an exception.
///
/// stream.cpp has the program's calls, and stream_machine.cpp moves the data. stream_waits.cpp has
/// the interest and the timeouts, and stream_descriptors.cpp the passing of descriptors.
class __attribute__((visibility("hidden"))) Stream::Machine final : Transport::Client,
                                                                    Buffer::Observer {
public:
    Machine(Loop& loop, std::unique_ptr<Transport> transport, const StreamOptions& options);

    /// The references are the handle, or the loop in its place, and the calls in progress.
    void retain() noexcept { ++references_; }
    void release() noexcept {
        if (--references_ == 0) {
            delete this;
        }
    }

private:
    friend class Connection;
    friend Stream;

    struct Handlers {
        Handler<> connect;
        Handler<Buffer&> data;
        Handler<> drain;
        Handler<> end;
        Handler<Error> timeout;
        Handler<std::error_code> close;
    };

    /// | from       | when                                      | to       |
    /// |------------|-------------------------------------------|----------|
    /// | connecting | the transport is established              | open     |
    /// | open       | the peer ends its data                    | ended    |
    /// | open       | the same, after close()                   | stopped  |
    /// | open       | closing need not wait for the peer longer | stopped  |
    /// | open       | sending fails                             | draining |
    /// | draining   | what the peer had sent has been read      | stopped  |
    enum class Input : std::uint8_t { connecting, open, draining, ended, stopped };

    /// | from         | when                          | to        |
    /// |--------------|-------------------------------|-----------|
    /// | open         | shutdown()                    | ending    |
    /// | ending       | the end of the data has left  | ended     |
    /// | open, ending | the output is refused         | ended     |
    /// | open, ending | close()                       | closing   |
    /// | ended        | close()                       | lingering |
    /// | closing      | the end of the data has left  | lingering |
    ///
    /// In any state of either direction, a failure sets `error_`, and the stream is closed once
    /// `transport_` is null.
    enum class Output : std::uint8_t { open, ending, ended, closing, lingering };

    /// | from      | when                              | to                         |
    /// |-----------|-----------------------------------|----------------------------|
    /// | none      | the output exceeds `write_high`   | congested                  |
    /// | congested | on_data adds to the output        | throttled: reading pauses  |
    /// | any       | the output is down to `write_low` | none                       |
    enum class Congestion : std::uint8_t { none, congested, throttled };

    /// The loop takes over when the handle is destroyed before the stream is closed.
    enum class Owner : std::uint8_t { handle, loop };

    /// The handlers that are owed a call.
    struct OwedCalls {
        bool connect = false;
        bool data = false;
        bool drain = false;
        bool end = false;
    };

    /// The descriptors on their way in and out. Only a stream that passes any has this.
    struct Passing {
        /// More unsent descriptors than this congest the stream.
        static constexpr std::size_t unsent_high = 64;

        /// The descriptors of one write, and where its bytes are.
        struct Parcel {
            std::uint64_t start;
            std::size_t length;
            std::vector<Descriptor> descriptors;
        };

        void note_removed(std::size_t count) noexcept;

        std::list<Descriptor> received;
        std::list<Parcel> parcels;
        /// How many descriptors the parcels hold.
        std::size_t unsent = 0;
        /// How many bytes have left the output. Parcel::start counts from the same point.
        std::uint64_t removed = 0;
    };

    static constexpr Duration linger_silence = std::chrono::seconds{2};

    ~Machine() = default;

    /// For the handle's destructor. The machine deletes itself once it is closed.
    void drop_handle() noexcept;
    /// The rest of Stream::write(), once the bytes are in the output.
    bool after_write();
    void flush();
    /// Has on_data called for the input that is there. This is no use of an inherited stream.
    void data_handler_changed() noexcept;
    void pause_reading(bool paused) noexcept;
    void close() noexcept;
    void abort() noexcept;
    /// Has advance() run in this iteration.
    void schedule() noexcept;

    void transport_ready(Events ready) override;
    void buffer_changed(Buffer& buffer, std::size_t added, std::size_t removed) noexcept override;
    void input_changed() noexcept;
    void output_changed() noexcept;
    void on_deferred();
    void end_with_loop() noexcept;
    void on_read_timer();
    void on_write_timer();
    void time_out(Error which);

    void advance();
    void establish();
    void receive();
    Outcome read_input() {
        return traits_.passes_descriptors ? read_among_descriptors()
                                          : transport_->read(input_, input_room());
    }
    void discard_input();
    void note_read_status(const Outcome& outcome) noexcept;
    void deliver_input();
    void deliver_end();
    bool send();
    void deliver_drain();
    void send_end();
    void fail_sending(std::error_code error) noexcept;
    void read_after_failure();
    void stop_lingering() noexcept;
    bool complete() const noexcept;
    void note_in_flight() noexcept;
    void update_waits();
    void fail(std::error_code error) noexcept;
    void finish();
    void report_cut() noexcept;
    std::unique_ptr<Transport> detach() noexcept;

    Passing& passing();
    Outcome read_among_descriptors();
    Outcome write_among_descriptors(std::size_t limit);
    void fail_if_descriptors_pile_up() noexcept;
    std::size_t descriptors_waiting() const noexcept {
        return passing_ ? passing_->received.size() : 0;
    }

    /// The timeout that the write timer stands for at present.
    Delay write_timer_length(const StreamOptions& options) const noexcept;
    std::size_t input_room() const noexcept;
    /// The stream was made before a fork, and this process has not used it since.
    bool inherited_and_unused() const noexcept;
    /// Closes this process's copy of a stream whose handle was destroyed before a fork, since the
    /// child has no other way to leave it to the parent. Returns whether it did. Needs a Hold.
    bool leave_to_parent() noexcept;
    /// The stream would read if its input had room.
    bool wants_input() const noexcept;
    bool reading() const noexcept { return wants_input() && (closing() || input_room() > 0); }
    /// on_data has left the input full, and no back-pressure explains that.
    bool input_stuck() const noexcept {
        return wants_input() && input_room() == 0 && handlers_.data && !congested();
    }
    bool sending() const noexcept {
        return transport_ && established() && !end_sent() && !error_ && !writing_paused_;
    }
    /// What the program is told as the stream's error.
    std::error_code failure() const noexcept {
        return output_refused_ && !error_ ? std::make_error_code(std::errc::broken_pipe) : error_;
    }
    bool writable() const noexcept {
        return transport_ && output_state_ == Output::open && !error_;
    }
    bool congested() const noexcept { return congestion_ != Congestion::none; }
    bool input_ended() const noexcept { return input_state_ == Input::ended; }
    bool established() const noexcept { return input_state_ != Input::connecting; }
    bool closing() const noexcept { return output_state_ == Output::closing || lingering(); }
    bool end_sent() const noexcept { return output_state_ == Output::ended || lingering(); }
    bool lingering() const noexcept { return output_state_ == Output::lingering; }

    Handlers handlers_;
    /// The size of the writes that tasks are awaiting, which is exempt from `output_limit`.
    std::size_t awaited_output_ = 0;
    std::unique_ptr<Transport> transport_;
    std::unique_ptr<Passing> passing_;
    std::error_code error_;
    /// The output's size in memory, when it last changed.
    std::size_t output_in_memory_ = 0;
    unsigned references_ = 1;
    unsigned used_at_fork_count_ = 0;
    /// Counts the additions to the output, to tell whether a handler has written.
    unsigned additions_ = 0;
    Events wanted_ = Events::none;
    bool reading_paused_ = false;
    bool writing_paused_ = false;

    Input input_state_ = Input::connecting;
    Output output_state_ = Output::open;
    Congestion congestion_ = Congestion::none;
    Owner owner_ = Owner::handle;
    OwedCalls owed_;
    Transport::Traits traits_;
    /// The next step of connecting or sending waits for Events::write.
    bool blocked_ = false;
    /// The transport's last write was blocked, so it may hold bytes of its own.
    bool transport_has_bytes_ = false;
    /// A large write has been sent at once since the last advance().
    bool sent_early_ = false;
    bool has_sent_ = false;
    /// The peer has closed its end of the output, but the stream goes on reading.
    bool output_refused_ = false;

    /// Runs advance(), and tells of the loop's end.
    Deferred deferred_;
    Buffer input_;
    Buffer output_;
    StreamOptions options_;
    /// For the read timeout, and for the peer's silence while lingering.
    Timer read_timer_;
    /// For the connect, write and close timeouts.
    Timer write_timer_;
    /// While lingering: what was in flight when the close timeout last started.
    std::size_t in_flight_ = 0;
};

inline std::size_t Stream::Machine::input_room() const noexcept {
    const std::size_t limit = std::max({options_.read_high, options_.read_low, std::size_t{1}});
    const bool held_up = descriptors_waiting() > Transport::max_descriptors;
    return held_up ? 0 : limit - std::min(limit, input_.size());
}

inline bool Stream::Machine::wants_input() const noexcept {
    if (!transport_ || input_state_ != Input::open || owed_.connect || error_) {
        return false;
    }
    if (traits_.reads_on_demand && (closing() || !handlers_.data)) {
        return false;
    }
    return closing() || (!reading_paused_ && congestion_ != Congestion::throttled);
}

} // namespace evloom::net
