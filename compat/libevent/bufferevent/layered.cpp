#include "compat/libevent/bufferevent/layered.hpp"

namespace evloom::libevent {

Layered::Layered(event_base* base, Bufferevent& lower, int options)
    : Bufferevent{base, -1, 0, options, &lower}, below{lower} {}

Layered::~Layered() {
    if (retired()) {
        bufferevent_decref(&below);
    }
}

void Layered::attach() {
    const LockedHold lower{&below};
    lower->retain();
    bufferevent_setcb(&below, on_data<EV_READ>, on_data<EV_WRITE>, on_event, this);
    lower->enable(both_directions);
    lower->pause(EV_READ, Pause::layer);
}

void Layered::let_read(bool wanted) {
    locked_hold(&below)->set_paused(EV_READ, Pause::layer, !wanted);
}

void Layered::unlink() noexcept {
    const LockedHold lower{&below};
    if (has_option(BEV_OPT_CLOSE_ON_FREE)) {
        // The program may have freed it too, in the belief that it had to.
        if (!lower->freed()) {
            lower->free();
        }
        return;
    }
    if (lower->cbarg == this) {
        bufferevent_setcb(&below, nullptr, nullptr, nullptr, nullptr);
    }
    lower->resume(EV_READ, Pause::layer);
}

int Layered::fd() const noexcept {
    return bufferevent_getfd(&below);
}

int Layered::set_fd(int fd) {
    return bufferevent_setfd(&below, fd);
}

int Layered::set_connecting_fd(int fd) {
    return locked_hold(&below)->set_connecting_fd(fd);
}

std::size_t Layered::room_below() const noexcept {
    const Locked locked{below};
    return room_in(*below.output, below.wm_write.high);
}

template <short Direction>
void Layered::on_data(bufferevent*, void* self) {
    auto& layer = *static_cast<Layered*>(self);
    const LockedHold hold{&layer};
    if (!layer.retired()) {
        layer.ready(Direction, true);
    }
}

void Layered::on_event(bufferevent*, short what, void* self) {
    auto& layer = *static_cast<Layered*>(self);
    const LockedHold hold{&layer};
    if (!layer.retired()) {
        layer.event_below(what);
    }
}

} // namespace evloom::libevent
