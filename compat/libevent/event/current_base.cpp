// The older calls, which work on the base of the last event_init().

#include "compat/libevent/event/base.hpp"
#include "compat/libevent/event/services.hpp"

using namespace evloom::libevent;

namespace {

// memcached and others call event_init() in each of their threads.
std::atomic<event_base*> current;

void free_base(event_base* base, bool run_finalizers) {
    base = base != nullptr ? base : current_base();
    if (base == nullptr) {
        log(EVENT_LOG_WARN, "event_base_free: there is no base");
        return;
    }
    base->destroy(run_finalizers);
    current.compare_exchange_strong(base, nullptr);
}

} // namespace

event_base* evloom::libevent::current_base() noexcept {
    return current;
}

void event_base_free(event_base* base) {
    free_base(base, true);
}

void event_base_free_nofinalize(event_base* base) {
    free_base(base, false);
}

event_base* event_init() {
    event_base* base = event_base_new();
    if (base != nullptr) {
        current = base;
    }
    return base;
}

void event_set(event* ev, int fd, short events, event_callback_fn callback, void* argument) {
    if (event_assign(ev, nullptr, fd, events, callback, argument) != 0 &&
        (events & EV_SIGNAL) != 0 && (events & io_bits) != 0) {
        // The caller cannot be told, so adding it has to fail.
        prepare(*ev, nullptr, fd, events, callback, argument);
    }
}

int event_dispatch() {
    return event_loop(0);
}

int event_loop(int flags) {
    return event_base_loop(current, flags);
}

int event_loopexit(const timeval* delay) {
    return event_base_loopexit(current, delay);
}

int event_loopbreak() {
    return event_base_loopbreak(current);
}

int event_once(int fd, short events, event_callback_fn callback, void* argument,
               const timeval* timeout) {
    return event_base_once(current, fd, events, callback, argument, timeout);
}

const char* event_get_method() {
    const event_base* base = current;
    return base != nullptr ? event_base_get_method(base) : nullptr;
}

int event_priority_init(int count) {
    return event_base_priority_init(current, count);
}
