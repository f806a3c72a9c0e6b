#include "compat/libevent/event/debug_mode.hpp"

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/event/event.hpp"

#include <mutex>
#include <unordered_map>
#include <utility>

namespace evloom::libevent {

bool debug_mode = false;

namespace {

struct Record {
    std::mutex mutex;
    /// The base that each was last given.
    std::unordered_map<const event*, const event_base*> events;
};

Record* record = nullptr;

} // namespace

bool note_assigned(const event& ev, const event_base* base, const char* function) noexcept {
    std::unique_lock guard{record->mutex};
    try {
        const auto [place, is_new] = record->events.try_emplace(&ev, base);
        // The memory may have served for something else since.
        if (is_new || place->second == nullptr || place->second != ev.ev_base || !is_busy(ev)) {
            place->second = base;
            return true;
        }
    } catch (const std::bad_alloc& failure) {
        report(failure);
        return false;
    }
    guard.unlock();
    report_misuse(function, "the event is pending or active");
    return false;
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
