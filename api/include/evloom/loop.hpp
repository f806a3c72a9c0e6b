#pragma once

#include <evloom/backend.h>
#include <evloom/capabilities.hpp>
#include <evloom/events.hpp>
#include <evloom/export.hpp>
#include <evloom/inspection.hpp>
#include <evloom/loop_options.hpp>
#include <evloom/time.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

namespace evloom {

namespace core {
class NativeEngine;
struct Access;
} // namespace core

/// An event loop. open_loop() makes one.
///
/// A loop and its watchers belong to one thread at a time, and may move to another between runs.
/// Moving a Loop object keeps its watchers; the moved-from object can only be assigned or
/// destroyed.
class EVLOOM_API Loop {
public:
    /// Runs on the given backend, whose table must outlive the loop. Throws std::system_error.
    explicit Loop(const evloom_backend& backend, const LoopOptions& options = {});
    Loop(Loop&& other) noexcept;
    Loop& operator=(Loop&& other) noexcept;
    /// Drops posted functions, cancels offloaded work and waits for it, calls the Cleanup watchers,
    /// drops other pending events and stops every watcher. It may be called from a callback, and
    /// then ends all runs.
    ~Loop();

    /// Iterates until stop() is called or no watcher keeps the loop alive. Like the other two ways
    /// to run, it returns whether a watcher still does, and may be called from a callback. An
    /// exception from a callback passes through; the events not yet delivered stay pending.
    /// Throws std::system_error if the kernel refuses to wait.
    bool run();
    /// Runs one iteration, which blocks until an event or a signal arrives unless one is pending.
    bool run_once();
    /// Runs one iteration without blocking.
    bool run_nowait();

    /// Ends the innermost run once the pending callbacks are done. Outside a run it does nothing,
    /// and starting a run withdraws it.
    void stop() noexcept;
    /// Like stop(), for all nested runs.
    void stop_all() noexcept;

    /// How many iterations have looked for events.
    std::uint64_t iteration() const noexcept;
    /// How many runs are in progress.
    unsigned depth() const noexcept;

    /// When this iteration's events were collected. Reads no clock.
    TimePoint now() const noexcept { return TimePoint{Duration{*now_}}; }
    /// now() on the wall clock.
    WallTime wall_now() const noexcept;
    /// Reads the clocks for now() and wall_now().
    void update_now() noexcept;

    /// The time from suspend() to resume() does not count for timers, and repeating periodics skip
    /// what fell into it. Leave the loop alone in between.
    void suspend() noexcept;
    void resume() noexcept;

    /// Looks for I/O at most once in this interval, to handle more of it at a time. Timers are not
    /// delayed. The default is zero.
    void set_io_collect_interval(Delay interval) noexcept;
    /// Sleeps at least this long for a timer or periodic, to handle more of them at a time. I/O is
    /// not delayed. The default is zero.
    void set_timer_collect_interval(Delay interval) noexcept;

    /// Makes the watchers of `fd` pending as if the kernel had reported `events`.
    void feed_fd(int fd, Events events) noexcept;
    /// Makes this loop's watchers of a signal pending as if it had arrived.
    void feed_signal(int signal_number) noexcept;
    /// How many watchers wait for their callback. A queue of tasks counts as one.
    std::size_t pending_count() const noexcept;
    /// Calls them now.
    void invoke_pending();

    /// Reports a fork that bypassed pthread_atfork, such as a raw clone(). fork() needs no call.
    void notify_fork() noexcept;

    std::string_view backend_name() const noexcept;
    Capabilities capabilities() const noexcept;
    /// As the loop's options gave them.
    Facilities facilities() const noexcept;
    /// Moves every watcher to another backend, also from a callback. Throws std::system_error, and
    /// changes nothing, if that backend cannot start or lacks a capability in use.
    void switch_backend(const evloom_backend& backend);
    /// The capabilities that pollable_fd() and the active watchers rely on.
    Capabilities capabilities_in_use() const noexcept;

    /// A descriptor for another loop to watch: it is readable whenever run_nowait() has work to do.
    /// The loop owns it. It survives a switch of backend; after a fork the child must ask again.
    /// Throws std::system_error unless the backend is embeddable.
    int pollable_fd();
    /// How long another loop may sleep before it calls run_nowait(), I/O aside. Zero if there is
    /// work now, and nothing if no deadline is set. It may be too short, but never too long.
    std::optional<Duration> time_to_next_deadline() noexcept;

    Counters counters() const noexcept;
    /// Takes time in proportion to the number of watchers, as does keeping_alive().
    WatcherCounts active_watchers() const;
    /// The watchers that keep run() from returning.
    std::vector<WatcherInfo> keeping_alive() const;
    /// The tasks that wait, oldest first. After run() has returned false, only the program itself
    /// can still wake them.
    std::vector<TaskInfo> waiting_tasks() const;
    /// Calls `hook` after each callback that took `threshold` or longer. An empty hook ends that.
    void on_slow_callback(Delay threshold, std::function<void(const SlowCallback&)> hook);
    /// Tells `hook` what the loop repairs or works around by itself. The hook must not use the
    /// loop.
    void on_log(std::function<void(std::string_view)> hook);
    /// Passes a message to that hook, for a library that is built on the loop.
    void log(std::string_view message) noexcept;
    /// Checks the loop's tables, and throws std::logic_error naming the first broken invariant.
    void verify() const;

private:
    friend core::Access;

    explicit Loop(core::NativeEngine& engine) noexcept;

    core::NativeEngine* engine_ = nullptr;
    /// The engine's, since programs ask for it with each timer that they set.
    const std::int64_t* now_ = nullptr;
};

} // namespace evloom
