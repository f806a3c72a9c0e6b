#pragma once

// The promise of a Task. Not part of the API.

#include <evloom/detail/awaiting.hpp>
#include <evloom/detail/frame_memory.hpp>

#include <cstdint>
#include <exception>
#include <memory>
#include <source_location>

namespace evloom {

template <typename T = void>
class Task;

namespace coro {

class Fiber;
struct Frame;

/// An await that a task has reached, but has put off to let the loop go round.
struct PutOff {
    /// Begins the await after all.
    void (*begin)(PutOff& self) noexcept = nullptr;
};

/// Finds an await that a task reaches twice in one turn, and so has passed without waiting.
class RepeatFinder {
public:
    bool is_repeat(const void* await, unsigned turn) noexcept;

private:
    const void* marked_await_ = nullptr;
    unsigned count_ = 0;
    unsigned turn_ = 0;
};

/// The part of a Fiber that its frames use. A turn is one stretch for which the fiber runs without
/// going back to the loop.
struct CallStack {
    /// Throws what the task that has just ended threw, if anything.
    void rethrow() {
        if (exception) [[unlikely]] {
            std::rethrow_exception(std::exchange(exception, nullptr));
        }
    }

    /// The outermost frame, until it returns or is cancelled.
    Frame* root = nullptr;
    /// The frame that runs next in this turn.
    Frame* next = nullptr;
    /// The frame that goes on in the loop's next iteration, and the await that it then begins.
    Frame* yielded = nullptr;
    PutOff* put_off = nullptr;
    std::exception_ptr exception;
    /// How many more awaits begin without a check whether the task should yield.
    int allowance = 0;
    /// Tells this turn from the fiber's others.
    unsigned turn = 0;
    /// The fiber is to end as soon as its running frame suspends or returns.
    bool cancelled = false;
    bool returned = false;
};

/// The place for what a task returns. It belongs to whoever waits, so that the frame can go at
/// once.
template <typename T>
struct ReturnSlot {
    T take() { return std::move(*value); }

    std::optional<T> value;
};

template <>
struct ReturnSlot<void> {
    void take() const noexcept {}
};

template <typename A>
class Budgeted;

/// One call in a fiber's stack of tasks. It destroys itself as it returns.
///
/// Only a few calls nest on the thread's stack. Beyond those, a call or a return names the next
/// frame and suspends, and the fiber resumes that frame from a flat loop. Symmetric transfer would
/// rely on tail calls, which unoptimised and instrumented builds do not make.
struct EVLOOM_API Frame {
    /// Destroys a frame and those that it awaits, innermost first and without recursion.
    struct EVLOOM_API Destroy {
        void operator()(Frame* frame) const noexcept;
    };
    using Owner = std::unique_ptr<Frame, Destroy>;

    Fiber& fiber() const noexcept;
    /// Every promise starts with its Frame, and has the same alignment.
    std::coroutine_handle<> handle() noexcept {
        return std::coroutine_handle<Frame>::from_promise(*this);
    }

    /// Makes `task` the callee. `slot` is its ReturnSlot.
    void adopt(Frame& task, void* slot) noexcept {
        task.stack = stack;
        task.caller = this;
        task.return_slot = slot;
        callee = &task;
    }
    /// Runs the callee, or makes it the next to run. Returns true if the callee has returned
    /// already, so that this frame need not suspend.
    [[gnu::always_inline]] bool run_callee() const noexcept {
        constexpr std::uint8_t deepest = 8;
        if (depth == deepest || stack->cancelled) [[unlikely]] {
            stack->next = callee;
            return false;
        }
        callee->depth = depth + 1;
        callee->handle().resume();
        return callee == nullptr && !stack->cancelled;
    }
    /// Counts an await against the turn's allowance. Returns true if the task must yield before it.
    [[gnu::always_inline]] bool must_yield() noexcept {
        return --stack->allowance < 0 && is_in_a_loop();
    }
    /// For an await beyond the turn's allowance. It tells awaits apart by its return address.
    [[gnu::cold]] bool is_in_a_loop() noexcept;

    // NOLINTNEXTLINE(readability-convert-member-functions-to-static): the compiler calls it so
    std::suspend_always initial_suspend() const noexcept { return {}; }
    std::suspend_never final_suspend() const noexcept {
        if (depth != 0) {
            caller->callee = nullptr;
        } else if (caller != nullptr) {
            caller->callee = nullptr;
            stack->next = caller;
        } else {
            stack->root = nullptr;
            stack->returned = true;
        }
        return {};
    }
    void unhandled_exception() const noexcept { stack->exception = std::current_exception(); }

    template <typename A>
    auto await_transform(A&& awaitable,
                         std::source_location where = std::source_location::current()) {
        constexpr bool valid = Awaitable<A>;
        static_assert(valid, "evloom: this cannot be awaited; if it is a function, call it");
        last_await = where;
        if constexpr (requires { awaitable.budgeted_awaiter(*this); }) {
            return awaitable.budgeted_awaiter(*this);
        } else if constexpr (valid) {
            return Budgeted<A>{std::forward<A>(awaitable), *this};
        } else {
            return std::suspend_never{};
        }
    }

    /// These three are set when the task is awaited or spawned.
    Frame* caller = nullptr;
    void* return_slot = nullptr;
    CallStack* stack = nullptr;
    /// Owned by this frame, and destroyed before it.
    Frame* callee = nullptr;
    RepeatFinder repeats;
    std::source_location last_await;
    /// While the frame runs: how many of its callers are beneath it on the thread's stack.
    std::uint8_t depth = 0;
    /// It is the body of a lambda, whose captures are not in the frame.
    bool borrows_captures = false;
};

/// What a co_await in a task awaits, unless `A` has a budgeted_awaiter() of its own: an `A`, before
/// which the task may yield.
template <typename A>
class Budgeted : PutOff {
public:
    Budgeted(A&& awaitable, Frame& task) : frame_{task}, awaiting_{std::forward<A>(awaitable)} {}

    [[gnu::always_inline]] bool await_ready() {
        if (frame_.must_yield()) [[unlikely]] {
            begin = &begin_later;
            return false;
        }
        return awaiting_.await_ready();
    }

    auto await_suspend(Continuation task) {
        if (begin == nullptr) [[likely]] {
            return awaiting_.await_suspend(task);
        }
        frame_.stack->yielded = &frame_;
        frame_.stack->put_off = this;
        if constexpr (std::is_same_v<Suspension, bool>) {
            return true;
        } else if constexpr (!std::is_void_v<Suspension>) {
            return Suspension::from_address(std::noop_coroutine().address());
        }
    }

    decltype(auto) await_resume() {
        if (exception_) [[unlikely]] {
            std::rethrow_exception(exception_);
        }
        return awaiting_.await_resume();
    }

private:
    using Suspension = decltype(std::declval<Awaiting<A>&>().await_suspend(Continuation{}));

    // Does what the language does for a co_await, up to the resumption.
    static void begin_later(PutOff& put_off) noexcept {
        auto& self = static_cast<Budgeted&>(put_off);
        const Continuation task{self.frame_};
        try {
            if (!self.awaiting_.await_ready() && self.suspend(task)) {
                return;
            }
        } catch (...) {
            self.exception_ = std::current_exception();
        }
        task.resume();
    }

    bool suspend(Continuation task) {
        if constexpr (std::is_same_v<Suspension, bool>) {
            return awaiting_.await_suspend(task);
        } else if constexpr (std::is_void_v<Suspension>) {
            awaiting_.await_suspend(task);
        } else {
            awaiting_.await_suspend(task).resume();
        }
        return true;
    }

    Frame& frame_;
    Awaiting<A> awaiting_;
    std::exception_ptr exception_;
};

template <typename T>
struct Returning : Frame {
    template <typename Value = T>
    void return_value(Value&& value) {
        constexpr bool valid = std::is_convertible_v<Value, T>;
        static_assert(valid, "evloom: the value of co_return does not convert to the task's type");
        if constexpr (valid) {
            // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it never sees a promise made
            static_cast<ReturnSlot<T>*>(return_slot)->value.emplace(std::forward<Value>(value));
        }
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
struct Promise : Returning<T>, Recycled {
    Task<T> get_return_object() noexcept {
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
