// The calls that take a bufferevent of any kind.

#include "compat/libevent/bufferevent/bufferevent.hpp"

using namespace evloom::libevent;

void bufferevent_free(bufferevent* bufev) {
    locked_hold(bufev)->free();
}

void bufferevent_incref(bufferevent* bufev) {
    locked_hold(bufev)->retain();
}

int bufferevent_decref(bufferevent* bufev) {
    const Bufferevent::Locked locked{Bufferevent::of(bufev)};
    return Bufferevent::of(bufev).drop_reference() ? 1 : 0;
}

// The program may free a bufferevent that it has locked.
void bufferevent_lock(bufferevent* bufev) {
    Bufferevent& self = Bufferevent::of(bufev);
    if (self.lock() != nullptr) {
        self.lock()->lock();
    }
    self.retain();
}

void bufferevent_unlock(bufferevent* bufev) {
    Bufferevent& self = Bufferevent::of(bufev);
    const Lock* lock = self.lock();
    self.drop_reference();
    if (lock != nullptr) {
        lock->unlock();
    }
}

void bufferevent_setcb(bufferevent* bufev, bufferevent_data_cb readcb, bufferevent_data_cb writecb,
                       bufferevent_event_cb eventcb, void* cbarg) {
    const Bufferevent::LockedHold held{bufev};
    held->readcb = readcb;
    held->writecb = writecb;
    held->errorcb = eventcb;
    held->cbarg = cbarg;
}

void bufferevent_getcb(bufferevent* bufev, bufferevent_data_cb* readcb_ptr,
                       bufferevent_data_cb* writecb_ptr, bufferevent_event_cb* eventcb_ptr,
                       void** cbarg_ptr) {
    const Bufferevent::LockedHold held{bufev};
    store_if_wanted(readcb_ptr, held->readcb);
    store_if_wanted(writecb_ptr, held->writecb);
    store_if_wanted(eventcb_ptr, held->errorcb);
    store_if_wanted(cbarg_ptr, held->cbarg);
}

void bufferevent_trigger(bufferevent* bufev, short iotype, int options) {
    locked_hold(bufev)->trigger(iotype, options);
}

void bufferevent_trigger_event(bufferevent* bufev, short what, int options) {
    locked_hold(bufev)->trigger_event(what, options);
}

event_base* bufferevent_get_base(bufferevent* bev) {
    return bev->ev_base;
}

int bufferevent_priority_set(bufferevent* bufev, int pri) {
    const Bufferevent::LockedHold held{bufev};
    return held->has_priority() ? held->set_priority(pri) : -1;
}

int bufferevent_get_priority(const bufferevent* bufev) {
    return event_get_priority(&bufev->ev_read);
}

int bufferevent_setfd(bufferevent* bufev, evutil_socket_t fd) {
    const Bufferevent::LockedHold held{bufev};
    held->cancel_lookup();
    return held->set_fd(fd);
}

evutil_socket_t bufferevent_getfd(bufferevent* bufev) {
    return locked_hold(bufev)->fd();
}

bufferevent* bufferevent_get_underlying(bufferevent* bufev) {
    return Bufferevent::of(bufev).underlying();
}

evbuffer* bufferevent_get_input(bufferevent* bufev) {
    return bufev->input;
}

evbuffer* bufferevent_get_output(bufferevent* bufev) {
    return bufev->output;
}

int bufferevent_write(bufferevent* bufev, const void* data, size_t size) {
    return evbuffer_add(bufev->output, data, size);
}

int bufferevent_write_buffer(bufferevent* bufev, evbuffer* buf) {
    return evbuffer_add_buffer(bufev->output, buf);
}

size_t bufferevent_read(bufferevent* bufev, void* data, size_t size) {
    return static_cast<size_t>(std::max(evbuffer_remove(bufev->input, data, size), 0));
}

int bufferevent_read_buffer(bufferevent* bufev, evbuffer* buf) {
    return evbuffer_add_buffer(buf, bufev->input);
}

int bufferevent_flush(bufferevent* bufev, short iotype, bufferevent_flush_mode mode) {
    return locked_hold(bufev)->flush(iotype, mode);
}

int bufferevent_enable(bufferevent* bufev, short event) {
    return locked_hold(bufev)->enable(event);
}

int bufferevent_disable(bufferevent* bufev, short event) {
    return locked_hold(bufev)->disable(event);
}

short bufferevent_get_enabled(bufferevent* bufev) {
    return locked_hold(bufev)->enabled;
}

int bufferevent_set_timeouts(bufferevent* bufev, const timeval* timeout_read,
                             const timeval* timeout_write) {
    const Bufferevent::LockedHold held{bufev};
    held->timeout_read = timeout_read != nullptr ? *timeout_read : timeval{};
    held->timeout_write = timeout_write != nullptr ? *timeout_write : timeval{};
    return held->timeouts_changed();
}

void bufferevent_settimeout(bufferevent* bufev, int timeout_read, int timeout_write) {
    const timeval reading{timeout_read, 0};
    const timeval writing{timeout_write, 0};
    bufferevent_set_timeouts(bufev, &reading, &writing);
}

void bufferevent_setwatermark(bufferevent* bufev, short events, size_t lowmark, size_t highmark) {
    const Bufferevent::LockedHold held{bufev};
    if ((events & EV_WRITE) != 0) {
        held->wm_write = {lowmark, highmark};
    }
    if ((events & EV_READ) != 0) {
        held->wm_read = {lowmark, highmark};
        held->apply_watermark();
    }
}

int bufferevent_getwatermark(bufferevent* bufev, short events, size_t* lowmark, size_t* highmark) {
    if (events != EV_READ && events != EV_WRITE) {
        return -1;
    }
    const Bufferevent::LockedHold held{bufev};
    const event_watermark& marks = events == EV_READ ? held->wm_read : held->wm_write;
    store_if_wanted(lowmark, marks.low);
    store_if_wanted(highmark, marks.high);
    return 0;
}
