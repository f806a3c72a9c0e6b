#pragma once

// The operations on events that only libevent has.

#include "worker/harness.hpp"
#include "worker/sockets.hpp"

#include <event2/event.h>

#include <vector>

namespace bench {

/// Each figure is for one call, or for one pair such as event_new and event_free.
inline void event_operations(const Job& job, event_base* base) {
    static std::size_t calls = 0;
    const auto count = [](int, short, void*) { ++calls; };
    std::vector<event*> events(job.size);
    const Job part{.budget = job.budget / 8};
    const auto each = [&](const char* metric, auto operation, bool runs = false) {
        const auto work = [&] {
            const std::size_t expected = calls + (runs ? events.size() : 0);
            for (event*& ev : events) {
                operation(ev);
            }
            if (runs) {
                event_base_loop(base, EVLOOP_ONCE);
            }
            require(calls == expected, "each active event is called once");
            return events.size();
        };
        measure(part, work, metric);
    };

    for (event*& ev : events) {
        ev = event_new(base, -1, 0, count, nullptr);
    }
    each("new", [&](event*& ev) {
        event_free(ev);
        ev = event_new(base, -1, 0, count, nullptr);
    });
    each("assign", [&](event* ev) { event_assign(ev, base, -1, 0, count, nullptr); });
    each(
        "active", [](event* ev) { event_active(ev, EV_READ, 0); }, true);
    each(
        "once", [&](event*) { event_base_once(base, -1, EV_TIMEOUT, count, nullptr, nullptr); },
        true);

    const timeval hour{3600, 0};
    const timeval* common = event_base_init_common_timeout(base, &hour);
    each("common", [&](event* ev) { event_add(ev, common); });
    each("pending",
         [](event* ev) { require(event_pending(ev, EV_TIMEOUT, nullptr), "it is added"); });

    const Link pair = socket_pair();
    for (event* ev : events) {
        event_del(ev);
        event_assign(ev, base, pair.near.get(), EV_READ, count, nullptr);
    }
    each("descriptor", [](event* ev) {
        require(event_add(ev, nullptr) + event_del(ev) == 0, "it can be watched");
    });

    const auto make_a_base = [] {
        event_base_free(event_base_new());
        return 1;
    };
    measure(part, make_a_base, "base");
}

} // namespace bench
