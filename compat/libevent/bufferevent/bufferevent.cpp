#include "compat/libevent/bufferevent/bufferevent.hpp"

#include "compat/libevent/bufferevent/rate_limits.hpp"
#include "compat/libevent/common/log.hpp"
#include "compat/libevent/event/services.hpp"
#include "compat/libevent/util/address_lookup.hpp"

namespace evloom::libevent {
namespace {

/// How often a read callback is reminded of a full input from which it takes nothing, and how
/// long a direction rests.
constexpr timeval recall_interval{0, 10'000};

[[noreturn]] void refuse_options(const char* why) {
    throw std::system_error{std::make_error_code(std::errc::invalid_argument), why};
}

} // namespace

// Life

Bufferevent::Bufferevent(event_base* base, int fd, short io, int options, Bufferevent* lock_source)
    : bufferevent{}, options_{static_cast<std::uint8_t>(options)} {
    if (has_option(BEV_OPT_UNLOCK_CALLBACKS) && !has_option(BEV_OPT_DEFER_CALLBACKS)) {
        refuse_options("BEV_OPT_UNLOCK_CALLBACKS needs BEV_OPT_DEFER_CALLBACKS");
    }
    ev_base = base;
    input = &input_;
    output = &output_;
    enabled = EV_WRITE;
    assign_events(fd, io);
    if (has_option(BEV_OPT_THREADSAFE)) {
        provide_lock(lock_source);
    }
    // Made now, since a callback that cannot be deferred later is lost.
    if (has_option(BEV_OPT_DEFER_CALLBACKS)) {
        deferral_ = new_deferral();
        if (deferral_ == nullptr) {
            throw std::bad_alloc{};
        }
    }
}

Bufferevent::~Bufferevent() {
    if (deferral_ != nullptr) {
        event_free(deferral_);
    }
}

void Bufferevent::provide_lock(Bufferevent* source) {
    if (lock_) {
        return;
    }
    if (source != nullptr) {
        source->provide_lock(source->underlying());
        lock_ = source->lock_;
    } else if (const boost::intrusive_ptr made{new SharedLock}; made->enable()) {
        lock_ = made;
    } else {
        refuse_options("BEV_OPT_THREADSAFE needs locks, as from evthread_use_pthreads()");
    }
    for (evbuffer* buffer : {&input_, &output_}) {
        if (buffer->lock.handle() == nullptr) {
            buffer->lock.share(lock_->handle());
        }
    }
}

void Bufferevent::release() noexcept {
    const Locked locked{*this};
    drop_reference();
}

void Bufferevent::free() noexcept {
    readcb = writecb = nullptr;
    errorcb = nullptr;
    cbarg = nullptr;
    freed_ = true;
    cancel_lookup();
    disowned();
    // Its reference would be lost if the loop never ran again.
    if (std::exchange(deferring_, false)) {
        event_del_noblock(deferral_);
        drop_reference();
    }
    drop_reference();
}

// A callback of one of the events may be waiting for the lock in the loop's thread. The finaliser
// runs after it. Programs also count on the memory, and the descriptor, lasting until then.
[[gnu::noinline]] void Bufferevent::retire() noexcept {
    if (std::exchange(retired_, true)) {
        return;
    }
    unlink();
    limits_.reset();
    if (event_get_base(&ev_read) != nullptr) {
        event_del_noblock(&ev_write);
        event_finalize(0, &ev_read, finalize);
    } else if (!lock_) {
        finalize(nullptr, this);
    }
}

void Bufferevent::finalize(event*, void* self) {
    auto* finished = static_cast<Bufferevent*>(self);
    {
        // The thread that dropped the last reference may not have let go yet.
        const Locked locked{*finished};
    }
    delete finished;
}

// Directions

int Bufferevent::enable(short directions) {
    enabled = static_cast<short>(enabled | directions);
    int result = 0;
    for (const short direction : each_direction) {
        if ((directions & direction) != 0 && going(direction) && start(direction) != 0) {
            result = -1;
        }
    }
    return result;
}

int Bufferevent::disable(short directions) {
    enabled = static_cast<short>(enabled & ~directions);
    for (const short direction : each_direction) {
        if ((directions & direction) != 0 && !retired_) {
            stop(direction);
        }
    }
    return 0;
}

void Bufferevent::pause(short direction, Pause reason) {
    const bool was_paused = paused(direction);
    pauses_[index_of(direction)] |= static_cast<std::uint8_t>(reason);
    if (!was_paused && !retired_) {
        stop(direction);
    }
}

void Bufferevent::resume(short direction, Pause reason) {
    const bool was_paused = paused(direction);
    pauses_[index_of(direction)] &= static_cast<std::uint8_t>(~static_cast<unsigned>(reason));
    if (was_paused && going(direction)) {
        start(direction);
    }
}

[[gnu::noinline]] void Bufferevent::rest(short direction) {
    if (deferring_ || (claim_deferral() && event_add(deferral_, &recall_interval) == 0)) {
        pause(direction, Pause::rest);
    }
}

[[gnu::noinline]] void Bufferevent::apply_watermark() {
    input_.set_interest(wm_read.high != 0 ? Interest::all : Interest::none);
    set_paused(EV_READ, Pause::watermark, input_room() == 0);
}

[[gnu::flatten]] void Bufferevent::evbuffer_changed(evbuffer& buffer, std::size_t added,
                                                    std::size_t removed) {
    if (retired_) {
        return;
    }
    if (&buffer == &output_) {
        if (added > 0) {
            const LockedHold hold{this};
            output_added();
        }
    } else if (wm_read.high != 0 || paused(EV_READ)) {
        const LockedHold hold{this};
        apply_watermark();
        if (removed > 0) {
            input_removed();
        }
    }
}

// Events

void Bufferevent::assign_events(int fd, short io) noexcept {
    // With EV_FINALIZE no event_del() waits for a callback, which may be waiting for our lock.
    constexpr short always = EV_PERSIST | EV_FINALIZE;
    event_assign(&ev_read, ev_base, fd, static_cast<short>(always | (io & EV_READ)),
                 on_event<EV_READ>, this);
    event_assign(&ev_write, ev_base, fd, static_cast<short>(always | (io & EV_WRITE)),
                 on_event<EV_WRITE>, this);
}

template <short Direction>
[[gnu::flatten]] void Bufferevent::on_event(int, short what, void* self) {
    const LockedHold held{static_cast<Bufferevent*>(self)};
    if (held->retired_) {
        return;
    }
    const bool guessed = held->due_soon(Direction);
    held->soon_ &= ~Direction;
    if (what != EV_TIMEOUT) {
        held->ready_in_[index_of(Direction)] =
            static_cast<std::uint16_t>(iteration_of(*held->event_for(Direction).ev_base));
        held->ready(Direction, !guessed);
    } else if (held->timeout_for(Direction) != nullptr) {
        held->expire(Direction);
    } else {
        event_remove_timer(&held->event_for(Direction));
    }
}

// Progress that has reached a layer below may wait there, in a deferred callback or at a lower
// priority. The timeout counts only if that progress does not start it anew.
[[gnu::noinline]] void Bufferevent::expire(short direction) {
    overdue_ = direction;
    if (underlying() != nullptr) {
        catch_up();
    }
    if (std::exchange(overdue_, 0) != 0) {
        timed_out(direction);
    }
}

void Bufferevent::catch_up() {
    if (underlying() != nullptr) {
        const LockedHold lower{underlying()};
        lower->catch_up();
        if ((lower->due_directions_ | lower->due_events_) != 0 && lower->deferring_) {
            event_del_noblock(lower->deferral_);
            lower->call_deferred();
        }
    }
    for (const short direction : each_direction) {
        const event& event = event_for(direction);
        if (due_soon(direction)) {
            ready(direction, false);
        } else if (event.ev_base != nullptr && is_reported_ready(event)) {
            // This takes the event's turn away, since a second read or write might block.
            unwatch(direction);
            watch(direction);
            ready(direction, true);
        }
    }
}

const timeval* Bufferevent::timeout_for(short direction) const noexcept {
    const timeval& timeout = direction == EV_READ ? timeout_read : timeout_write;
    return timeout.tv_sec != 0 || timeout.tv_usec != 0 ? &timeout : nullptr;
}

[[gnu::noinline]] int Bufferevent::watch(short direction) noexcept {
    if (retired_) {
        return -1;
    }
    // event_add() takes an active event for one that is watching already.
    const bool soon = due_soon(direction);
    if (soon) {
        unwatch(direction);
    }
    const int result = event_add(&event_for(direction), timeout_for(direction));
    if (soon) {
        ready_soon(direction);
    }
    return result;
}

void Bufferevent::unwatch(short direction) noexcept {
    // Otherwise the event would remember the timeout, and add itself when it is next activated.
    if (timeout_for(direction) != nullptr) {
        event_remove_timer(&event_for(direction));
    }
    event_del(&event_for(direction));
    soon_ = static_cast<short>(soon_ & ~direction);
    overdue_ = static_cast<short>(overdue_ & ~direction);
}

bool Bufferevent::had_turn(short direction) noexcept {
    event_base* base = event_for(direction).ev_base;
    return base == nullptr ||
           ready_in_[index_of(direction)] == static_cast<std::uint16_t>(iteration_of(*base));
}

void Bufferevent::ready_soon(short direction) noexcept {
    event& event = event_for(direction);
    if (retired_ || event.ev_base == nullptr) {
        return;
    }
    soon_ = static_cast<short>(soon_ | direction);
    // One turn each is no limit if every callback makes a new bufferevent.
    const bool is_first = ready_in_[index_of(direction)] == never_ready;
    if (had_turn(direction) || (is_first && !take_extra_turn(*event.ev_base))) {
        activate_later(event, direction);
    } else {
        event_active(&event, direction, 1);
    }
}

int Bufferevent::restart_timeout(short direction) noexcept {
    overdue_ = static_cast<short>(overdue_ & ~direction);
    const bool waiting = going(direction) && (direction == EV_READ || !output_.bytes.empty());
    if (waiting && timeout_for(direction) != nullptr) {
        return watch(direction);
    }
    // A timeout that has expired, and waits for its turn, can only be replaced.
    if (timeout_for(direction) != nullptr &&
        event_pending(&event_for(direction), EV_TIMEOUT, nullptr) != 0) {
        watch(direction);
    }
    return retired_ ? 0 : event_remove_timer(&event_for(direction));
}

void Bufferevent::keep_write_timeout() noexcept {
    if (timeout_for(EV_WRITE) != nullptr && event_pending(&ev_write, EV_TIMEOUT, nullptr) == 0) {
        restart_timeout(EV_WRITE);
    }
}

int Bufferevent::timeouts_changed() {
    return restart_timeout(EV_READ) | restart_timeout(EV_WRITE);
}

int Bufferevent::set_priority(int priority) noexcept {
    int result = 0;
    for (const short direction : each_direction) {
        // An active event cannot change its priority, and the program did not activate this one.
        event& event = event_for(direction);
        const bool soon = due_soon(direction);
        const bool added = soon && direction == EV_READ && going(EV_READ);
        if (soon) {
            unwatch(direction);
        }
        result |= event_priority_set(&event, priority);
        if (added) {
            watch(direction);
        }
        if (soon) {
            ready_soon(direction);
        }
    }
    if (result == 0 && deferral_ != nullptr) {
        event_priority_set(deferral_, priority);
    }
    return result;
}

int Bufferevent::set_base(event_base* base) noexcept {
    ev_base = base;
    if (deferral_ != nullptr) {
        event_base_set(base, deferral_);
    }
    return event_base_set(base, &ev_read) == 0 ? event_base_set(base, &ev_write) : -1;
}

// Callbacks

void Bufferevent::trigger(short directions, int options) {
    const bool always = (options & BEV_TRIG_IGNORE_WATERMARKS) != 0;
    const bool later = ((options | options_) & BEV_OPT_DEFER_CALLBACKS) != 0;
    if ((directions & EV_READ) != 0 && readcb != nullptr &&
        (always || input_.bytes.size() >= wm_read.low)) {
        if (later) {
            due_directions_ |= EV_READ;
            defer_calls();
        } else {
            call_reader(false);
        }
    }
    if ((directions & EV_WRITE) != 0 && writecb != nullptr &&
        (always || output_.bytes.size() <= wm_write.low)) {
        if (later) {
            due_directions_ |= EV_WRITE;
            defer_calls();
        } else {
            call_recorded(writecb, this, cbarg);
        }
    }
}

void Bufferevent::trigger_event(short what, int options) {
    if (errorcb == nullptr) {
        return;
    }
    if (((options | options_) & BEV_OPT_DEFER_CALLBACKS) != 0) {
        due_events_ = static_cast<short>(due_events_ | what);
        due_errno_ = static_cast<short>(errno);
        defer_calls();
    } else {
        call_recorded(errorcb, this, what, cbarg);
    }
}

[[gnu::noinline]] void Bufferevent::give_up(short direction, int what, std::error_code error) {
    disable(direction);
    if (error) {
        errno = errno_of(error);
    }
    trigger_event(while_going(direction, what));
}

// No more data will come to a full input and bring the next call. So libevent calls again, without
// end. Here that is slowed down while it achieves nothing.
void Bufferevent::call_reader(bool deferred) {
    const std::size_t before = input_.bytes.size();
    call_out(deferred, readcb);
    if (!stuck_at_watermark()) {
        return;
    }
    recall_ = true;
    if (input_.bytes.size() < before) {
        defer_calls();
    } else if (!deferring_ && claim_deferral()) {
        event_add(deferral_, &recall_interval);
    }
}

bool Bufferevent::stuck_at_watermark() const noexcept {
    return input_room() == 0 && (enabled & EV_READ) != 0 && readcb != nullptr &&
           input_.bytes.size() >= wm_read.low;
}

event* Bufferevent::new_deferral() noexcept {
    const auto callback = [](int, short, void* self) {
        locked_hold(static_cast<Bufferevent*>(self))->call_deferred();
    };
    event* made = event_new(ev_base, -1, EV_FINALIZE, callback, this);
    if (made != nullptr && made->ev_base != nullptr) {
        event_priority_set(made, event_get_priority(&ev_read));
    }
    return made;
}

[[gnu::noinline]] bool Bufferevent::claim_deferral() noexcept {
    if (deferral_ == nullptr) {
        deferral_ = new_deferral();
    }
    if (deferral_ == nullptr || deferral_->ev_base == nullptr || retired_) {
        log(EVENT_LOG_WARN, "a callback of a bufferevent cannot be deferred");
        return false;
    }
    if (!std::exchange(deferring_, true)) {
        retain();
    }
    return true;
}

[[gnu::noinline]] void Bufferevent::defer_calls() noexcept {
    if (claim_deferral()) {
        defer(*deferral_);
    }
}

void Bufferevent::call_deferred() {
    if (!std::exchange(deferring_, false)) {
        return;
    }
    drop_reference();
    for (const short direction : each_direction) {
        resume(direction, Pause::rest);
    }
    const auto take = [](short& due, int which) {
        const auto taken = static_cast<short>(due & which);
        due = static_cast<short>(due & ~which);
        return taken;
    };
    if (take(due_events_, BEV_EVENT_CONNECTED) != 0 && errorcb != nullptr) {
        call_out(true, errorcb, short{BEV_EVENT_CONNECTED});
    }
    const bool recalled = std::exchange(recall_, false) && stuck_at_watermark();
    if ((take(due_directions_, EV_READ) != 0 || recalled) && readcb != nullptr) {
        call_reader(true);
    }
    if (take(due_directions_, EV_WRITE) != 0 && writecb != nullptr) {
        call_out(true, writecb);
    }
    if (const short what = take(due_events_, ~0); what != 0 && errorcb != nullptr) {
        errno = due_errno_;
        call_out(true, errorcb, what);
    }
}

template <typename Callback, typename... Arguments>
void Bufferevent::call_out(bool deferred, Callback callback, Arguments... arguments) {
    void* const context = cbarg;
    if (deferred && lock_ != nullptr && has_option(BEV_OPT_UNLOCK_CALLBACKS)) {
        const AtExit relock{[this] { lock_->lock(); }};
        lock_->unlock();
        call_recorded(callback, this, arguments..., context);
    } else {
        call_recorded(callback, this, arguments..., context);
    }
}

} // namespace evloom::libevent
