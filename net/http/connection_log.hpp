#pragma once

#include "net/http/guard_layer.hpp"
#include "net/http/server_machine.hpp"

#include <evloom/net/http_log.hpp>
#include <evloom/timer.hpp>

#include <list>

namespace evloom::net::http::serving {

class ExchangeState;
class Session;
struct Route;

/// A request, or a connection that failed before one, on its way to the server's hooks.
struct LogEntry {
    RequestRecord record;
    bool is_request = true;
    /// The duration is known.
    bool timed = false;
    TimePoint began{};
    std::uint64_t head_size = 0;
    /// Positions in the connection's output. Each lies beyond all others until it is known.
    std::uint64_t reply_start = wire::unknown_length;
    std::uint64_t body_start = wire::unknown_length;
    std::uint64_t reply_end = wire::unknown_length;
};

/// The records of a Session's requests, each kept until its reply's fate is known. A session has a
/// log only once the server has a hook for them.
///
/// A write to a client that has left succeeds, so a reply counts as delivered only when the
/// client's system has acknowledged it. No event tells of that: the log looks after each write, by
/// a timer, and at the connection's end.
class ConnectionLog final : GuardLayer::Observer {
public:
    /// The stream is not closed.
    ConnectionLog(Session& session, const Stream& stream, const wire::ServerMachine& machine);
    ConnectionLog(const ConnectionLog&) = delete;
    ConnectionLog& operator=(const ConnectionLog&) = delete;
    ~ConnectionLog();

    // For the request that is being read or answered.

    /// Begins its record, unless that has been done.
    void begin(const Address& peer);
    /// `route` may be null.
    void describe(const ExchangeState& request, const Route* route);
    /// Keeps the first cause.
    void fail(std::error_code cause) noexcept;
    /// The machine has just written the head, or the whole reply.
    void reply_begun(int status) noexcept;
    void reply_ended() noexcept;

    /// The records take so much memory that no further request should be read.
    bool full() const noexcept;
    /// The stream has closed in good order. Returns true if replies have yet to be acknowledged:
    /// the log then keeps the socket, and calls Session::lose() when it is done.
    bool linger() noexcept;
    /// The client has reset the connection without ending its data first.
    void note_reset() noexcept;
    /// The connection goes to another protocol, which sends what is queued.
    void hand_over() noexcept;
    /// The connection is over. Passes on all records; those that were not delivered with `cause`.
    void finish(std::error_code cause) noexcept;

private:
    void wrote(std::size_t bytes) override;
    void wrote_end(std::size_t bytes) noexcept override { closing_bytes_ += bytes; }
    void layer_destroyed(std::unique_ptr<Transport> lower) noexcept override;

    std::uint64_t queued() const noexcept { return written_ + stream_.output().size(); }
    TimePoint now() const noexcept;
    void stop_clock(LogEntry& entry) const noexcept;
    void count_received(LogEntry& entry) const noexcept;
    void check_delivery() noexcept;
    void pass_on_delivered(std::uint64_t position) noexcept;
    void pass_on_first(std::list<LogEntry>& entries) noexcept;
    void on_timer();

    Session& session_;
    const Stream& stream_;
    const wire::ServerMachine& machine_;
    /// Null once the stream has destroyed it.
    GuardLayer* guard_;
    /// The transport below the guard, which is `kept_` once the guard is gone.
    Transport* transport_;
    std::unique_ptr<Transport> kept_;
    /// An entry passes through these three. The first holds at most one, whose reply has not ended.
    std::list<LogEntry> current_;
    std::list<LogEntry> unwritten_;
    std::list<LogEntry> unacknowledged_;
    /// What the entries of the last two take.
    std::size_t memory_ = 0;
    /// Positions in the output, which count from what was unsent when the log was made.
    std::uint64_t written_ = 0;
    std::uint64_t acknowledged_ = 0;
    /// What is in flight but need not be acknowledged, such as the end of the data.
    std::size_t closing_bytes_ = 0;
    /// When the client last took anything.
    TimePoint progressed_{};
    Timer timer_;
};

} // namespace evloom::net::http::serving
