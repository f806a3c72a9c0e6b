#pragma once

// What all kinds of bufferevent share: lock, references, callbacks, watermarks and timeouts.

#include "compat/libevent/buffer/evbuffer.hpp"
#include "compat/libevent/common/log.hpp"
#include "compat/libevent/common/scope.hpp"

#include <evloom/hold.hpp>
#include <evloom/net/transport.hpp>

#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>

#include <array>
#include <cerrno>
#include <memory>

namespace evloom::libevent {

class PendingLookup;
struct RateLimits;

/// A "direction" is EV_READ or EV_WRITE, and "directions" may be both.
inline constexpr std::array<short, 2> each_direction{EV_READ, EV_WRITE};
inline constexpr short both_directions = EV_READ | EV_WRITE;

constexpr std::size_t index_of(short direction) noexcept {
    return direction == EV_READ ? 0 : 1;
}

/// BEV_EVENT_READING or BEV_EVENT_WRITING, with `what`.
constexpr short while_going(short direction, int what) noexcept {
    return static_cast<short>(what |
                              (direction == EV_READ ? BEV_EVENT_READING : BEV_EVENT_WRITING));
}

/// Why a direction rests although the program has enabled it.
enum class Pause : std::uint8_t {
    watermark = 1,
    own_limit = 2,
    group_limit = 4,
    lookup = 8,
    /// The bufferevent on top of this one does not read.
    layer = 16,
    /// See Bufferevent::rest().
    rest = 32,
};

/// Unless they say otherwise, its functions need a LockedHold. The fields of the C struct are the
/// only record of what they stand for, since programs read and write them.
class EVLOOM_API Bufferevent : public bufferevent, public Hooked, private evbuffer::Owner {
public:
    /// Holds the lock.
    class Locked {
    public:
        explicit Locked(const Bufferevent& owner) noexcept : lock_{owner.lock()} {
            if (lock_ != nullptr) {
                lock_->lock();
            }
        }
        Locked(const Locked&) = delete;
        Locked& operator=(const Locked&) = delete;
        ~Locked() {
            if (lock_ != nullptr) {
                lock_->unlock();
            }
        }

    private:
        // The bufferevent may be given a lock in the meantime.
        const Lock* lock_;
    };

    /// Holds the lock and a reference, so the program may be called.
    class LockedHold {
    public:
        explicit LockedHold(bufferevent* held) noexcept
            : held_{of(held)}, locked_{held_}, hold_{held_} {}

        Bufferevent* operator->() const noexcept { return &held_; }
        Bufferevent& operator*() const noexcept { return held_; }

    private:
        Bufferevent& held_;
        Locked locked_;
        evloom::Hold<Bufferevent> hold_;
    };

    static Bufferevent& of(bufferevent* base) noexcept { return *static_cast<Bufferevent*>(base); }

    Bufferevent(const Bufferevent&) = delete;
    Bufferevent& operator=(const Bufferevent&) = delete;
    virtual ~Bufferevent();

    // Life

    void retain() noexcept final { ++references_; }
    /// drop_reference() for a caller that may not hold the lock.
    void release() noexcept final;
    /// With the last one it stops, and the loop destroys it later. Returns true in that case.
    bool drop_reference() noexcept {
        const bool last = --references_ == 0;
        if (last) {
            retire();
        }
        return last;
    }
    /// bufferevent_free().
    void free() noexcept;
    bool freed() const noexcept { return freed_; }
    bool retired() const noexcept { return retired_; }
    bool has_option(int option) const noexcept { return (options_ & option) != 0; }
    /// Null if it has none. Needs no LockedHold.
    const Lock* lock() const noexcept { return lock_.get(); }

    // Directions

    int enable(short directions);
    int disable(short directions);
    void pause(short direction, Pause reason);
    void resume(short direction, Pause reason);
    void set_paused(short direction, Pause reason, bool pauses) {
        pauses ? pause(direction, reason) : resume(direction, reason);
    }
    bool paused(short direction) const noexcept { return pauses_[index_of(direction)] != 0; }
    bool going(short direction) const noexcept {
        return (enabled & direction) != 0 && !paused(direction) && !retired_;
    }
    /// Pauses or resumes reading, as the high watermark demands.
    void apply_watermark();
    /// How much may be added to `buffer` before it reaches a high watermark, which may be 0.
    static std::size_t room_in(const evbuffer& buffer, std::size_t high) noexcept {
        return high == 0 ? net::Buffer::npos : high - std::min(high, buffer.bytes.size());
    }
    std::size_t input_room() const noexcept { return room_in(input_, wm_read.high); }

    // Callbacks. `options` are those of bufferevent_trigger().

    void trigger(short directions, int options = 0);
    void trigger_event(short what, int options = 0);
    /// Disables the direction, and reports its end, failure or timeout.
    void give_up(short direction, int what, std::error_code error = {});

    // Events

    event& event_for(short direction) noexcept { return direction == EV_READ ? ev_read : ev_write; }
    /// Adds the direction's event, with the timeout starting anew.
    int watch(short direction) noexcept;
    void unwatch(short direction) noexcept;
    /// Has ready() called without asking the kernel: in this iteration, unless it has been already.
    void ready_soon(short direction) noexcept;
    /// ready() has been called in this iteration. More such calls could starve the loop.
    bool had_turn(short direction) noexcept;
    int set_priority(int priority) noexcept;
    int set_base(event_base* base) noexcept;

    // Rate limits

    /// Throws std::bad_alloc.
    RateLimits& limits();
    RateLimits* limits_if_any() const noexcept { return limits_.get(); }
    /// How much may be moved now. If that is nothing, the direction is paused.
    std::size_t allowance(short direction) {
        return limits_ ? limited_allowance(direction) : net::Buffer::npos;
    }
    void charge(short direction, std::size_t bytes) {
        if (limits_) {
            charge_limits(direction, bytes);
        }
    }

    // Connecting

    int connect(const sockaddr* address, int size);
    void connect(evdns_base* resolver, int family, const char* host, int port);
    int lookup_error() const noexcept { return lookup_error_; }
    void cancel_lookup();

    // What differs by kind

    virtual int fd() const noexcept { return -1; }
    virtual int set_fd(int) { return -1; }
    /// set_fd() for a socket whose connection is to be reported.
    virtual int set_connecting_fd(int) { return -1; }
    virtual Bufferevent* underlying() const noexcept { return nullptr; }
    virtual int flush(short, bufferevent_flush_mode) { return 0; }
    virtual bool has_priority() const noexcept { return false; }
    /// By default the two events are mere timers.
    virtual int timeouts_changed();

protected:
    /// Throws if the options cannot be had. A lock is shared with `lock_source`, if there is one.
    Bufferevent(event_base* base, int fd, short io, int options, Bufferevent* lock_source);

    /// For a direction that is now going, or is enabled once more.
    virtual int start(short direction) = 0;
    virtual void stop(short direction) = 0;
    /// The direction's event has fired, other than for its timeout. The second argument,
    /// `from_kernel`, is false after ready_soon().
    virtual void ready(short, bool) {}
    virtual void timed_out(short direction) { give_up(direction, BEV_EVENT_TIMEOUT); }
    virtual void output_added() = 0;
    virtual void input_removed() {}
    /// The program has called bufferevent_free().
    virtual void disowned() noexcept {}
    /// The last reference has gone: part from other objects.
    virtual void unlink() noexcept {}

    /// Pauses the direction for a moment, so that the loop does not spin.
    void rest(short direction);
    /// Makes both events anew. `io` is both directions, or none for mere timers.
    void assign_events(int fd, short io) noexcept;
    /// Runs a mere timer anew, or not at all, as the direction is waiting for progress or not.
    int restart_timeout(short direction) noexcept;
    void note_progress(short direction) noexcept {
        if (timeout_for(direction) != nullptr) {
            restart_timeout(direction);
        }
    }
    /// For a layer over another bufferevent. As in libevent, its write timeout runs on when the
    /// output is empty: the bytes may be stuck below.
    void renew_timeout(short direction) noexcept {
        overdue_ = static_cast<short>(overdue_ & ~direction);
        if (timeout_for(direction) != nullptr && going(direction)) {
            watch(direction);
        }
    }
    /// Starts the mere timer for output that has to wait, unless it is running.
    void keep_write_timeout() noexcept;
    const timeval* timeout_for(short direction) const noexcept;
    bool due_soon(short direction) const noexcept { return (soon_ & direction) != 0; }

private:
    struct SharedLock final : Lock, Hooked, boost::intrusive_ref_counter<SharedLock> {};

    void evbuffer_changed(evbuffer& buffer, std::size_t added, std::size_t removed) final;

    /// Unless it has a lock, it gets a new one, or shares that of `source` and the layers below it.
    void provide_lock(Bufferevent* source);
    void retire() noexcept;
    static void finalize(event*, void* self);
    template <short Direction>
    static void on_event(int, short what, void* self);
    void expire(short direction);
    /// Does at once what this bufferevent and the layers below it were about to do.
    void catch_up();

    void call_reader(bool deferred);
    bool stuck_at_watermark() const noexcept;
    event* new_deferral() noexcept;
    bool claim_deferral() noexcept;
    void defer_calls() noexcept;
    void call_deferred();
    template <typename Callback, typename... Arguments>
    void call_out(bool deferred, Callback callback, Arguments... arguments);

    std::size_t limited_allowance(short direction);
    void charge_limits(short direction, std::size_t bytes);
    void finish_lookup(int result, const evutil_addrinfo* found);
    void end_lookup(int result);

    // It outlasts the buffers, which use it.
    boost::intrusive_ptr<SharedLock> lock_;
    evbuffer input_{*this, Interest::none};
    evbuffer output_{*this, Interest::additions};
    std::unique_ptr<RateLimits> limits_;
    /// Stands for the deferred callbacks. Most bufferevents never need it.
    event* deferral_ = nullptr;
    std::unique_ptr<PendingLookup> lookup_;
    int lookup_error_ = 0;
    unsigned references_ = 1;
    static constexpr std::uint16_t never_ready = UINT16_MAX;
    /// For each direction, the low 16 bits of the iteration in which it was last ready.
    std::array<std::uint16_t, 2> ready_in_{never_ready, never_ready};
    // The callbacks that have been deferred.
    short due_events_ = 0;
    short due_directions_ = 0;
    short due_errno_ = 0;
    /// The directions for which ready_soon() is pending.
    short soon_ = 0;
    /// Within expire(), the direction whose timeout has been neither stopped nor started anew.
    short overdue_ = 0;
    /// Those that were given up just as another thread brought their result.
    std::uint8_t stale_lookups_ = 0;
    bool starting_lookup_ = false;
    std::array<std::uint8_t, 2> pauses_{};
    std::uint8_t options_;
    /// The deferral is pending, and holds a reference.
    bool deferring_ = false;
    /// The read callback is due again if the input is still full.
    bool recall_ = false;
    bool freed_ = false;
    bool retired_ = false;
};

/// A LockedHold for one expression, as in `locked_hold(bev)->enable(EV_READ)`.
inline Bufferevent::LockedHold locked_hold(bufferevent* bev) noexcept {
    return Bufferevent::LockedHold{bev};
}

/// Makes a failure of a step that has run out of memory, or cannot read a file.
template <typename Step>
net::Outcome attempt(Step step) {
    try {
        return step();
    } catch (const std::bad_alloc&) {
        return net::Outcome::failure(std::make_error_code(std::errc::not_enough_memory));
    } catch (const std::system_error& failure) {
        return net::Outcome::failure(failure.code());
    }
}

} // namespace evloom::libevent
