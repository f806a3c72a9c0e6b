#pragma once

#include "compat/libevent/common/memory.hpp"
#include "compat/libevent/event/event.hpp"

#include <functional>
#include <map>
#include <utility>

namespace evloom::libevent {

/// The signal events of one base. Each signal has one watcher in the engine, which activates them;
/// their own Heads are thus free for timeouts.
class SignalEvents {
public:
    explicit SignalEvents(event_base& base) noexcept : base_{base} {}

    /// Throws std::system_error for a signal that cannot be caught.
    void insert(event& ev, int number);
    void erase(event& ev, int number) noexcept;

    /// Acts as if the signal had arrived `count` times.
    void deliver(int number, unsigned count) noexcept;

    void for_each(const std::function<void(event&)>& visit) const;

private:
    /// Counts of the base's looks and of forks.
    using Moment = std::pair<unsigned, unsigned>;

    /// An event's place in its Line. It lies in `ev_timeout`, which has no other use.
    struct Link {
        LIST_ENTRY(Link) entry;
    };
    static_assert(sizeof(event::ev_timeout) >= sizeof(Link));

    /// Made on first use, and kept as long as the base.
    struct Line {
        Head watcher;
        int number;
        /// The newest comes first, which is the order of their callbacks.
        LIST_HEAD(, Link) events{};
        /// Arrivals that were not delivered when the last event went. They are for one that is
        /// added before the next look.
        unsigned missed = 0;
        Moment missed_at{};
    };

    Moment moment() const noexcept;
    unsigned missed_now(const Line& line) const noexcept;
    template <typename Visit>
    static void for_each_in(const Line& line, const Visit& visit);
    static void on_arrival(core::Engine* engine, Head* watcher, int events);

    event_base& base_;
    std::pmr::map<int, Line> lines_{hooked_memory()};
};

} // namespace evloom::libevent
