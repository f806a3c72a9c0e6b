#include "compat/libevent/event/signals.hpp"

#include "compat/libevent/event/base.hpp"

namespace evloom::libevent {

SignalEvents::SignalEvents(event_base& base) noexcept : base_{base}, lines_{hooked_memory()} {}

void SignalEvents::insert(event& ev, int number) {
    const auto [place, is_new] =
        lines_.try_emplace(number, Line{core::internal_head(this, on_arrival), number,
                                        std::pmr::vector<event*>{hooked_memory()}});
    Line& line = place->second;
    try {
        line.events.push_back(&ev);
        base_.start_signal(line.watcher, number);
    } catch (...) {
        std::erase(line.events, &ev);
        if (is_new) {
            lines_.erase(place);
        }
        throw;
    }
    calls_owed(ev) = 0;
    if (line.missed_at != moment()) {
        line.missed = 0;
    } else if (line.missed != 0) {
        base_.feed(line.watcher, core::bits(Events::signal));
        base_.wake();
    }
}

void SignalEvents::erase(event& ev, int number) noexcept {
    const auto place = lines_.find(number);
    Line& line = place->second;
    std::erase(line.events, &ev);
    if (!line.events.empty()) {
        return;
    }
    base_.signals().collect();
    line.missed += base_.signals().take_count(number);
    line.missed_at = moment();
    base_.stop_signal(line.watcher, number);
    if (line.missed == 0) {
        lines_.erase(place);
    }
}

SignalEvents::Moment SignalEvents::moment() const noexcept {
    return {base_.looks(), core::fork_count()};
}

void SignalEvents::deliver(int number, unsigned count) noexcept {
    if (const auto place = lines_.find(number); place != lines_.end()) {
        const std::pmr::vector<event*>& events = place->second.events;
        for (std::size_t index = events.size(); index-- > 0;) {
            event& ev = *events[index];
            calls_owed(ev) = count + (is_active(ev) ? calls_owed(ev) : 0);
            base_.activate(ev, EV_SIGNAL);
        }
    }
}

void SignalEvents::for_each(const std::function<void(event&)>& visit) const {
    for (const auto& [number, line] : lines_) {
        for (event* ev : line.events) {
            visit(*ev);
        }
    }
}

void SignalEvents::on_arrival(core::Engine* engine, Head* watcher, int) {
    Line& line = *reinterpret_cast<Line*>(watcher);
    const unsigned count = engine->signals().take_count(line.number);
    static_cast<SignalEvents*>(watcher->data)
        ->deliver(line.number, count + std::exchange(line.missed, 0));
}

} // namespace evloom::libevent
