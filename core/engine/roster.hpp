#pragma once

#include "core/engine/pending_queue.hpp"

#include <cstddef>

namespace evloom::core {

/// Counts the active watchers, and sees to it that the pending queue has room for all of them.
/// That is why collecting events needs no memory.
class Roster {
public:
    explicit Roster(PendingQueue& pending) noexcept : pending_{pending} {}

    std::size_t active() const noexcept { return active_; }
    bool keeps_loop_alive() const noexcept { return alive_ > 0; }
    /// Counts something other than a watcher for or against keeping the loop alive.
    void add_references(int change) noexcept { alive_ += change; }

    /// Must come before enter(), and before a watcher that is not active is made pending.
    void make_room() {
        if (active_ + pending_.size() >= pending_.room()) [[unlikely]] {
            grow();
        }
    }

    void enter(const Head& watcher) noexcept {
        ++active_;
        alive_ += weight(watcher);
    }

    void leave(Head& watcher) noexcept {
        watcher.slot = 0;
        forget(watcher);
    }

    /// leave(), for a watcher whose slot has been cleared some other way.
    void forget(const Head& watcher) noexcept {
        --active_;
        alive_ -= weight(watcher);
    }

    /// Makes a watcher that has just left pending with an error.
    void report_failure(Head& watcher, int error, int events = 0) noexcept {
        watcher.error = static_cast<std::uint16_t>(error);
        pending_.push(watcher, events | bits(Events::error));
    }

private:
    static int weight(const Head& watcher) noexcept { return ~watcher.flags & Head::background; }

    [[gnu::noinline]] void grow() {
        while (active_ + pending_.size() >= pending_.room()) {
            pending_.grow();
        }
    }

    std::size_t active_ = 0;
    PendingQueue& pending_;
    std::ptrdiff_t alive_ = 0;
};

} // namespace evloom::core
