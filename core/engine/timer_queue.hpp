#pragma once

#include "core/engine/timer_heap.hpp"
#include "core/engine/timer_wheel.hpp"

#include <array>
#include <span>

namespace evloom::core {

/// Deadlines on one clock. Timers wait in the wheel; only those that are left over in the present
/// tick are in the heap, and those that are due together are sorted in one go.
///
/// The heap has room for every timer. It takes those for which the wheel cannot get memory, and
/// lends its unused end to the batch that is due. So only make_room() can fail.
class EVLOOM_API TimerQueue {
public:
    enum class Order : bool { earliest_first, latest_first };
    enum class Timing : bool { exact, batched };

    explicit TimerQueue(std::pmr::memory_resource* memory) noexcept;

    bool empty() const noexcept { return size_ == 0; }

    /// Must come before start().
    void make_room() {
        if (size_ == heap_.capacity()) {
            grow();
        }
    }

    void start(Head& watcher, Nanos deadline) noexcept;

    /// make_room() and start() for the usual case, which takes no call. Returns whether it was
    /// that.
    bool try_start(Head& watcher, Nanos deadline) noexcept {
        if (size_ == heap_.capacity() || !wheel_.append(stamp(watcher, deadline))) [[unlikely]] {
            return false;
        }
        ++size_;
        return true;
    }

    /// Leaves Head::slot for the caller to clear.
    void stop(const Head& watcher) noexcept {
        --size_;
        if (TimerHeap::holds(watcher)) [[unlikely]] {
            heap_.erase(watcher);
        } else {
            wheel_.erase(watcher);
        }
    }

    void move(Head& watcher, Nanos deadline) noexcept {
        if (!try_move(watcher, deadline)) {
            stop(watcher);
            start(watcher, deadline);
        }
    }

    /// A later deadline is only written down. The timer is filed anew when its old bucket comes up.
    bool try_move(Head& watcher, Nanos deadline) noexcept {
        if (TimerHeap::holds(watcher) || !wheel_.can_keep(watcher, deadline)) [[unlikely]] {
            return false;
        }
        wheel_.entry_of(watcher) = stamp(watcher, deadline);
        return true;
    }

    Nanos deadline_of(const Head& watcher) const noexcept {
        return TimerHeap::holds(watcher) ? heap_.entry_of(watcher).deadline
                                         : wheel_.entry_of(watcher).deadline;
    }

    /// Removes the timers that are due. Go through the result from its front, and call nothing but
    /// put_back() meanwhile, at most once for each entry that has been read.
    std::span<const TimerEntry> take_due(Nanos now, Order order) noexcept {
        if (empty()) {
            wheel_.reset(now);
            return {};
        }
        return take_due_entries(now, order);
    }

    /// The same for all timers, for a clock that has been set to `now`.
    std::span<const TimerEntry> take_all(Nanos now) noexcept;

    void put_back(Head& watcher, Nanos deadline) noexcept {
        ++size_;
        const TimerEntry entry = stamp(watcher, deadline);
        if (!wheel_.insert(entry)) [[unlikely]] {
            heap_.push(entry);
        }
    }

    /// When take_due() should be called next. That can be before any timer is due, to file them
    /// anew; and with Timing::batched up to 1 ms after, to fire them together.
    Nanos next_wake(Timing timing) const noexcept;

    /// Keeps next_wake() from being early for timers that have been stopped or moved, as far as
    /// that is cheap.
    void tidy() noexcept;

    void for_each(const std::function<void(const TimerEntry&)>& visit) const;
    void verify() const;

private:
    /// Timers of this magnitude (TimerWheel::magnitude_of) and above have the full tolerance.
    static constexpr unsigned long_magnitude = 9;

    TimerEntry stamp(Head& watcher, Nanos deadline) noexcept {
        const std::uint64_t ticks = wheel_.ticks_until(deadline);
        if (ticks < std::uint64_t{1} << (long_magnitude - 1)) {
            Nanos& horizon = horizons_[TimerWheel::magnitude_of(ticks)];
            horizon = std::max(horizon, deadline);
        }
        return {deadline, next_order_++, &watcher};
    }

    void grow();
    void refile(const TimerEntry& entry) noexcept;
    std::span<const TimerEntry> take_due_entries(Nanos now, Order order) noexcept;
    Nanos tolerance() const noexcept;

    std::size_t size_ = 0;
    std::uint64_t next_order_ = 0;
    TimerHeap heap_;
    TimerWheel wheel_;
    /// For each magnitude of length, the latest deadline that was set with it.
    std::array<Nanos, long_magnitude> horizons_{};
    Nanos last_fired_ = long_ago;
};

} // namespace evloom::core
