#pragma once

#include "net/http/connection_log.hpp"

#include <evloom/deferred.hpp>

namespace evloom::net::http::serving {

/// A server's counters and hooks, and the entries that wait for a hook. An entry leaves the queue
/// before its call, so it is reported once whatever the hook does.
class ServerLog {
public:
    /// The loop calls `report` when entries wait. That function must call report().
    template <typename Report>
    ServerLog(Loop& loop, Report report) : reporter_{loop, std::move(report)} {}

    void take_first(std::list<LogEntry>& entries) noexcept;
    void add_failed_connection(const Address& peer, std::error_code cause) noexcept;
    /// Calls the hooks. After an exception, the loop goes on with the other entries.
    void report();
    /// The same for the server's destructor, which ignores exceptions.
    void report_last() noexcept;
    bool empty() const noexcept { return queue_.empty(); }
    /// For a forked child, whose entries are the parent's to report.
    void clear() noexcept { queue_.clear(); }

    Handler<const RequestRecord&> on_request_end;
    Handler<const Address&, std::error_code> on_connection_error;
    ServerCounters counters;

private:
    std::list<LogEntry> queue_;
    Deferred reporter_;
};

} // namespace evloom::net::http::serving
