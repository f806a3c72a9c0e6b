#pragma once

// The promise of a Task. Not part of the API.

#include <evloom/detail/awaiting.hpp>

#include <exception>
#include <memory>

namespace evloom {

template <typename T = void>
class Task;

namespace coro {

class Fiber;

/// What a task threw or returned. It belongs to whoever waits, so that the frame can go at once.
struct Ending {
    std::exception_ptr exception;

    void take() const {
        if (exception) {
            std::rethrow_exception(exception);
        }
    }
};

template <typename T>
struct EndingWith : Ending {
    std::optional<T> value;

    T take() {
        Ending::take();
        return std::move(*value);
    }
};

template <typename T>
using EndingOf = std::conditional_t<std::is_void_v<T>, Ending, EndingWith<T>>;

/// One call in a fiber's stack of tasks.
///
/// Neither a call nor a return resumes a coroutine: each names the next frame and suspends, and the
/// fiber resumes that from a flat loop. Symmetric transfer would rely on tail calls, which
/// unoptimised and instrumented builds do not make.
struct EVLOOM_API Frame {
    /// Destroys a frame and those that it awaits, innermost first and without recursion.
    struct EVLOOM_API Destroy {
        void operator()(Frame* frame) const noexcept;
    };
    using Owner = std::unique_ptr<Frame, Destroy>;

    struct Return : std::suspend_always {
        // NOLINTNEXTLINE(readability-convert-member-functions-to-static): called on an object
        void await_suspend(Continuation task) const noexcept { task.frame().finish(); }
    };

    /// Makes `task` the callee, and the next to run.
    void call(Owner task, Ending& its_ending) noexcept;
    void finish() const noexcept;
    /// Code of this fiber, or of one that it owns, is on the stack.
    bool busy() const noexcept;

    // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them so
    std::suspend_always initial_suspend() const noexcept { return {}; }
    Return final_suspend() const noexcept { return {}; }
    // NOLINTEND(readability-convert-member-functions-to-static)
    void unhandled_exception() const noexcept { ending->exception = std::current_exception(); }

    template <typename A>
    Awaiting<A> await_transform(A&& awaitable) const {
        return Awaiting<A>{std::forward<A>(awaitable)};
    }

    std::coroutine_handle<> handle;
    Fiber* fiber = nullptr;
    Frame* caller = nullptr;
    Owner callee;
    Ending* ending = nullptr;
    /// It is the body of a lambda, whose captures are not in the frame.
    bool borrows_captures = false;
};

template <typename T>
struct Returning : Frame {
    template <std::convertible_to<T> Value = T>
    void return_value(Value&& value) {
        static_cast<EndingWith<T>*>(ending)->value.emplace(std::forward<Value>(value));
    }
};

template <>
struct Returning<void> : Frame {
    void return_void() const noexcept {}
};

/// The language has no test for this. Captures are what makes a closure unassignable.
template <typename Object, typename... Parameters>
concept CapturingLambda = std::is_class_v<Object> && requires { sizeof(Object); } &&
                          !std::is_move_assignable_v<std::remove_const_t<Object>> &&
                          std::is_invocable_v<Object&, Parameters...>;

/// `Signature` is the coroutine's object and parameters, if it may be a lambda.
template <typename T, typename... Signature>
struct Promise : Returning<T> {
    Task<T> get_return_object() noexcept {
        this->handle = std::coroutine_handle<Promise>::from_promise(*this);
        if constexpr (sizeof...(Signature) > 0) {
            this->borrows_captures = is_lambda<Signature...>();
        }
        return Task<T>{Frame::Owner{this}};
    }

    template <typename Object, typename... Parameters>
    static bool is_lambda() noexcept {
        return CapturingLambda<Object, Parameters...>;
    }
};

} // namespace coro
} // namespace evloom

template <typename T, typename Object, typename... Parameters>
struct std::coroutine_traits<evloom::Task<T>, Object&, Parameters...> {
    using promise_type = evloom::coro::Promise<T, Object, Parameters...>;
};
