#pragma once

// Starting tasks.

#include <evloom/detail/fiber.hpp>
#include <evloom/task.hpp>
#include <evloom/together.hpp>

namespace evloom {

/// Refers to a spawned task, or to none. It may be copied, dropped, and kept beyond the loop's end;
/// none of that affects the task.
template <typename T = void>
class TaskHandle {
public:
    TaskHandle() noexcept = default;
    explicit TaskHandle(coro::FiberPointer<T> fiber) noexcept : fiber_{std::move(fiber)} {}

    /// The task has returned, thrown or been cancelled, or there is none.
    bool done() const noexcept { return !fiber_ || fiber_->done(); }

    /// Runs a task that has not begun, on the caller's stack, until it first waits.
    void start_now() const noexcept {
        if (const auto fiber = fiber_) {
            fiber->start_now();
        }
    }

    /// Destroys the task where it waits, which runs its destructors and cancels that wait. A task
    /// that is running goes on until it next suspends.
    void cancel() const noexcept {
        if (fiber_) {
            fiber_->cancel();
        }
    }

    /// What the task returned or threw; a value is moved out, and can be had once. Throws
    /// std::system_error with ECANCELED if it was cancelled, and std::logic_error unless it is
    /// done.
    T result() const {
        require_task();
        fiber_->observe(!std::is_void_v<T>);
        return fiber_->slot.take();
    }

    /// Waits until the task is done, and gives result(). Giving up the wait leaves the task
    /// running.
    auto operator co_await() const {
        require_task();
        return Join{*this};
    }

private:
    class Join {
    public:
        explicit Join(TaskHandle handle) noexcept : handle_{std::move(handle)} {}

        bool await_ready() const noexcept { return handle_.done(); }
        void await_suspend(Continuation task) noexcept {
            handle_.fiber_->joiners().push(waiter_, task);
        }
        T await_resume() const { return handle_.result(); }

    private:
        TaskHandle handle_;
        coro::Waiter waiter_;
    };

    void require_task() const {
        if (!fiber_) {
            throw std::logic_error{"evloom: the handle refers to no task"};
        }
    }

    coro::FiberPointer<T> fiber_;
};

/// Hands a task to the loop, which starts it like a pending callback, and destroys it at the latest
/// along with itself. The task keeps the loop alive only through what it waits for. If it throws
/// while no task awaits it, the exception leaves run().
///
/// Throws std::invalid_argument for the result of calling a lambda with captures, since those would
/// dangle: pass the lambda itself.
template <typename T>
TaskHandle<T> spawn(Loop& loop, Task<T> task) {
    coro::refuse_borrowed_captures(task);
    return TaskHandle<T>{coro::start_fiber<T>(loop, task.release())};
}

/// Spawns `function(arguments...)`, and keeps the function and the arguments until the task ends.
/// They are copied or moved, as for std::thread.
template <typename Function, typename... Arguments>
    requires(!coro::is_task<Function>)
auto spawn(Loop& loop, Function function, Arguments... arguments) {
    constexpr bool valid = coro::TaskFunction<Function, Arguments...>;
    static_assert(valid,
                  "evloom: spawn() takes a Task, or a function and arguments that give one; pass "
                  "a reference with std::ref()");
    if constexpr (valid) {
        using Spawned = std::invoke_result_t<Function&, Arguments...>;
        return spawn(loop, Spawned{std::move(function), std::move(arguments)...});
    }
}

namespace coro {

/// A task that awaits one thing, and gives what that gives.
template <Awaitable A>
Task<AwaitedValue<A>> as_task(A awaitable) {
    if constexpr (requires { awaitable.note_is_whole_task(); }) {
        awaitable.note_is_whole_task();
    }
    co_return co_await std::move(awaitable);
}

/// Runs the loop until the fiber is done. If that fails, it cancels the fiber and throws.
EVLOOM_API void run_until_done(Loop& loop, Fiber& fiber);

} // namespace coro

/// Runs the loop until a task, or anything else that a task can await, has ended. Gives its value,
/// or throws what it throws. The other tasks and watchers carry on in the next run.
///
/// If the run ends first, the task is cancelled. This then throws another callback's exception, or
/// std::system_error: with ECANCELED after Loop::stop(), and with EDEADLK if nothing keeps the loop
/// alive.
template <coro::Awaitable A>
coro::AwaitedValue<A> block_on(Loop& loop, A awaitable) {
    using Value = coro::AwaitedValue<A>;
    auto fiber = coro::start_fiber<Value>(loop, coro::as_task(std::move(awaitable)).release());
    coro::run_until_done(loop, *fiber);
    return TaskHandle<Value>{std::move(fiber)}.result();
}

/// The same for the task of `function(arguments...)`.
template <typename Function, typename... Arguments>
    requires(!coro::Awaitable<Function>)
auto block_on(Loop& loop, Function function, Arguments... arguments) {
    constexpr bool valid = coro::TaskFunction<Function, Arguments...>;
    static_assert(valid,
                  "evloom: block_on() takes something to await, or a function and arguments that "
                  "give a Task; pass a reference with std::ref()");
    if constexpr (valid) {
        using Awaited = std::invoke_result_t<Function&, Arguments...>;
        return block_on(loop, Awaited{std::move(function), std::move(arguments)...});
    }
}

} // namespace evloom
