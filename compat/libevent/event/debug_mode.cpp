#include "compat/libevent/event/debug_mode.hpp"

#include "compat/libevent/event/base.hpp"

#include <mutex>
#include <unordered_map>
#include <utility>

namespace evloom::libevent {

bool debug_mode = false;

namespace {

struct Record {
    std::mutex mutex;
    /// The base that each was last given.
    std::unordered_map<const event*, event_base*> events;
};

Record* record = nullptr;

// The event's memory may have served for something else, so only its base knows for sure.
bool is_in_use(const event& ev, event_base& base) {
    if (ev.ev_base != &base || !is_busy(ev)) {
        return false;
    }
    const std::scoped_lock guard{base.lock};
    bool found = false;
    base.for_each_event([&](const event& each) { found = found || &each == &ev; });
    return found;
}

} // namespace

bool note_assigned(const event& ev, event_base* base, const char* function) noexcept {
    return or_else(false, [&] {
        std::unique_lock guard{record->mutex};
        event_base* former = record->events[&ev];
        guard.unlock();
        if (former != nullptr && is_in_use(ev, *former)) {
            report_misuse(function, "the event is pending or active");
            return false;
        }
        guard.lock();
        record->events[&ev] = base;
        return true;
    });
}

void note_freed(const event_base& base) noexcept {
    const std::scoped_lock guard{record->mutex};
    for (auto& [ev, its_base] : record->events) {
        its_base = its_base == &base ? nullptr : its_base;
    }
}

bool check_assigned(const event& ev, const char* function) noexcept {
    if (const std::scoped_lock guard{record->mutex}; record->events.contains(&ev)) {
        return true;
    }
    report_misuse(function, "the event has not been assigned");
    return false;
}

void note_unassigned(const event& ev) noexcept {
    const std::scoped_lock guard{record->mutex};
    record->events.erase(&ev);
}

} // namespace evloom::libevent

using namespace evloom::libevent;

void event_enable_debug_mode() {
    if (record == nullptr) {
        record = new (std::nothrow) Record;
        debug_mode = record != nullptr;
    }
}

void event_debug_unassign(event* ev) {
    if (is_busy(*ev) && debug_mode) {
        report_misuse("event_debug_unassign", "the event is pending or active");
        return;
    }
    if (debug_mode) {
        note_unassigned(*ev);
    }
    clear_flag(*ev, EVLIST_INIT);
}

// All else that the drop-in has for the whole process is static.
void libevent_global_shutdown() {
    debug_mode = false;
    delete std::exchange(record, nullptr);
}
