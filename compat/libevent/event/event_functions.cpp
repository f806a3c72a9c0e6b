// Making events, and asking about them. What is done to them is in watching.cpp.

#include "compat/libevent/event/base.hpp"
#include "compat/libevent/event/debug_mode.hpp"
#include "compat/libevent/event/services.hpp"

using namespace evloom::libevent;

namespace {

char self_as_argument;

} // namespace

void evloom::libevent::prepare(event& ev, event_base* base, int fd, short events,
                               event_callback_fn callback, void* argument) noexcept {
    ev.ev_evcallback.evcb_flags = EVLIST_INIT;
    ev.ev_evcallback.evcb_pri = static_cast<ev_uint8_t>(base ? base->default_priority() : 0);
    ev.ev_evcallback.evcb_closure = static_cast<ev_uint8_t>(Turn::call);
    ev.ev_evcallback.evcb_cb_union.evcb_callback = callback;
    ev.ev_evcallback.evcb_arg = argument == &self_as_argument ? &ev : argument;
    times_of(ev) = {};
    ev.ev_fd = fd;
    ev.ev_base = base;
    head_of(ev) = {.flags = Head::timed_io};
    ev.ev_events = events;
    ev.ev_res = 0;
}

void* event_self_cbarg() {
    return &self_as_argument;
}

int event_assign(event* ev, event_base* base, int fd, short events, event_callback_fn callback,
                 void* argument) {
    base = base != nullptr ? base : current_base();
    if ((events & EV_SIGNAL) != 0 && (events & io_bits) != 0) [[unlikely]] {
        log(EVENT_LOG_WARN, "event_assign: an event cannot wait for a signal and a descriptor");
        return -1;
    }
    if (debug_mode && !note_assigned(*ev, base, "event_assign")) [[unlikely]] {
        return -1;
    }
    prepare(*ev, base, fd, events, callback, argument);
    return 0;
}

event* event_new(event_base* base, int fd, short events, event_callback_fn callback,
                 void* argument) {
    auto* ev = static_cast<event*>(allocate(sizeof(event)));
    if (ev == nullptr) {
        return nullptr;
    }
    ev->ev_base = nullptr;
    if (event_assign(ev, base, fd, events, callback, argument) != 0) {
        release(ev);
        return nullptr;
    }
    return ev;
}

int event_base_set(event_base* base, event* ev) {
    if (debug_mode && ev->ev_evcallback.evcb_flags == EVLIST_INIT) {
        check_assigned(*ev, "event_base_set");
    }
    if (ev->ev_evcallback.evcb_flags != EVLIST_INIT || base == nullptr ||
        (debug_mode && !note_assigned(*ev, base, "event_base_set"))) {
        return -1;
    }
    ev->ev_base = base;
    ev->ev_evcallback.evcb_pri = static_cast<ev_uint8_t>(base->default_priority());
    return 0;
}

int event_priority_set(event* ev, int priority) {
    if (debug_mode) {
        check_assigned(*ev, "event_priority_set");
    }
    event_base* base = ev->ev_base;
    if (base == nullptr || priority < 0 || priority >= base->priority_count()) {
        return -1;
    }
    const std::scoped_lock guard{base->lock};
    if (head_of(*ev).pending != 0) {
        return -1;
    }
    ev->ev_evcallback.evcb_pri = static_cast<ev_uint8_t>(priority);
    base->update_priority(*ev);
    return 0;
}

int event_initialized(const event* ev) {
    return has_flag(*ev, EVLIST_INIT) ? 1 : 0;
}

int event_get_fd(const event* ev) {
    return ev->ev_fd;
}

event_base* event_get_base(const event* ev) {
    return ev->ev_base;
}

short event_get_events(const event* ev) {
    return ev->ev_events;
}

event_callback_fn event_get_callback(const event* ev) {
    return ev->ev_evcallback.evcb_cb_union.evcb_callback;
}

void* event_get_callback_arg(const event* ev) {
    return ev->ev_evcallback.evcb_arg;
}

int event_get_priority(const event* ev) {
    return ev->ev_evcallback.evcb_pri;
}

void event_get_assignment(const event* event, event_base** base_out, int* fd_out, short* events_out,
                          event_callback_fn* callback_out, void** arg_out) {
    store_if_wanted(base_out, event->ev_base);
    store_if_wanted(fd_out, event->ev_fd);
    store_if_wanted(events_out, event->ev_events);
    store_if_wanted(callback_out, event_get_callback(event));
    store_if_wanted(arg_out, event_get_callback_arg(event));
}

size_t event_get_struct_event_size() {
    return sizeof(event);
}

const char* event_get_version() {
    return LIBEVENT_VERSION;
}

ev_uint32_t event_get_version_number() {
    return LIBEVENT_VERSION_NUMBER;
}
