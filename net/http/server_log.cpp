#include "net/http/server_log.hpp"

namespace evloom::net::http::serving {

void ServerLog::take_first(std::list<LogEntry>& entries) noexcept {
    queue_.splice(queue_.end(), entries, entries.begin());
    reporter_.schedule();
}

void ServerLog::add_failed_connection(const Address& peer, std::error_code cause) noexcept {
    ++counters.failed_connections;
    try {
        if (on_connection_error) {
            LogEntry& entry = queue_.emplace_back();
            entry.is_request = false;
            entry.record.peer = peer;
            entry.record.error = cause;
            reporter_.schedule();
        }
    } catch (const std::bad_alloc&) {
        // Only the counter tells of this connection.
    }
}

void ServerLog::report() {
    while (!queue_.empty()) {
        std::list<LogEntry> taken;
        taken.splice(taken.end(), queue_, queue_.begin());
        const RequestRecord& record = taken.front().record;
        try {
            taken.front().is_request ? on_request_end(record)
                                     : on_connection_error(record.peer, record.error);
        } catch (const std::bad_alloc&) {
            // A lack of memory costs this entry only.
        } catch (...) {
            reporter_.schedule();
            throw;
        }
    }
}

void ServerLog::report_last() noexcept {
    reporter_.stop();
    while (!queue_.empty()) {
        try {
            report();
        } catch (...) {
            // It cannot leave a destructor.
        }
    }
}

} // namespace evloom::net::http::serving
