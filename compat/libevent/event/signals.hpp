#pragma once

#include "compat/libevent/event/event.hpp"

#include <map>
#include <utility>
#include <vector>

namespace evloom::libevent {

/// The signal events of one base. Each signal has one watcher in the engine, which activates them;
/// their own Heads are thus free for timeouts.
class SignalEvents {
public:
    explicit SignalEvents(event_base& base) noexcept;

    /// Throws std::system_error for a signal that cannot be caught.
    void insert(event& ev, int number);
    void erase(event& ev, int number) noexcept;

    /// Acts as if the signal had arrived `count` times.
    void deliver(int number, unsigned count) noexcept;

    void for_each(const std::function<void(event&)>& visit) const;

private:
    /// Counts of the base's looks and of forks.
    using Moment = std::pair<unsigned, unsigned>;

    struct Line {
        Head watcher;
        int number;
        std::pmr::vector<event*> events;
        /// Arrivals that were not delivered when the last event went. They are for one that is
        /// added before the next look.
        unsigned missed = 0;
        Moment missed_at{};
    };

    Moment moment() const noexcept;
    static void on_arrival(core::Engine* engine, Head* watcher, int events);

    event_base& base_;
    std::pmr::map<int, Line> lines_;
};

} // namespace evloom::libevent
