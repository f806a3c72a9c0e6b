#pragma once

#include <evloom/detail/promise.hpp>

#include <functional>
#include <stdexcept>

namespace evloom {
namespace coro {

// g++ takes the frame for a class of a header that holds a program's file-local types.
#ifndef __clang__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif

template <typename Function, typename... Arguments>
std::invoke_result_t<Function&, Arguments...> call_with_copies(Function function,
                                                               Arguments... arguments) {
    co_return co_await std::invoke(function, std::move(arguments)...);
}

#ifndef __clang__
#pragma GCC diagnostic pop
#endif

} // namespace coro

/// The return type of a coroutine that gives a `T`.
///
/// It does nothing until it is awaited or spawned, either of which uses it up. Awaiting it gives
/// what it returns, or throws what it throws. It runs on the loop of the task that awaits it.
template <typename T>
class [[nodiscard]] Task {
    static_assert(!std::is_reference_v<T>, "a Task gives a value: return a pointer instead");

public:
    using promise_type = coro::Promise<T>;
    using value_type = T;

    Task() noexcept = default;
    explicit Task(coro::Frame::Owner frame) noexcept : frame_{std::move(frame)} {}

    /// The task of `function(arguments...)`, which keeps the function and the arguments until it
    /// ends. They are copied or moved, as for std::thread.
    template <typename Function, typename... Arguments>
        requires std::same_as<std::invoke_result_t<Function&, Arguments...>, Task>
    explicit Task(Function function, Arguments... arguments)
        : Task{coro::call_with_copies(std::move(function), std::move(arguments)...)} {}

    /// It is the result of calling a lambda with captures, and must not outlive that lambda.
    bool borrows_captures() const noexcept { return frame_ && frame_->borrows_captures; }

    /// It has yet to be awaited or spawned.
    explicit operator bool() const noexcept { return frame_ != nullptr; }

    auto operator co_await() noexcept { return CancellableCall{*this}; }

    /// For evloom itself. Throws std::logic_error if the task is empty.
    coro::Frame::Owner release() {
        if (!frame_) {
            throw std::logic_error{"evloom: the task is empty, or was awaited or spawned before"};
        }
        return std::move(frame_);
    }

private:
    friend coro::Frame;

    /// Awaits the task straight from another, whose cancellation destroys both.
    struct Call : std::suspend_always {
        Call(Task& awaited, coro::Frame* awaiting) noexcept : task{awaited}, caller{awaiting} {}

        [[gnu::always_inline]] bool await_suspend(std::coroutine_handle<>) {
            coro::Frame& frame = *caller;
            frame.adopt(*task.release().release(), &slot);
            if (frame.must_yield()) [[unlikely]] {
                frame.stack->yielded = frame.callee;
                return true;
            }
            return !frame.run_callee();
        }

        T await_resume() {
            caller->stack->rethrow();
            return slot.take();
        }

        Task& task;
        coro::Frame* caller;
        [[no_unique_address]] coro::ReturnSlot<T> slot;
    };

    /// Awaits the task for an awaiter such as that of timeout(), which may give it up.
    class CancellableCall : public std::suspend_always {
    public:
        explicit CancellableCall(Task& task) noexcept : call_{task, nullptr} {}
        CancellableCall(CancellableCall&&) = delete;
        ~CancellableCall() {
            if (call_.caller != nullptr) {
                const coro::Frame::Owner unfinished{std::exchange(call_.caller->callee, nullptr)};
            }
        }

        bool await_suspend(Continuation caller) {
            caller.frame().adopt(*call_.task.release().release(), &call_.slot);
            call_.caller = &caller.frame();
            return !call_.caller->run_callee();
        }

        T await_resume() {
            std::exchange(call_.caller, nullptr)->stack->rethrow();
            return call_.slot.take();
        }

    private:
        Call call_;
    };

    Call budgeted_awaiter(coro::Frame& caller) noexcept { return {*this, &caller}; }

    coro::Frame::Owner frame_;
};

namespace coro {

template <typename T>
inline constexpr bool is_task = false;
template <typename T>
inline constexpr bool is_task<Task<T>> = true;

template <typename Function, typename... Arguments>
concept TaskFunction = std::is_invocable_v<Function&, Arguments...> &&
                       is_task<std::invoke_result_t<Function&, Arguments...>>;

template <typename T>
void refuse_borrowed_captures(const Task<T>& task) {
    if (task.borrows_captures()) {
        throw std::invalid_argument{"evloom: the task could outlive its lambda's captures; pass "
                                    "the lambda to spawn() or emplace_back() without calling it"};
    }
}

} // namespace coro

} // namespace evloom
