#pragma once

#include "core/loop/watcher_tables.hpp"

namespace evloom::core {

/// The event loop, from which every face derives. WatcherTables has the steps that change watchers.
/// This class adds the iteration, which is in iteration.cpp, and the life cycle.
class EVLOOM_API Engine : public WatcherTables {
public:
    enum class Run { until_stopped, once, no_wait };
    enum class Stop { none, innermost, all };

    static constexpr Nanos no_repeat = long_ago;

    /// Throws KernelError.
    Engine(const evloom_backend& backend, const LoopOptions& options, const FaceOptions& face);

    // The life cycle

    /// Calls the cleanup watchers, along with whatever else is pending.
    void invoke_cleanup_watchers();
    /// Frees all that the loop has in the kernel and the process, and ends all runs. The engine
    /// deletes itself with the last release(). This touches no watcher of the face.
    void close() noexcept;

    /// retain() keeps the engine's memory until release(), even if a callback closes the engine.
    void retain() noexcept { ++holds_; }
    void release() noexcept {
        if (--holds_ == 0) {
            delete this;
        }
    }

    // Running

    /// Returns whether something still keeps the loop alive.
    bool run(Run mode);
    void stop(Stop which) noexcept { stop_ = closed_ ? Stop::all : which; }
    /// How many runs are in progress.
    unsigned depth() const noexcept { return depth_; }

    /// Makes the loop call before_wait() and after_wait() even around a wait that does not block.
    void announce_polls() noexcept { announces_polls_ = true; }
    void suspend() noexcept { clock_.suspend(); }
    void resume() noexcept;
    void set_io_collect_interval(Nanos interval) noexcept { io_interval_ = interval; }
    void set_timer_collect_interval(Nanos interval) noexcept { timer_interval_ = interval; }

    /// The backend must have the capabilities in use. Throws KernelError, and then changes nothing.
    void switch_backend(const evloom_backend& backend);
    /// A descriptor that is readable whenever a run has work to do. Throws KernelError.
    int pollable_fd();
    /// How long the loop has nothing to do but wait for I/O; `never` if it has no deadline.
    Nanos idle_time() noexcept;

    // Parts that are made on first use

    /// `when` is on the wall clock. An active periodic is moved.
    void start_periodic(Head& watcher, Nanos when);
    void stop_periodic(Head& watcher) noexcept;

    /// The loop's Attachment of this type, which is constructed from the Engine.
    template <typename Part>
    Part& attachment() {
        for (const auto& part : attachments_) {
            if (auto* found = dynamic_cast<Part*>(part.get())) {
                return *found;
            }
        }
        const std::pmr::polymorphic_allocator<> allocator{memory()};
        return static_cast<Part&>(
            *attachments_.emplace_back(std::allocate_shared<Part>(allocator, *this)));
    }

    // What a face supplies

    /// A timer with Head::repeats has expired. Returns its next deadline, or `no_repeat`, and must
    /// not change the engine. Returning a std::optional would cost g++ 10 ns for each timer.
    virtual Nanos next_deadline(Head& timer, Nanos expired) noexcept = 0;
    /// Returns when a periodic with Head::repeats fires next, and must not start or stop periodics.
    /// Without a result the periodic keeps its last deadline, or stops if Head::error is set.
    virtual std::optional<Nanos> next_occurrence(Head& periodic, Nanos wall_now) noexcept = 0;

protected:
    ~Engine() override;

    /// A run calls this when watchers are pending. The face calls them, with take_pending().
    virtual void dispatch() = 0;
    /// Between these two calls a run only waits, and other threads may use the engine under a lock.
    /// `timeout` limits the wait, and is negative for no limit. The result replaces it.
    virtual Nanos before_wait(Nanos timeout) { return timeout; }
    virtual void after_wait() {}
    /// For measuring. Each of these timers is late from its deadline, or from `last_check`.
    virtual void before_timers(std::span<const TimerEntry>, Nanos /*last_check*/) noexcept {}

    // The steps from which a face makes its dispatch(), or a run of its own

    /// Takes the next watcher to be called, from the highest priority down.
    std::optional<PendingQueue::Event> take_pending() noexcept { return pending_.pop(); }
    /// The priority level of the next watcher, from 1 up. It is 0 or -1 if no watcher can be taken.
    int pending_level() noexcept { return pending_.top_level(); }
    /// The highest level of the watcher last taken, and of those that have become pending since.
    int pending_level_bound() const noexcept { return pending_.top_bound(); }

    // A compiled program's callback takes its own type of watcher, which has the layout of a Head.
#ifdef __clang__
    [[clang::no_sanitize("function")]]
#endif
    void
    call(Head& watcher, int events) {
        statistics_.count_event(watcher);
        watcher.function(this, &watcher, events);
    }
    /// For a callback that does the work of several.
    void count_event() noexcept { statistics_.count_event({}); }

    /// The Head::generation of the watchers that become pending from now on.
    Head::Generation generation() const noexcept { return pending_.generation(); }
    void set_generation(Head::Generation generation) noexcept {
        pending_.set_generation(generation);
    }
    /// Makes the postponed watchers ready to be called, as the next iteration would.
    void release_postponed() noexcept { pending_.release_postponed(); }
    /// No watcher may be pending.
    void set_priority_range(int lowest, int highest) { pending_.set_range(lowest, highest); }

    /// Waits for events once, and makes their watchers pending. Unlike run(), it calls no watcher.
    /// Returns whether clock() is up to date.
    bool wait_for_events(bool may_block);

    void update_time() noexcept {
        clock_.update();
        if (timers_.empty()) {
            // The length of the next timer, which decides its tolerance, counts from here.
            timers_.take_due(last_timer_check_ = clock_.timer_now());
        }
    }

    /// Frees spare memory if most watchers have stopped. Call this before the loop blocks.
    void shrink_if_past_peak() noexcept {
        if (active_.is_past_peak() && pending_.empty() && !closed_) [[unlikely]] {
            shrink();
        }
    }

private:
    class RunScope;

    // Without inlining, the calls to these steps would be a third of an iteration's instructions.
    [[gnu::always_inline]] inline void iterate(bool may_block);
    [[gnu::always_inline]] inline void invoke_phase(WatcherKind kind, Events events);
    [[gnu::always_inline]] inline void invoke_if_pending();
    [[gnu::always_inline]] inline bool collect_events(bool may_block);
    [[gnu::always_inline]] inline bool read_clock_if_needed(Duration Counters::*account) noexcept;
    [[gnu::always_inline]] inline Nanos time_to_wait() noexcept;
    [[gnu::always_inline]] inline int wait(Nanos timeout);
    [[gnu::always_inline]] inline bool collect_wake_ups();
    [[gnu::always_inline]] inline void collect_timers() noexcept;

    bool is_alive() const noexcept { return references() != 0 || has_postponed(); }
    bool has_deadlines() const noexcept;
    bool has_work() noexcept;
    Nanos time_to_deadline(TimerQueue::Timing timing) noexcept;
    Nanos time_to_pause(Nanos timeout) const noexcept;
    void expire(std::span<const TimerEntry> due, Nanos last_check) noexcept;
    void collect_idle_watchers() noexcept;
    void shrink_if_idle() noexcept;
    void hand_over_to_host() noexcept;
    void free_resources() noexcept;

    FaceOptions face_;
    /// Null until the first periodic is started.
    PeriodicTable* periodics_ = nullptr;
    Nanos io_interval_ = 0;
    Nanos timer_interval_ = 0;
    /// LoopClock::timer_now() when timers were last collected.
    Nanos last_timer_check_ = clock_.timer_now();
    /// How many iterations in a row have found no event while ActiveCount::is_past_peak() held.
    unsigned idle_iterations_ = 0;
    unsigned depth_ = 0;
    unsigned holds_ = 1;
    Stop stop_ = Stop::none;
    bool closed_ = false;
    bool announces_polls_ = false;
    /// Callbacks other than idle and check watchers have run since the prepare watchers did.
    bool prepare_owed_ = false;
};

} // namespace evloom::core
