#pragma once

// What an awaiter is made of.

#include <evloom/detail/intrusive_list.hpp>
#include <evloom/export.hpp>

#include <concepts>
#include <coroutine>
#include <optional>

namespace evloom {

class Loop;

namespace coro {
struct Frame;
}

/// A suspended task. An awaiter takes it as the parameter of await_suspend(), and resumes it once.
///
/// A task is cancelled by destroying the awaiter, whose destructor must therefore end the wait.
class EVLOOM_API Continuation {
public:
    Continuation() noexcept = default;
    template <std::derived_from<coro::Frame> Promise>
    Continuation(std::coroutine_handle<Promise> handle) noexcept : frame_{&handle.promise()} {}

    /// Throws std::logic_error if the task has destroyed it.
    Loop& loop() const;

    /// Runs the task until it waits again or ends. Call it from a callback, as the last thing: the
    /// awaiter is gone afterwards.
    void resume() const noexcept;
    /// Has the loop do that: in this iteration, or in the next if the tasks' budget is spent. A
    /// timeout() lets this happen first. Cancelling the task does not.
    void resume_later() const noexcept;

    /// For evloom's own awaiters.
    explicit Continuation(coro::Frame& frame) noexcept : frame_{&frame} {}
    coro::Frame& frame() const noexcept { return *frame_; }

private:
    coro::Frame* frame_ = nullptr;
};

/// Room in an awaiter for a watcher, which is made in await_suspend(). It lets the awaiter be moved
/// until then, as timeout() needs.
template <typename W>
class Embedded : public std::optional<W> {
public:
    Embedded() noexcept = default;
    Embedded(Embedded&&) noexcept : std::optional<W>{} {}
};

namespace coro {

/// A task's place in a WaitQueue, which it leaves when destroyed. Not part of the API.
class Waiter : public Link<Waiter> {
public:
    /// Returns the task, for resuming it.
    Continuation leave() noexcept {
        unlink();
        return task_;
    }

private:
    friend class WaitQueue;

    Continuation task_;
};

/// The tasks that wait for one thing, oldest first. Not part of the API.
class WaitQueue : public List<Waiter> {
public:
    void push(Waiter& waiter, Continuation task) noexcept {
        waiter.task_ = task;
        List::push(waiter);
    }

    void resume_all_later() noexcept {
        while (Waiter* waiter = first()) {
            waiter->leave().resume_later();
        }
    }
};

} // namespace coro
} // namespace evloom
