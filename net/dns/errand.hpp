#pragma once

#include <evloom/phase.hpp>
#include <evloom/timer.hpp>

namespace evloom::net::dns {

/// A function that the loop calls on request, however short memory is.
class Errand {
public:
    /// The function may destroy the errand.
    template <typename Function>
    Errand(Loop& loop, Function function)
        : timer_{loop, function}, standby_{loop, [function](Events events) {
                                               if (has(events, Events::custom)) {
                                                   function();
                                               }
                                           }} {
        standby_.set_keeps_loop_alive(false);
        standby_.start();
    }

    /// For the next iteration. Throws std::bad_alloc.
    void schedule() {
        if (!timer_.active() && !timer_.pending()) {
            timer_.start_at({});
        }
    }

    /// For this iteration if schedule() fails. New work must not rely on that, or a handler that
    /// tries again and again would keep the loop to itself.
    void insist() noexcept {
        try {
            schedule();
        } catch (const std::exception&) {
            feed_if_active(standby_);
        }
    }

    /// Has a scheduled call come in this iteration, after the callbacks that are pending.
    void hurry() noexcept { feed_if_active(timer_); }

    void cancel() noexcept {
        timer_.stop();
        standby_.clear_pending();
    }

private:
    static void feed_if_active(Watcher& watcher) noexcept {
        try {
            if (watcher.active()) {
                watcher.feed();
            }
        } catch (const std::exception&) {
            // The loop is gone, and there is no work any more.
        }
    }

    Timer timer_;
    /// Always active, so that the loop keeps room for it to be pending.
    Fork standby_;
};

} // namespace evloom::net::dns
