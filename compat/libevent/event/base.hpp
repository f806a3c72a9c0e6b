#pragma once

#include "api/native_engine.hpp"
#include "compat/libevent/common/lock.hpp"
#include "compat/libevent/event/config.hpp"
#include "compat/libevent/event/signals.hpp"

#include <atomic>
#include <mutex>
#include <optional>

/// An engine with libevent's rules: its lock, persistence, finalisers and order of callbacks. It is
/// a NativeEngine, so that the classes of net/ can run on it.
///
/// The caller holds `lock`, unless a function says otherwise. base.cpp has the life cycle,
/// watching.cpp what is done to events, loop.cpp the run, and listing.cpp the walk over all events.
struct event_base final : evloom::core::NativeEngine, evloom::libevent::Hooked {
    using Nanos = evloom::core::Nanos;

    /// Whether removing an event waits for its callback, if that runs in another thread.
    enum class Blocking { never, unless_finalizable, always };

    /// Throws std::system_error.
    event_base(const evloom_backend& backend, const event_config& config);
    /// Ends the base, which must not be locked.
    void destroy(bool run_finalizers);

    // Events. These return -1 and set errno if they fail, and then change nothing.

    int add(event& ev, const timeval* timeout) noexcept;
    void remove(event& ev, Blocking blocking);
    void remove_timeout(event& ev) noexcept;
    void activate(event& ev, int what) noexcept;
    void activate_later(event& ev, int what) noexcept;
    /// See the function of this name in services.hpp.
    bool take_extra_turn() noexcept { return extra_turns_++ <= most_extra_turns; }
    void finalize(event& ev, evloom::libevent::Turn turn, event_finalize_callback_fn finalizer);
    /// The flags that the event waits for, or is active with.
    int pending_flags(const event& ev) noexcept;
    /// The flags that the event is active with.
    int active_flags(const event& ev) noexcept;
    /// When the event's timeout is due, as a time of day.
    timeval wall_deadline(const event& ev) noexcept;
    /// The event's memory is about to be released.
    void forget(const event& ev) noexcept;

    void activate_by_fd(int fd, int what);
    /// Moves the events that are active for their timeout alone behind the others.
    void put_timeouts_last() noexcept;
    evloom::libevent::SignalEvents& signal_events() noexcept { return signal_events_; }

    // Running

    /// event_base_loop(). It takes the lock itself.
    int loop(int flags);
    /// Needs no lock, and is async-signal-safe.
    void break_loop() noexcept;
    void restart_iteration() noexcept { restart_ = true; }
    void exit_loop() noexcept { exit_ = true; }
    bool got_break() const noexcept { return break_.load(std::memory_order_relaxed); }
    unsigned looks() const noexcept { return looks_; }
    bool got_exit() const noexcept { return exit_; }
    /// Null for any thread but the loop's.
    event* running_event() const noexcept { return in_loop_thread() ? running_ : nullptr; }
    /// Has the loop go round, if it is waiting in another thread.
    void wake() noexcept {
        if (asleep_.load(std::memory_order_relaxed)) [[unlikely]] {
            kernel().waker()->notify(evloom::core::Waker::other);
        }
    }
    void renew_after_fork();

    // Time

    /// During callbacks, the time when it was first needed after the wait. Otherwise the clock's.
    Nanos now() noexcept {
        if (!time_is_cached_) {
            update_time();
            time_is_cached_ = may_cache_time_;
        }
        return clock().now();
    }
    bool caches_time_now() const noexcept { return may_cache_time_; }
    void drop_cached_time() noexcept { time_is_cached_ = false; }
    /// A copy that lasts as long as the base.
    const timeval& common_timeout(Nanos length);

    // Priorities. They need no lock once the base is in use.

    int priority_count() const noexcept { return priority_count_; }
    int default_priority() const noexcept { return priority_count_ / 2; }
    /// Tells the engine. There the default is 0, as for native watchers, and more is more urgent.
    void update_priority(event& ev) const noexcept {
        evloom::libevent::head_of(ev).priority = default_priority() - ev.ev_evcallback.evcb_pri;
    }
    /// False if events are active.
    bool set_priority_count(int count);

    // Counting and listing

    struct Counts {
        int active = 0;
        int virtual_events = 0;
        int added = 0;
    };

    Counts counts() noexcept {
        const auto active = static_cast<int>(pending_count()) + later_count_;
        return {active, virtual_events_, static_cast<int>(references()) + active};
    }
    Counts& most() noexcept { return most_; }
    void add_virtual_events(int change) noexcept;
    /// Visits each event that is added or active, once.
    void for_each_event(const std::function<void(event&)>& visit);

    evloom::libevent::Lock lock;

private:
    static constexpr int most_extra_turns = 32;

    ~event_base() override;

    void dispatch() override;
    Nanos before_wait(Nanos timeout) override;
    void after_wait() override;
    void log(std::string_view message) noexcept override;

    void remove_all_events(bool run_finalizers);

    Nanos start_of(const timeval& timeout, Nanos length) noexcept;
    int add_until(event& ev, const Nanos* deadline) noexcept;
    void insert(event& ev);
    void watch(event& ev, int fd);
    void extract(event& ev) noexcept;
    void withdraw(event& ev) noexcept;
    void cancel_turn(event& ev) noexcept;
    void list_for_later(event& ev) noexcept;
    void unlist(event& ev) noexcept;
    void activate_listed() noexcept;
    bool refuses(const event& ev) const noexcept {
        return evloom::libevent::has_flag(ev, EVLIST_FINALIZING) || &ev == doomed_;
    }
    void await_callback(const event& ev);
    int flags_for(const event& ev, int events) const noexcept;
    void note_counts() noexcept;

    bool has_active() noexcept { return pending_count() != 0 || later_count_ != 0; }
    bool has_events() noexcept { return references() > 0 || virtual_events_ > 0; }
    bool in_loop_thread() const noexcept;
    void look(bool may_block);
    int call_most_urgent();
    int call_level(int level);
    bool call_next();
    void take_turn(event& ev, int events);
    int put_off_timeout(event& ev, int events) noexcept;
    void renew_or_withdraw(event& ev, int events, int what) noexcept;
    void call_unlocked(event& ev, event_callback_fn callback, int fd, short what, void* argument);
    void call_repeatedly(event& ev, short what);
    void call_finalizer(event& ev);

    bool time_is_cached_ = false;
    bool may_cache_time_ = false;
    /// The loop has let go of the lock in order to wait, until `wakes_at_` at the latest.
    std::atomic<bool> asleep_{false};
    std::atomic<bool> break_{false};
    bool exit_ = false;
    bool restart_ = false;
    bool in_loop_ = false;
    bool caches_time_;
    int priority_count_ = 1;
    int virtual_events_ = 0;
    int extra_turns_ = 0;
    unsigned looks_ = 0;
    int later_count_ = 0;
    Counts most_;

    /// The event whose callback runs, and the same if another thread waits to have it removed.
    event* running_ = nullptr;
    const event* doomed_ = nullptr;
    /// The signal event whose callback is to be called again.
    event* repeated_ = nullptr;
    /// Counts the callbacks for whose end a thread has waited.
    unsigned awaited_calls_ = 0;
    bool call_is_awaited_ = false;
    void* call_ended_ = nullptr;
    unsigned long loop_thread_ = 0;
    Nanos wakes_at_ = evloom::core::long_ago;

    /// Common timeouts of this length or more may count from the RoughClock.
    Nanos rough_from_;
    evloom::libevent::DispatchLimits limits_;
    /// The events that become active after the next look.
    TAILQ_HEAD(, event_callback) later_ = TAILQ_HEAD_INITIALIZER(later_);
    evloom::libevent::SignalEvents signal_events_{*this};
    std::pmr::vector<timeval> common_timeouts_{evloom::libevent::hooked_memory()};
    evloom::core::BorrowedLoop loop_{*this};
};
