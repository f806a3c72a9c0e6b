#pragma once

#include <evloom/detail/head.hpp>
#include <evloom/detail/recorded_call.hpp>
#include <evloom/events.hpp>
#include <evloom/export.hpp>

#include <concepts>
#include <cstddef>
#include <memory>
#include <new>
#include <system_error>
#include <type_traits>
#include <utility>

namespace evloom {

class Loop;

namespace core {
struct Access;
}

/// Anything that can be called with the events that occurred, or with nothing.
template <typename F>
concept Callback = std::invocable<std::decay_t<F>&, Events> || std::invocable<std::decay_t<F>&>;

/// What the thirteen kinds of watcher share.
///
/// A watcher is tied to its loop from construction, and stays at its address. It may be started,
/// stopped or destroyed in any callback, its own included: a running callback keeps its captures
/// until it returns. Destroying a watcher stops it, and stopping it drops its pending events.
/// Starting an active watcher restarts it.
///
/// A watcher may outlive its loop. It is then stopped, and starting or feeding it throws
/// std::logic_error. A start that throws std::bad_alloc or std::system_error leaves the loop
/// usable.
class EVLOOM_API Watcher : private core::Head {
public:
    static constexpr int lowest_priority = -2;
    static constexpr int highest_priority = 2;

    Watcher(const Watcher&) = delete;
    Watcher& operator=(const Watcher&) = delete;

    /// The loop, wherever it has moved. Throws std::logic_error if it has been destroyed.
    Loop& loop() const;

    /// Started and not stopped since. A one-shot watcher stops itself before its callback.
    bool active() const noexcept { return slot != 0; }
    /// An event waits for the callback.
    bool pending() const noexcept { return Head::pending != 0; }

    /// Within an iteration, higher priorities are called first. The default is 0. A new value is
    /// clamped to the range, and applies from the next event.
    int priority() const noexcept { return Head::priority; }
    void set_priority(int level) noexcept;

    /// Whether the watcher, while active, keeps run() from returning. The default is true.
    bool keeps_loop_alive() const noexcept { return (flags & background) == 0; }
    void set_keeps_loop_alive(bool keeps) noexcept;

    /// Makes the watcher pending with these events, whether it is active or not. A long chain of
    /// callbacks that feed each other goes on in the next iteration.
    void feed(Events events = Events::custom);
    /// Drops the pending events and returns them.
    Events clear_pending() noexcept;

    /// The cause of the last Events::error.
    std::error_code error() const noexcept { return {Head::error, std::generic_category()}; }

protected:
    template <Callback F>
    Watcher(Loop& loop, F&& callback) {
        using Stored = std::decay_t<F>;
        if constexpr (fits_inline<Stored>) {
            ::new (storage_) Stored(std::forward<F>(callback));
            function = &call_inline<Stored>;
        } else {
            ::new (storage_) Box* {new BoxOf<Stored>(std::forward<F>(callback))};
            function = &call_boxed<Stored>;
            flags |= boxed;
        }
        attach(loop);
    }

    ~Watcher();

private:
    friend core::Access;

    /// The callback is on the heap.
    static constexpr std::uint8_t boxed = first_face_flag;
    static constexpr std::size_t inline_size = 2 * sizeof(void*);

    // The callback may destroy its watcher. A small, unchanging one is therefore called through a
    // copy, and any other lives in a box that the call holds on to.
    template <typename F>
    static constexpr bool fits_inline =
        // NOLINTNEXTLINE(misc-redundant-expression): it is so only for some F
        sizeof(F) <= inline_size && alignof(F) <= alignof(void*) &&
        std::is_trivially_copy_constructible_v<F> && std::is_trivially_destructible_v<F> &&
        (
            std::is_pointer_v<F> ||
            requires(void (*takes)(void (F::*)() const)) { takes(&F::operator()); } ||
            requires(void (*takes)(void (F::*)(Events) const)) { takes(&F::operator()); });

    struct Box {
        virtual ~Box() = default;
        unsigned owners = 1;
    };

    template <typename F>
    struct BoxOf final : Box {
        explicit BoxOf(F given) : callback(std::move(given)) {}
        F callback;
    };

    struct Release {
        void operator()(Box* box) const noexcept {
            if (--box->owners == 0) {
                delete box;
            }
        }
    };

    template <typename T>
    static T& stored(Head* head) noexcept {
        return *std::launder(reinterpret_cast<T*>(static_cast<Watcher*>(head)->storage_));
    }

    template <typename F>
    static void call(F& callback, [[maybe_unused]] int events) {
        if constexpr (std::invocable<F&, Events>) {
            detail::call_recorded(callback, static_cast<Events>(events));
        } else {
            detail::call_recorded(callback);
        }
    }

    template <typename F>
    static void call_inline(core::Engine*, Head* head, int events) {
        F copy = stored<F>(head);
        call(copy, events);
    }

    template <typename F>
    static void call_boxed(core::Engine*, Head* head, int events) {
        const std::unique_ptr<Box, Release> box{stored<Box*>(head)};
        ++box->owners;
        call(static_cast<BoxOf<F>&>(*box).callback, events);
    }

    void attach(Loop& loop) noexcept;

    alignas(void*) std::byte storage_[inline_size];
};

} // namespace evloom
