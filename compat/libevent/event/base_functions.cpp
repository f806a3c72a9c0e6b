// The calls on a base that only pass on to it.

#include "compat/libevent/event/base.hpp"
#include "compat/libevent/event/services.hpp"

using namespace evloom;
using namespace evloom::libevent;

namespace {

event_base* or_current(event_base* base) noexcept {
    return base != nullptr ? base : current_base();
}

int sum_of(const event_base::Counts& counts, unsigned kinds) noexcept {
    return ((kinds & EVENT_BASE_COUNT_ACTIVE) != 0 ? counts.active : 0) +
           ((kinds & EVENT_BASE_COUNT_VIRTUAL) != 0 ? counts.virtual_events : 0) +
           ((kinds & EVENT_BASE_COUNT_ADDED) != 0 ? counts.added : 0);
}

/// Runs `action` under the base's lock. Returns 0, or -1 if there is no base or it throws.
template <typename Action>
int locked(event_base* base, Action action) {
    if (base == nullptr) {
        return -1;
    }
    const std::scoped_lock guard{base->lock};
    return zero_or_failure(action);
}

} // namespace

int event_base_loop(event_base* base, int flags) {
    return base != nullptr ? base->loop(flags) : -1;
}

int event_base_dispatch(event_base* base) {
    return event_base_loop(base, 0);
}

int event_base_loopbreak(event_base* base) {
    // Under the lock if there is one, since the loop's thread may free the base once it has ended.
    return locked(base, [base] { base->break_loop(); });
}

int event_base_loopcontinue(event_base* base) {
    return locked(base, [base] {
        base->restart_iteration();
        base->wake();
    });
}

int event_base_loopexit(event_base* base, const timeval* delay) {
    const auto exit = [](int, short, void* argument) {
        auto* exiting = static_cast<event_base*>(argument);
        locked(exiting, [exiting] { exiting->exit_loop(); });
    };
    return event_base_once(base, -1, EV_TIMEOUT, exit, base, delay);
}

int event_base_got_break(event_base* base) {
    return base->got_break() ? 1 : 0;
}

int event_base_got_exit(event_base* base) {
    const std::scoped_lock guard{base->lock};
    return base->got_exit() ? 1 : 0;
}

int event_base_once(event_base* base, int fd, short events, event_callback_fn callback,
                    void* argument, const timeval* timeout) {
    const bool waits_for_io = (events & io_bits) != 0;
    if (base == nullptr || (events & (EV_SIGNAL | EV_PERSIST)) != 0 ||
        (!waits_for_io && (events & EV_TIMEOUT) == 0)) {
        return -1;
    }
    auto* ev = static_cast<event*>(allocate(sizeof(event)));
    if (ev == nullptr) {
        return -1;
    }
    prepare(*ev, base, waits_for_io ? fd : -1, static_cast<short>(events & io_bits), callback,
            argument);
    ev->ev_evcallback.evcb_closure = static_cast<ev_uint8_t>(Turn::call_and_free);

    const std::scoped_lock guard{base->lock};
    if (!waits_for_io && (timeout == nullptr || to_nanos(*timeout) == 0)) {
        base->activate(*ev, EV_TIMEOUT);
    } else if (base->add(*ev, timeout) != 0) {
        release(ev);
        return -1;
    }
    return 0;
}

void event_base_active_by_fd(event_base* base, int fd, short events) {
    locked(base, [=] { base->activate_by_fd(fd, events); });
}

void event_base_active_by_signal(event_base* base, int sig) {
    locked(base, [=] { base->signal_events().deliver(sig, 1); });
}

event* event_base_get_running_event(event_base* base) {
    const std::scoped_lock guard{base->lock};
    return base->running_event();
}

int event_reinit(event_base* base) {
    return locked(base, [base] { base->renew_after_fork(); });
}

// Every base can be woken.
int evthread_make_base_notifiable(event_base* base) {
    return base != nullptr ? 0 : -1;
}

const char* event_base_get_method(const event_base* base) {
    return base->kernel().backend().name;
}

int event_base_priority_init(event_base* base, int count) {
    bool done = false;
    if (count >= 1 && count < EVENT_MAX_PRIORITIES) {
        locked(base, [&] { done = base->set_priority_count(count); });
    }
    return done ? 0 : -1;
}

int event_base_get_num_events(event_base* base, unsigned kinds) {
    const std::scoped_lock guard{base->lock};
    return sum_of(base->counts(), kinds);
}

int event_base_get_max_events(event_base* base, unsigned kinds, int clear) {
    const std::scoped_lock guard{base->lock};
    event_base::Counts& most = base->most();
    const int sum = sum_of(most, kinds);
    const unsigned kept = clear != 0 ? ~kinds : ~0U;
    most = {sum_of(most, kept & EVENT_BASE_COUNT_ACTIVE),
            sum_of(most, kept & EVENT_BASE_COUNT_VIRTUAL),
            sum_of(most, kept & EVENT_BASE_COUNT_ADDED)};
    return sum;
}

const timeval* event_base_init_common_timeout(event_base* base, const timeval* duration) {
    const timeval* common = nullptr;
    locked(base, [&] { common = &base->common_timeout(std::max<Nanos>(to_nanos(*duration), 0)); });
    return common;
}

int event_gettime_monotonic(event_base* base, timeval* tp) {
    if (base == nullptr || tp == nullptr) {
        return -1;
    }
    *tp = to_timeval(base->clock().read());
    return 0;
}

int event_base_update_cache_time(event_base* base) {
    base = or_current(base);
    return locked(base, [base] {
        base->drop_cached_time();
        base->now();
    });
}

int event_base_gettimeofday_cached(event_base* base, timeval* tv) {
    base = or_current(base);
    if (base == nullptr) {
        return ::gettimeofday(tv, nullptr);
    }
    const std::scoped_lock guard{base->lock};
    if (!base->caches_time_now()) {
        return ::gettimeofday(tv, nullptr);
    }
    base->now();
    *tv = to_timeval(base->clock().wall_now());
    return 0;
}

int event_base_get_npriorities(event_base* eb) {
    eb = or_current(eb);
    return eb != nullptr ? eb->priority_count() : -1;
}
