#include "compat/libevent/event/signals.hpp"

#include "compat/libevent/event/base.hpp"

namespace evloom::libevent {

void SignalEvents::insert(event& ev, int number) {
    const Line unused{core::internal_head(this, on_arrival), number};
    Line& line = lines_.try_emplace(number, unused).first->second;
    base_.start_signal(line.watcher, number);
    auto* link = reinterpret_cast<Link*>(&ev.ev_timeout);
    LIST_INSERT_HEAD(&line.events, link, entry);
    calls_owed(ev) = missed_now(line);
    if (calls_owed(ev) != 0) {
        base_.activate_later(ev, EV_SIGNAL);
    }
}

void SignalEvents::erase(event& ev, int number) noexcept {
    auto* link = reinterpret_cast<Link*>(&ev.ev_timeout);
    LIST_REMOVE(link, entry);
    if (Line& line = lines_.find(number)->second; LIST_EMPTY(&line.events)) {
        line.missed = missed_now(line) + base_.take_signal_count(number);
        line.missed_at = moment();
        base_.stop_signal(line.watcher, number);
    }
}

SignalEvents::Moment SignalEvents::moment() const noexcept {
    return {base_.looks(), evloom::fork_count()};
}

unsigned SignalEvents::missed_now(const Line& line) const noexcept {
    return line.missed_at == moment() ? line.missed : 0;
}

template <typename Visit>
void SignalEvents::for_each_in(const Line& line, const Visit& visit) {
    for (Link* link = LIST_FIRST(&line.events); link != nullptr; link = LIST_NEXT(link, entry)) {
        char* start = reinterpret_cast<char*>(link) - offsetof(event, ev_timeout);
        visit(*reinterpret_cast<event*>(start));
    }
}

void SignalEvents::deliver(int number, unsigned count) noexcept {
    if (const auto place = lines_.find(number); place != lines_.end()) {
        for_each_in(place->second, [&](event& ev) {
            calls_owed(ev) = count + (is_active(ev) ? calls_owed(ev) : 0);
            base_.activate(ev, EV_SIGNAL);
        });
    }
}

void SignalEvents::for_each(const std::function<void(event&)>& visit) const {
    for (const auto& [number, line] : lines_) {
        for_each_in(line, visit);
    }
}

void SignalEvents::on_arrival(core::Engine* engine, Head* watcher, int) {
    const Line& line = *reinterpret_cast<Line*>(watcher);
    const unsigned count = engine->take_signal_count(line.number);
    SignalEvents& self = *static_cast<SignalEvents*>(watcher->data);
    self.deliver(line.number, count);
    // The signal may have come in time for a loop that was held up.
    self.base_.put_timeouts_last();
}

} // namespace evloom::libevent
