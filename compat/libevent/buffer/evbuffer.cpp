// An evbuffer's life, settings and callbacks.

#include "compat/libevent/buffer/evbuffer.hpp"

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/common/scope.hpp"
#include "compat/libevent/event/services.hpp"
#include "net/buffer/segment.hpp"

#include <memory>
#include <mutex>
#include <utility>

using namespace evloom::libevent;

struct evbuffer_cb_entry : Hooked {
    evbuffer_cb_func callback;
    evbuffer_cb obsolete_callback;
    void* argument;
    bool enabled = true;
    bool removed = false;
    LIST_ENTRY(evbuffer_cb_entry) link{};
};

struct evbuffer::Deferral : Hooked {
    event trigger{};
    /// Where the trigger belongs. It moves there when it is not scheduled.
    event_base* base = nullptr;
    bool scheduled = false;
    std::size_t added = 0;
    std::size_t removed = 0;
};

evbuffer::evbuffer() noexcept {
    evloom::net::detail::Chain::keep_messages(bytes);
}

evbuffer::evbuffer(Owner& owner, Owner::Interest interest) noexcept : evbuffer{} {
    interest_ = interest;
    owner_ = &owner;
    observe_if_needed();
}

evbuffer::~evbuffer() {
    bytes.set_observer(nullptr);
    // Cleanup functions find the rest of the evbuffer intact.
    if (!bytes.empty()) {
        bytes.clear();
    }
    for (evbuffer_cb_entry* entry = LIST_FIRST(&callbacks_); entry != nullptr;) {
        delete std::exchange(entry, LIST_NEXT(entry, link));
    }
    delete deferral_;
}

void evbuffer::free() noexcept {
    if (owner_ != nullptr) {
        log(EVENT_LOG_WARN, "evbuffer_free: the buffer belongs to a bufferevent");
        return;
    }
    const Hold hold{*this};
    --references_;
}

evbuffer_cb_entry* evbuffer::add_cb(evbuffer_cb_func callback, evbuffer_cb obsolete,
                                    void* argument) {
    auto* entry = new_or_null<evbuffer_cb_entry>(Hooked{}, callback, obsolete, argument);
    if (entry != nullptr) {
        const std::scoped_lock locked{lock};
        LIST_INSERT_HEAD(&callbacks_, entry, link);
        observe_if_needed();
    }
    return entry;
}

bool evbuffer::remove_cb_entry(evbuffer_cb_entry& entry) noexcept {
    const std::scoped_lock locked{lock};
    if (rounds_ != 0) {
        entry.enabled = false;
        has_removed_ = true;
        return !std::exchange(entry.removed, true);
    }
    LIST_REMOVE(&entry, link);
    delete &entry;
    observe_if_needed();
    return true;
}

template <typename Predicate>
bool evbuffer::remove_cb(Predicate matches, bool all) noexcept {
    const std::scoped_lock locked{lock};
    bool found = false;
    for (auto* next = LIST_FIRST(&callbacks_); next != nullptr && (all || !found);) {
        evbuffer_cb_entry& entry = *std::exchange(next, LIST_NEXT(next, link));
        if (matches(entry) && remove_cb_entry(entry)) {
            found = true;
        }
    }
    return found;
}

void evbuffer::defer_callbacks(event_base* base) {
    const std::scoped_lock locked{lock};
    if (deferral_ == nullptr) {
        deferral_ = new Deferral;
    }
    deferral_->base = base;
    observe_if_needed();
}

void evbuffer::set_interest(Owner::Interest interest) noexcept {
    if (std::exchange(interest_, interest) != interest) {
        observe_if_needed();
    }
}

void evbuffer::observe_if_needed() noexcept {
    bytes.set_observer(interest_ != Owner::Interest::none || tells_program() ? this : nullptr);
}

void evbuffer::buffer_changed(evloom::net::Buffer&, std::size_t added,
                              std::size_t removed) noexcept {
    if (added == 0 && interest_ == Owner::Interest::additions && !tells_program()) {
        return;
    }
    added_ += added;
    removed_ += removed;
    if (batches_ == 0) {
        lock.lock();
        announce_and_unlock();
    }
}

[[gnu::always_inline]] inline void evbuffer::announce() {
    const std::size_t added = std::exchange(added_, 0);
    const std::size_t removed = std::exchange(removed_, 0);
    if (deferral_ != nullptr) {
        call_back_later(added, removed);
    } else if (has_callbacks()) {
        call_back(added, removed);
    }
    if (owner_ != nullptr) {
        owner_->evbuffer_changed(*this, added, removed);
    }
}

void evbuffer::announce_and_unlock() {
    ++references_;
    const Hold hold{*this, evloom::adopt_reference};
    announce();
}

void evbuffer::announce_and_unlock(evbuffer& second) {
    ++references_;
    ++second.references_;
    const Hold hold{*this, evloom::adopt_reference};
    const Hold second_hold{second, evloom::adopt_reference};
    if (has_news()) {
        announce();
    }
    if (second.has_news()) {
        second.announce();
    }
}

[[gnu::noinline]] void evbuffer::call_back(std::size_t added, std::size_t removed) {
    const std::size_t size = bytes.size();
    const evbuffer_cb_info info{size + removed - added, added, removed};
    // Entries that are removed meanwhile last until the outermost round ends, since it may yet pass
    // through them.
    ++rounds_;
    const AtExit end_round{[this] {
        if (--rounds_ == 0 && std::exchange(has_removed_, false)) {
            remove_cb([](const evbuffer_cb_entry& entry) { return entry.removed; }, true);
        }
    }};
    for (auto* entry = LIST_FIRST(&callbacks_); entry != nullptr; entry = LIST_NEXT(entry, link)) {
        if (entry->enabled && entry->callback != nullptr) {
            call_recorded(entry->callback, this, &info, entry->argument);
        } else if (entry->enabled && entry->obsolete_callback != nullptr) {
            call_recorded(entry->obsolete_callback, this, info.orig_size, size, entry->argument);
        }
    }
}

[[gnu::noinline]] void evbuffer::call_back_later(std::size_t added, std::size_t removed) noexcept {
    Deferral& deferral = *deferral_;
    if (!has_callbacks()) {
        deferral.added = deferral.removed = 0;
        return;
    }
    deferral.added += added;
    deferral.removed += removed;
    if (std::exchange(deferral.scheduled, true)) {
        return;
    }
    if (deferral.trigger.ev_base != deferral.base) {
        const auto run = [](evutil_socket_t, short, void* self) {
            static_cast<evbuffer*>(self)->call_back_deferred();
        };
        event_assign(&deferral.trigger, deferral.base, -1, 0, run, this);
    }
    ++references_;
    if (owner_ != nullptr) {
        owner_->retain();
    }
    defer(deferral.trigger);
}

void evbuffer::call_back_deferred() {
    const auto let_go = [](Owner* owner) { owner->release(); };
    const std::unique_ptr<Owner, decltype(let_go)> retained{owner_, let_go};
    const Hold hold{*this};
    --references_;
    deferral_->scheduled = false;
    const std::size_t added = std::exchange(deferral_->added, 0);
    const std::size_t removed = std::exchange(deferral_->removed, 0);
    if ((added | removed) != 0) {
        call_back(added, removed);
    }
}

namespace {

int set_enabled(evbuffer& buffer, evbuffer_cb_entry& entry, ev_uint32_t flags, bool enabled) {
    const std::scoped_lock locked{buffer.lock};
    entry.enabled = (flags & EVBUFFER_CB_ENABLED) != 0 ? enabled : entry.enabled;
    return 0;
}

int set_frozen(evbuffer& buffer, int at_front, bool frozen) {
    const std::scoped_lock locked{buffer.lock};
    (at_front != 0 ? buffer.frozen_front : buffer.frozen_back) = frozen;
    return 0;
}

} // namespace

evbuffer* evbuffer_new() {
    return new_or_null<evbuffer>();
}

void evbuffer_free(evbuffer* buf) {
    if (buf != nullptr) {
        buf->free();
    }
}

int evbuffer_enable_locking(evbuffer* buf, void* lock) {
    if (buf->lock.handle() != nullptr) {
        return -1;
    }
    buf->lock.share(lock);
    return buf->lock.enable() ? 0 : -1;
}

void evbuffer_lock(evbuffer* buf) {
    buf->lock.lock();
}

void evbuffer_unlock(evbuffer* buf) {
    buf->lock.unlock();
}

int evbuffer_set_flags(evbuffer* buf, ev_uint64_t flags) {
    const std::scoped_lock locked{buf->lock};
    buf->flags |= static_cast<std::uint32_t>(flags);
    return 0;
}

int evbuffer_clear_flags(evbuffer* buf, ev_uint64_t flags) {
    const std::scoped_lock locked{buf->lock};
    buf->flags &= ~static_cast<std::uint32_t>(flags);
    return 0;
}

int evbuffer_freeze(evbuffer* buf, int at_front) {
    return set_frozen(*buf, at_front, true);
}

int evbuffer_unfreeze(evbuffer* buf, int at_front) {
    return set_frozen(*buf, at_front, false);
}

evbuffer_cb_entry* evbuffer_add_cb(evbuffer* buffer, evbuffer_cb_func cb, void* cbarg) {
    return buffer->add_cb(cb, nullptr, cbarg);
}

int evbuffer_setcb(evbuffer* buffer, evbuffer_cb cb, void* cbarg) {
    const std::scoped_lock locked{buffer->lock};
    buffer->remove_cb([](const evbuffer_cb_entry&) { return true; }, true);
    return cb == nullptr || buffer->add_cb(nullptr, cb, cbarg) != nullptr ? 0 : -1;
}

int evbuffer_remove_cb_entry(evbuffer* buffer, evbuffer_cb_entry* ent) {
    return ent != nullptr && buffer->remove_cb_entry(*ent) ? 0 : -1;
}

int evbuffer_remove_cb(evbuffer* buffer, evbuffer_cb_func cb, void* cbarg) {
    const auto matches = [=](const evbuffer_cb_entry& entry) {
        return entry.callback == cb && entry.argument == cbarg;
    };
    return buffer->remove_cb(matches) ? 0 : -1;
}

int evbuffer_cb_set_flags(evbuffer* buffer, evbuffer_cb_entry* cb, ev_uint32_t flags) {
    return set_enabled(*buffer, *cb, flags, true);
}

int evbuffer_cb_clear_flags(evbuffer* buffer, evbuffer_cb_entry* cb, ev_uint32_t flags) {
    return set_enabled(*buffer, *cb, flags, false);
}

int evbuffer_defer_callbacks(evbuffer* buffer, event_base* base) {
    base = base != nullptr ? base : current_base();
    if (base == nullptr) {
        log(EVENT_LOG_WARN, "evbuffer_defer_callbacks: there is no base");
        return -1;
    }
    return zero_or_failure([&] { buffer->defer_callbacks(base); });
}
