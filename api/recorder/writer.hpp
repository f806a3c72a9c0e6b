#pragma once

#include "api/recorder/trace.hpp"

#include <future>
#include <thread>

namespace evloom::recorder {

class Session;

/// What is found out once, and inherited by forked children.
struct Settings {
    /// Reads the variables and opens their files.
    Settings();

    std::optional<Output> report;
    std::optional<Output> trace;
    /// The path of the executable.
    std::string program;
    bool allows_thread = true;
};

/// Writes a session's files on time, even while every loop sleeps or is stuck. It does that on a
/// thread which takes no signals. If there can be no such thread, the loops' threads do it.
class Writer {
public:
    Writer(Session& session, const Settings& settings);

    /// Whether the span is to be kept for the trace.
    bool traces(const Span& span) noexcept { return trace_ && trace_->admits(span); }

    /// The writer thread ends with the last thread that was added. Otherwise it would keep alive a
    /// process whose threads all end with pthread_exit().
    void add_thread() noexcept { ++threads_; }
    void remove_thread() noexcept;

    /// Starts the thread unless it runs. Returns false if there can be none.
    bool start() noexcept;
    /// For a loop that is about to wait. If there can be no writer thread, this writes when that is
    /// due, and shortens the timeout to the next time.
    Nanos keep_files_current(Nanos timeout) noexcept;
    /// Writes for the last time.
    void finish() noexcept { stop(true); }

private:
    enum class State { stopped, running, unavailable };

    bool start_thread() noexcept;
    void stop(bool at_exit) noexcept;
    void write(bool at_exit) noexcept;
    void write_report(std::span<const Profile> loops, bool at_exit);

    Session& session_;
    const std::string& program_;
    pid_t process_;
    std::atomic<unsigned> threads_{0};
    std::atomic<Nanos> next_write_;

    std::mutex thread_mutex_;
    std::atomic<State> state_;
    std::thread thread_;
    /// Tells the thread whether the process exits.
    std::promise<bool> stop_;
    std::future<void> stopped_;

    std::mutex files_mutex_;
    std::optional<Output> report_;
    std::optional<Trace> trace_;
    unsigned reports_ = 0;
    bool finished_ = false;
};

} // namespace evloom::recorder
