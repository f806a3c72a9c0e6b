// Adding, removing and activating events.

#include "compat/libevent/event/base.hpp"
#include "compat/libevent/event/debug_mode.hpp"
#include "compat/libevent/event/rough_clock.hpp"

#include <cerrno>

using namespace evloom;
using namespace evloom::libevent;

namespace {

constexpr int timer_expired = core::bits(Events::timer);

int interest_of(const event& ev, const evloom_backend& backend) noexcept {
    const bool sees_close = (backend.capabilities & EVLOOM_CAN_PEER_CLOSE) != 0;
    const bool edge =
        (ev.ev_events & EV_ET) != 0 && (backend.capabilities & EVLOOM_CAN_EDGE_TRIGGER) != 0;
    return to_readiness(ev.ev_events & (sees_close ? io_bits : EV_READ | EV_WRITE)) |
           (edge ? EVLOOM_EDGE : 0);
}

int waited_for(const event& ev) noexcept {
    return (has_flag(ev, EVLIST_INSERTED) ? ev.ev_events & (io_bits | EV_SIGNAL) : 0) |
           (head_of(ev).slot != 0 ? EV_TIMEOUT : 0);
}

/// Runs `action` on the event's base, under its lock. Returns -1 for an event that has none.
template <typename Action>
int with_base(event* ev, const char* function, Action action) {
    event_base* base = ev->ev_base;
    if (base == nullptr) [[unlikely]] {
        log(EVENT_LOG_WARN, "%s: the event has no base", function);
        return -1;
    }
    if (debug_mode) [[unlikely]] {
        check_assigned(*ev, function);
    }
    if (base->lock.handle() == nullptr) [[likely]] {
        return action(*base);
    }
    const std::scoped_lock guard{base->lock};
    return action(*base);
}

int delete_event(event* ev, event_base::Blocking blocking) {
    // Programs delete and free idle events after their base.
    if (threading.locks.alloc == nullptr && !is_busy(*ev) && ev->ev_base != nullptr &&
        !debug_mode) {
        return 0;
    }
    return with_base(ev, "event_del", [=](event_base& base) {
        base.remove(*ev, blocking);
        return 0;
    });
}

[[gnu::noinline]] int pending_in_full(const event* ev, short events, timeval* tv) {
    const auto ask = [=](event_base& base) {
        const int flags = base.pending_flags(*ev) & events & (EV_TIMEOUT | io_bits | EV_SIGNAL);
        if (tv != nullptr && (flags & EV_TIMEOUT) != 0) {
            *tv = base.wall_deadline(*ev);
        }
        return flags;
    };
    return std::max(with_base(const_cast<event*>(ev), "event_pending", ask), 0);
}

int finalize_event(event* ev, Turn turn, event_finalize_callback_fn finalizer) {
    return with_base(ev, "event_finalize", [=](event_base& base) {
        base.finalize(*ev, turn, finalizer);
        return 0;
    });
}

} // namespace

int event_base::add(event& ev, const timeval* timeout) noexcept {
    if (refuses(ev)) [[unlikely]] {
        return &ev == doomed_ ? 0 : -1;
    }
    if (timeout == nullptr) {
        return add_until(ev, nullptr);
    }
    const Nanos length = to_nanos(*timeout);
    const Nanos deadline = core::plus(start_of(*timeout, length), length);
    const int result = add_until(ev, &deadline);
    if (result == 0 && (ev.ev_events & EV_SIGNAL) == 0) {
        times_of(ev).interval = length;
    }
    return result;
}

// The engine's timers cost the same whatever their length. What a common timeout can still save is
// the exact clock, which outside callbacks is most of the cost.
Nanos event_base::start_of(const timeval& timeout, Nanos length) noexcept {
    return is_common_timeout(timeout) && !may_cache_time_ && length >= rough_from_
               ? RoughClock::latest()
               : now();
}

int event_base::add_until(event& ev, const Nanos* deadline) noexcept {
    Head& head = head_of(ev);
    // libevent takes an active event for one that is inserted.
    const bool inserts = (ev.ev_events & (io_bits | EV_SIGNAL)) != 0 &&
                         !has_flag(ev, EVLIST_INSERTED) && !is_active(ev);
    update_priority(ev);
    try {
        if (inserts) {
            insert(ev);
        }
        if (deadline != nullptr && !try_start_timer(head, *deadline)) {
            start_timer(head, *deadline);
        }
    } catch (const std::exception& failure) {
        if (inserts) {
            extract(ev);
        }
        report(failure);
        return -1;
    }
    if (deadline != nullptr) {
        times_of(ev).deadline = *deadline;
        set_flag(ev, EVLIST_TIMEOUT);
        // The timeout that made it active is replaced too. Readiness is reported again.
        if (const int events = pending_events(head);
            events != 0 &&
            ((events & timer_expired) != 0 || (flags_for(ev, events) & EV_TIMEOUT) != 0)) {
            cancel_turn(ev);
        }
        if (*deadline < wakes_at_) [[unlikely]] {
            wake();
        }
    }
    note_counts();
    return 0;
}

[[gnu::noinline]] void event_base::insert(event& ev) {
    const int number = ev.ev_fd;
    const bool is_signal = (ev.ev_events & io_bits) == 0;
    head_of(ev).error = 0;
    if (is_signal) {
        signal_events_.insert(ev, number);
    } else if (number >= 0) {
        watch(ev, number);
    }
    // Programs add an event for descriptor -1 to keep the loop running.
    if (is_signal || number < 0) {
        add_references(1);
    }
    inserted_number(ev) = number;
    set_flag(ev, EVLIST_INSERTED);
}

void event_base::watch(event& ev, int fd) {
    Head& head = head_of(ev);
    const int interest = interest_of(ev, kernel().backend());
    // libevent has no word for a number that names another file. It tells the kernel of all new
    // interest, so programs get away with reusing a number then.
    const bool reopened = events_wanted(fd) == 0 || (interest & ~events_wanted(fd)) != 0;
    if (debug_mode) [[unlikely]] {
        check_triggering(ev, events_wanted(fd) == 0);
    }
    io_place(ev) = kernel().attach_checked_io(head, fd, interest, reopened);
    // A file that is always ready would keep the loop from looking for other events.
    const int at_once = clear_pending(head);
    if (at_once != 0 && (interest & EVLOOM_EDGE) != 0) {
        activate_later(ev, flags_for(ev, at_once));
    }
}

// The opposite of insert().
void event_base::extract(event& ev) noexcept {
    if (!has_flag(ev, EVLIST_INSERTED)) {
        return;
    }
    clear_flag(ev, EVLIST_INSERTED);
    const int number = inserted_number(ev);
    const bool is_signal = (ev.ev_events & EV_SIGNAL) != 0;
    if (is_signal) {
        signal_events_.erase(ev, number);
    }
    if (is_signal || number < 0) {
        add_references(-1);
    } else if (head_of(ev).error == 0) {
        detach_io(head_of(ev), number, io_place(ev));
    }
    // A wait in progress may hold the file open.
    wake();
}

// Makes the event neither pending nor active.
void event_base::withdraw(event& ev) noexcept {
    if (has_flag(ev, EVLIST_INSERTED | EVLIST_ACTIVE_LATER)) {
        unlist(ev);
        extract(ev);
    }
    stop_timer(head_of(ev));
    clear_flag(ev, EVLIST_TIMEOUT | EVLIST_ACTIVE);
    if ((ev.ev_events & EV_PERSIST) == 0) {
        times_of(ev).interval = 0;
    }
}

void event_base::cancel_turn(event& ev) noexcept {
    const int events = clear_pending(head_of(ev));
    clear_flag(ev, EVLIST_ACTIVE);
    // What the kernel will not say a second time stays.
    if ((events & core::bits(Events::error)) != 0 ||
        (flags_for(ev, events & ~by_hand) & EV_ET) != 0) [[unlikely]] {
        feed(head_of(ev), events & ~(by_hand | timer_expired));
    }
}

void event_base::remove(event& ev, Blocking blocking) {
    if (has_flag(ev, EVLIST_FINALIZING | being_repeated)) [[unlikely]] {
        if (has_flag(ev, EVLIST_FINALIZING)) {
            return;
        }
        clear_flag(ev, being_repeated);
        repeated_ = nullptr;
    }
    withdraw(ev);
    if (lock.handle() == nullptr) [[likely]] {
        return;
    }
    if (!has_events()) {
        wake();
    }
    const bool finalizable = (ev.ev_events & EV_FINALIZE) != 0;
    if (&ev == running_ && call_ended_ != nullptr && !in_loop_thread() &&
        (blocking == Blocking::always ||
         (blocking == Blocking::unless_finalizable && !finalizable))) {
        await_callback(ev);
    }
}

// The callback cannot add or activate the event meanwhile, or it would outlast its removal.
[[gnu::noinline]] void event_base::await_callback(const event& ev) {
    doomed_ = &ev;
    call_is_awaited_ = true;
    for (const unsigned before = awaited_calls_; awaited_calls_ == before;) {
        threading.conditions.wait_condition(call_ended_, lock.handle(), nullptr);
    }
}

void event_base::forget(const event& ev) noexcept {
    if (&ev == doomed_) {
        doomed_ = nullptr;
    }
}

void event_base::remove_timeout(event& ev) noexcept {
    Head& head = head_of(ev);
    if (head.slot == 0) {
        return;
    }
    clear_deadline(head);
    clear_flag(ev, EVLIST_TIMEOUT);
    times_of(ev).interval = 0;
    if (!has_events()) {
        wake();
    }
}

void event_base::activate(event& ev, int what) noexcept {
    if (refuses(ev)) [[unlikely]] {
        return;
    }
    Head& head = head_of(ev);
    const bool again = (pending_events(head) & by_hand) != 0 || has_flag(ev, EVLIST_ACTIVE_LATER);
    ev.ev_res = static_cast<short>(again ? ev.ev_res | what : what);
    unlist(ev);
    update_priority(ev);
    try {
        feed(head, by_hand);
        set_flag(ev, EVLIST_ACTIVE);
    } catch (const std::bad_alloc&) {
        list_for_later(ev);
    }
    note_counts();
    wake();
}

void event_base::activate_later(event& ev, int what) noexcept {
    if (is_active(ev) && !has_flag(ev, EVLIST_ACTIVE_LATER)) {
        activate(ev, what);
    } else if (!refuses(ev)) {
        ev.ev_res = static_cast<short>(is_active(ev) ? ev.ev_res | what : what);
        list_for_later(ev);
        note_counts();
        wake();
    }
}

void event_base::put_timeouts_last() noexcept {
    // The link of the list for later is free in these events, so the walk needs no memory.
    TAILQ_HEAD(, event_callback) expired = TAILQ_HEAD_INITIALIZER(expired);
    const auto collect = [&](Head& head) {
        if (is_event(head) && pending_events(head) == timer_expired &&
            !has_flag(event_of(head), EVLIST_ACTIVE_LATER)) {
            TAILQ_INSERT_TAIL(&expired, &event_of(head).ev_evcallback, evcb_active_next);
        }
    };
    visit_pending(std::ref(collect));
    event_callback* listed = nullptr;
    TAILQ_FOREACH(listed, &expired, evcb_active_next) {
        Head& head = head_of(*reinterpret_cast<event*>(listed));
        feed(head, clear_pending(head));
    }
}

void event_base::list_for_later(event& ev) noexcept {
    if (!has_flag(ev, EVLIST_ACTIVE_LATER)) {
        TAILQ_INSERT_TAIL(&later_, &ev.ev_evcallback, evcb_active_next);
        set_flag(ev, EVLIST_ACTIVE_LATER);
        ++later_count_;
    }
}

void event_base::unlist(event& ev) noexcept {
    if (has_flag(ev, EVLIST_ACTIVE_LATER)) [[unlikely]] {
        TAILQ_REMOVE(&later_, &ev.ev_evcallback, evcb_active_next);
        clear_flag(ev, EVLIST_ACTIVE_LATER);
        --later_count_;
    }
}

void event_base::activate_listed() noexcept {
    try {
        while (auto* ev = reinterpret_cast<event*>(TAILQ_FIRST(&later_))) {
            update_priority(*ev);
            feed(head_of(*ev), by_hand);
            set_flag(*ev, EVLIST_ACTIVE);
            unlist(*ev);
        }
    } catch (const std::bad_alloc&) {
        // The others follow when these have made room.
    }
}

void event_base::finalize(event& ev, Turn turn, event_finalize_callback_fn finalizer) {
    if (has_flag(ev, EVLIST_FINALIZING)) {
        return;
    }
    remove(ev, Blocking::never);
    forget(ev);
    ev.ev_evcallback.evcb_closure = static_cast<ev_uint8_t>(turn);
    ev.ev_evcallback.evcb_cb_union.evcb_evfinalize = finalizer;
    activate(ev, EV_FINALIZE);
    set_flag(ev, EVLIST_FINALIZING);
}

int event_base::flags_for(const event& ev, int events) const noexcept {
    int ready = ((events & EVLOOM_READ) != 0 ? EV_READ : 0) |
                ((events & EVLOOM_WRITE) != 0 ? EV_WRITE : 0) |
                ((events & EVLOOM_CLOSED) != 0 ? EV_CLOSED : 0);
    const bool edge = (ev.ev_events & EV_ET) != 0 && ready != 0 &&
                      (kernel().backend().capabilities & EVLOOM_CAN_EDGE_TRIGGER) != 0;
    if (edge) {
        ready |= EV_ET;
    }
    if (times_out(ev, events)) {
        ready = EV_TIMEOUT | (edge ? ready : 0);
    }
    return ready | ((events & by_hand) != 0 ? ev.ev_res : 0);
}

int event_base::active_flags(const event& ev) noexcept {
    return flags_for(ev, pending_events(head_of(ev)) |
                             (has_flag(ev, EVLIST_ACTIVE_LATER) ? by_hand : 0));
}

int event_base::pending_flags(const event& ev) noexcept {
    return (times_out(ev, pending_events(head_of(ev))) ? 0 : waited_for(ev)) | active_flags(ev);
}

timeval event_base::wall_deadline(const event& ev) noexcept {
    const Nanos left = core::minus(times_of(ev).deadline, now());
    return to_timeval(std::max<Nanos>(core::plus(clock().wall_now(), left), 0));
}

void event_base::note_counts() noexcept {
    const Counts present = counts();
    most_.active = std::max(most_.active, present.active);
    most_.added = std::max(most_.added, present.added);
}

[[gnu::flatten]] int event_add(event* ev, const timeval* timeout) {
    return with_base(ev, "event_add", [=](event_base& base) { return base.add(*ev, timeout); });
}

[[gnu::flatten]] int event_del(event* ev) {
    return delete_event(ev, event_base::Blocking::unless_finalizable);
}

int event_del_block(event* ev) {
    return delete_event(ev, event_base::Blocking::always);
}

int event_del_noblock(event* ev) {
    return delete_event(ev, event_base::Blocking::never);
}

int event_remove_timer(event* ev) {
    return with_base(ev, "event_remove_timer", [=](event_base& base) {
        base.remove_timeout(*ev);
        return 0;
    });
}

[[gnu::flatten]] void event_active(event* ev, int res, short ncalls) {
    with_base(ev, "event_active", [=](event_base& base) {
        // The header calls `ncalls` ignored, but libevent heeds it for signals.
        if ((ev->ev_events & EV_SIGNAL) != 0 && !is_active(*ev)) {
            calls_owed(*ev) = static_cast<unsigned>(std::max<short>(ncalls, 0));
        }
        base.activate(*ev, res);
        return 0;
    });
}

int event_pending(const event* ev, short events, timeval* tv) {
    if (threading.locks.alloc != nullptr || debug_mode || is_active(*ev) ||
        (tv != nullptr && is_busy(*ev))) {
        return pending_in_full(ev, events, tv);
    }
    return waited_for(*ev) & events;
}

int event_finalize(unsigned, event* ev, event_finalize_callback_fn finalizer) {
    return finalize_event(ev, Turn::finalize, finalizer);
}

int event_free_finalize(unsigned, event* ev, event_finalize_callback_fn finalizer) {
    return finalize_event(ev, Turn::finalize_and_free, finalizer);
}

void event_free(event* ev) {
    if (ev == nullptr) {
        return;
    }
    if (ev->ev_base != nullptr && (threading.locks.alloc != nullptr || is_busy(*ev))) {
        event_base& base = *ev->ev_base;
        const std::scoped_lock guard{base.lock};
        clear_flag(*ev, EVLIST_FINALIZING);
        base.remove(*ev, event_base::Blocking::unless_finalizable);
        base.forget(*ev);
    }
    if (debug_mode) [[unlikely]] {
        note_unassigned(*ev);
    }
    release(ev);
}
