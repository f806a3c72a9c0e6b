#pragma once

#include <evloom/watcher.hpp>

namespace evloom {

/// A function that the loop calls on request, later in the same iteration. Use it to gather work,
/// or to leave the caller's stack before a handler runs.
///
/// It is active from construction, and does not keep the loop alive. In Loop::active_watchers() it
/// counts as a Cleanup watcher.
class EVLOOM_API Deferred final : public Watcher {
public:
    /// `on_loop_end` is called if the loop is destroyed while this is active. A request that is
    /// pending at that time is dropped. Throws std::bad_alloc.
    template <std::invocable Action, std::invocable OnLoopEnd>
    Deferred(Loop& loop, Action action, OnLoopEnd on_loop_end)
        : Watcher{loop, [action = std::move(action),
                         on_loop_end = std::move(on_loop_end)](Events events) {
                      if (has(events, Events::cleanup)) {
                          on_loop_end();
                      } else {
                          action();
                      }
                  }} {
        start();
    }

    template <std::invocable Action>
    Deferred(Loop& loop, Action action) : Deferred{loop, std::move(action), [] {}} {}

    ~Deferred() { stop(); }

    /// Has the function called after the pending callbacks of its priority, within the budget that
    /// applies to Watcher::feed(). Requests merge. This needs no memory, and does nothing once the
    /// watcher is stopped or its loop is gone.
    void schedule() noexcept {
        if (active() && !pending()) {
            enqueue();
        }
    }

    /// Drops a pending request, and ignores all later ones. clear_pending() drops only the first.
    void stop() noexcept;

private:
    void start();
    void enqueue() noexcept;
};

} // namespace evloom
