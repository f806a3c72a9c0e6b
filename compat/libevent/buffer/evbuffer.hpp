#pragma once

// struct evbuffer, for the parts of the drop-in that are built on it.

#include "compat/libevent/common/interface.hpp"
#include "compat/libevent/common/lock.hpp"
#include "compat/libevent/common/memory.hpp"

#include <evloom/export.hpp>
#include <evloom/hold.hpp>
#include <evloom/net/buffer.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <utility>

/// A net::Buffer with what libevent adds to it. One without an owner comes from evbuffer_new() and
/// goes by evbuffer_free(). One with an owner is a member of that.
struct EVLOOM_API evbuffer final : evloom::libevent::Hooked, private evloom::net::Buffer::Observer {
    /// Such as a bufferevent. It must not be destroyed from within a call on its buffer, other than
    /// by release().
    class Owner {
    public:
        /// The changes in size that it has to hear of. It may hear of others too.
        enum class Interest : std::uint8_t { none, additions, all };

        /// Follows such a change, with the lock held, after the program's callbacks. It is never
        /// deferred, and the program cannot remove it. It may change the buffer.
        virtual void evbuffer_changed(evbuffer& buffer, std::size_t added, std::size_t removed) = 0;
        /// These enclose the time for which deferred callbacks are pending or running. retain() is
        /// called with the lock held, and release() without.
        virtual void retain() noexcept = 0;
        virtual void release() noexcept = 0;

    protected:
        ~Owner() = default;
    };

    /// Holds the lock, and makes one round of callbacks, at its end, of all changes in its time.
    /// Batches may be nested. The callbacks may free a buffer that has no owner.
    class Batch {
    public:
        explicit Batch(evbuffer& buffer) noexcept : buffer_{buffer} {
            buffer.lock.lock();
            ++buffer.batches_;
        }
        Batch(const Batch&) = delete;
        Batch& operator=(const Batch&) = delete;
        // NOLINTNEXTLINE(bugprone-exception-escape): the program's own exceptions pass
        [[gnu::always_inline]] ~Batch() noexcept(false) {
            --buffer_.batches_;
            if (buffer_.has_news()) {
                buffer_.announce_and_unlock();
            } else {
                buffer_.lock.unlock();
            }
        }

    private:
        evbuffer& buffer_;
    };

    /// A Batch on each of two buffers, whose locks it takes in an order that cannot deadlock. The
    /// callbacks of `first` run first.
    class Transfer {
    public:
        Transfer(evbuffer& first, evbuffer& second) noexcept : first_{&first}, second_{&second} {
            const bool in_order = std::less{}(first.lock.handle(), second.lock.handle());
            (in_order ? first : second).lock.lock();
            (in_order ? second : first).lock.lock();
            ++first.batches_;
            ++second.batches_;
        }
        Transfer(const Transfer&) = delete;
        Transfer& operator=(const Transfer&) = delete;
        // NOLINTNEXTLINE(bugprone-exception-escape): the program's own exceptions pass
        ~Transfer() noexcept(false) {
            --first_->batches_;
            --second_->batches_;
            if (first_->has_news() || second_->has_news()) {
                first_->announce_and_unlock(*second_);
            } else {
                first_->lock.unlock();
                second_->lock.unlock();
            }
        }

        void reverse() noexcept { std::swap(first_, second_); }

    private:
        evbuffer* first_;
        evbuffer* second_;
    };

    /// Holds the lock, and keeps callbacks from freeing the buffer meanwhile.
    using Hold = evloom::Hold<evbuffer>;
    void retain() noexcept {
        lock.lock();
        ++references_;
    }
    void release() noexcept {
        const bool last = --references_ == 0;
        lock.unlock();
        if (last) {
            delete this;
        }
    }

    evbuffer() noexcept;
    evbuffer(Owner& owner, Owner::Interest interest) noexcept;
    evbuffer(const evbuffer&) = delete;
    evbuffer& operator=(const evbuffer&) = delete;
    /// Calls no callbacks, but does call the cleanup functions of references and file segments.
    ~evbuffer();

    /// May be used directly, with the lock held: callbacks run as for libevent's calls, but
    /// freezing is not checked. Outside of a Batch they run within the net::Buffer's call. Leave
    /// its observer alone.
    [[no_unique_address]] evloom::net::Buffer bytes;
    // The small members lie in the padding of `bytes` and `lock`, since each bufferevent has two.
    bool frozen_front = false;
    bool frozen_back = false;
    /// Of evbuffer_set_flags(). With EVBUFFER_FLAG_DRAINS_TO_FD files are left for sendfile.
    std::uint32_t flags = 0;
    /// An owner calls lock.share() with the handle of its own.
    [[no_unique_address]] evloom::libevent::Lock lock;

    /// Needs the lock.
    void set_interest(Owner::Interest interest) noexcept;
    bool has_callbacks() const noexcept { return !LIST_EMPTY(&callbacks_); }

    // What the calls of the same names do. They take the lock.

    void free() noexcept;
    /// Puts an entry first, for whichever of the two functions is not null. Null on failure.
    evbuffer_cb_entry* add_cb(evbuffer_cb_func callback, evbuffer_cb obsolete, void* argument);
    /// False if a callback that is still running has removed the entry already.
    bool remove_cb_entry(evbuffer_cb_entry& entry) noexcept;
    /// The first entry that `matches`, or all of them. False if there is none.
    template <typename Predicate>
    bool remove_cb(Predicate matches, bool all = false) noexcept;
    /// Throws std::bad_alloc.
    void defer_callbacks(event_base* base);

private:
    struct Deferral;

    void buffer_changed(evloom::net::Buffer& buffer, std::size_t added,
                        std::size_t removed) noexcept override;
    bool has_news() const noexcept { return (added_ | removed_) != 0 && batches_ == 0; }
    void announce();
    [[gnu::noinline]] void announce_and_unlock();
    [[gnu::noinline]] void announce_and_unlock(evbuffer& second);
    void call_back(std::size_t added, std::size_t removed);
    void call_back_later(std::size_t added, std::size_t removed) noexcept;
    void call_back_deferred();
    bool tells_program() const noexcept { return has_callbacks() || deferral_ != nullptr; }
    void observe_if_needed() noexcept;

    Owner::Interest interest_ = Owner::Interest::none;
    /// Some of the callbacks are to be deleted when the rounds end.
    bool has_removed_ = false;
    unsigned batches_ = 0;
    unsigned references_ = 1;
    /// The walks over the callbacks that are under way.
    unsigned rounds_ = 0;
    /// Not announced yet.
    std::size_t added_ = 0;
    std::size_t removed_ = 0;
    Owner* owner_ = nullptr;
    LIST_HEAD(, evbuffer_cb_entry) callbacks_{};
    Deferral* deferral_ = nullptr;
};
