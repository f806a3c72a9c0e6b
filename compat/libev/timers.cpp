// ev_timer and ev_periodic. Both always have Head::repeats, because a program may make them repeat
// while they are active.

#include "compat/libev/loop.hpp"
#include "compat/libev/seconds.hpp"

#include <algorithm>

using namespace evloom;
using namespace evloom::libev;

namespace {

/// When the periodic fires after `now`; nothing if it fires only once.
std::optional<ev_tstamp> schedule(ev_periodic& periodic, ev_tstamp now) {
    if (periodic.reschedule_cb != nullptr) {
        return periodic.reschedule_cb(&periodic, now);
    }
    if (!(periodic.interval > 0)) {
        return std::nullopt;
    }
    constexpr ev_tstamp shortest = 1.0 / 8192;
    const ev_tstamp step = std::max(periodic.interval, shortest);
    const ev_tstamp next =
        periodic.offset + (std::floor((now - periodic.offset) / step) + 1) * step;
    if (next > now) {
        return next;
    }
    // Rounding has given the present step, or the offset is so wild that there is no grid.
    return next + step > now ? next + step : now + step;
}

} // namespace

// `at` is the time to run, and has a meaning only while the timer is stopped.
std::optional<Nanos> ev_loop::next_deadline(Head& timer, Nanos expired) noexcept {
    auto& watcher = watcher_of<ev_timer>(timer);
    if (watcher.repeat > 0) {
        return std::max(core::plus(expired, to_nanos(watcher.repeat)), clock().now());
    }
    watcher.at = seconds_until(expired - clock().now());
    return std::nullopt;
}

void ev_timer_start(ev_loop* loop, ev_timer* w) {
    loop->start(head_of(w), Head::repeats, [loop, w] {
        loop->start_timer(head_of(w), deadline_after(loop->clock().now(), w->at));
    });
}

void ev_timer_stop(ev_loop* loop, ev_timer* w) {
    Head& head = head_of(w);
    if (head.slot != 0) {
        const Nanos left = loop->time_left(head);
        loop->stop_timer(head);
        w->at = seconds_until(left);
    } else if (head.pending != 0) {
        loop->pending().cancel(head);
    }
}

void ev_timer_again(ev_loop* loop, ev_timer* w) {
    Head& head = head_of(w);
    if (!(w->repeat > 0)) [[unlikely]] {
        ev_timer_stop(loop, w);
        return;
    }
    loop->pending().cancel(head);
    if (head.slot != 0) [[likely]] {
        loop->move_timer(head, deadline_after(loop->clock().now(), w->repeat));
    } else {
        w->at = w->repeat;
        ev_timer_start(loop, w);
    }
}

ev_tstamp ev_timer_remaining(ev_loop* loop, ev_timer* w) {
    return w->active != 0 ? seconds_until(loop->time_left(head_of(w))) : w->at;
}

std::optional<Nanos> ev_loop::next_occurrence(Head& periodic, Nanos wall_now) noexcept {
    auto& watcher = watcher_of<ev_periodic>(periodic);
    const auto next = schedule(watcher, to_timestamp(wall_now));
    if (!next) {
        return std::nullopt;
    }
    watcher.at = *next;
    return wall_time_after(watcher.at);
}

void ev_periodic_start(ev_loop* loop, ev_periodic* w) {
    loop->start(head_of(w), Head::repeats, [&] {
        w->at = schedule(*w, to_timestamp(loop->clock().wall_now())).value_or(w->offset);
        loop->periodics().start(head_of(w), wall_time_after(w->at));
    });
}

void ev_periodic_stop(ev_loop* loop, ev_periodic* w) {
    if (is_busy(w)) {
        loop->periodics().stop(head_of(w));
    }
}

void ev_periodic_again(ev_loop* loop, ev_periodic* w) {
    ev_periodic_stop(loop, w);
    ev_periodic_start(loop, w);
}
