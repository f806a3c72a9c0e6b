#pragma once

// What a task can wait for on its loop. Each is awaited once, and begins only then.

#include <evloom/continuation.hpp>
#include <evloom/detail/overtime.hpp>
#include <evloom/detail/promise.hpp>
#include <evloom/io.hpp>
#include <evloom/offload.hpp>
#include <evloom/result.hpp>
#include <evloom/signal.hpp>
#include <evloom/timer.hpp>

#include <functional>
#include <variant>

namespace evloom {
namespace coro {

class CurrentLoop : public std::suspend_always {
public:
    bool await_suspend(Continuation task) {
        loop_ = &task.loop();
        return false;
    }
    Loop& await_resume() const noexcept { return *loop_; }

private:
    Loop* loop_ = nullptr;
};

struct Yield : std::suspend_always {
    Yield budgeted_awaiter(Frame&) const noexcept { return *this; }
    // NOLINTNEXTLINE(readability-convert-member-functions-to-static): the compiler calls it so
    void await_suspend(Continuation task) const noexcept {
        task.frame().stack->yielded = &task.frame();
    }
};

class EVLOOM_API Sleep : public std::suspend_always {
public:
    using End = std::variant<Delay, Moment<std::chrono::steady_clock>>;

    explicit Sleep(End end) noexcept : end_{end} {}
    void await_suspend(Continuation task);
    /// For any(), which this sleep's end will then decide.
    void note_is_whole_task() noexcept { is_whole_task_ = true; }

private:
    void on_timer(Continuation task);

    End end_;
    bool is_whole_task_ = false;
    Overtime overtime_;
    Embedded<Timer> timer_;
};

class EVLOOM_API Readiness : public std::suspend_always {
public:
    /// `known_to` notes the loop that has seen this very file under the number.
    Readiness(int fd, Events events, const Loop** known_to = nullptr) noexcept
        : fd_{fd}, events_{events}, known_to_{known_to} {}
    void await_suspend(Continuation task);
    Result<Events> await_resume() noexcept;

private:
    int fd_;
    Events events_;
    const Loop** known_to_;
    Embedded<Io> io_;
};

class EVLOOM_API SignalWait : public std::suspend_always {
public:
    explicit SignalWait(int number) noexcept : number_{number} {}
    void await_suspend(Continuation task);
    void await_resume() noexcept { signal_.reset(); }

private:
    int number_;
    Embedded<Signal> signal_;
};

template <typename Work>
class Offloading : public std::suspend_always {
public:
    explicit Offloading(Work work) : work_(std::move(work)) {}

    void await_suspend(Continuation task) {
        offload_ = Offload{task.loop(), std::move(work_), [this, task](Outcome outcome) {
                               outcome_ = &outcome;
                               task.resume();
                           }};
    }
    WorkValue<Work> await_resume() { return std::move(*outcome_).value(); }

private:
    using Outcome = WorkResult<WorkValue<Work>>;

    Work work_;
    Outcome* outcome_ = nullptr;
    Offload offload_;
};

} // namespace coro

/// Gives the task's Loop, without waiting.
[[nodiscard]] inline coro::CurrentLoop current_loop() noexcept {
    return {};
}

/// Lets the other tasks, timers and I/O have a turn, and goes on in the next iteration.
[[nodiscard]] inline coro::Yield yield() noexcept {
    return {};
}

/// Waits like a Timer. A delay of zero lets the loop run one iteration.
[[nodiscard]] inline coro::Sleep sleep(Delay length) noexcept {
    return coro::Sleep{length};
}

[[nodiscard]] inline coro::Sleep sleep_until(Moment<std::chrono::steady_clock> deadline) noexcept {
    return coro::Sleep{deadline};
}

/// Waits like an Io watcher, and gives a Result with the events that occurred. It fails for a
/// descriptor that cannot be watched.
[[nodiscard]] inline coro::Readiness ready(int fd, Events events) noexcept {
    return {fd, events};
}

[[nodiscard]] inline coro::Readiness readable(int fd) noexcept {
    return {fd, Events::read};
}

[[nodiscard]] inline coro::Readiness writable(int fd) noexcept {
    return {fd, Events::write};
}

/// A borrowed descriptor to wait for again and again. It must stay the same open file for as long
/// as this object lives, which saves the system call that each ready(fd, events) makes.
class WatchedFd {
public:
    explicit WatchedFd(int fd) noexcept : fd_{fd} {}

    int fd() const noexcept { return fd_; }

    [[nodiscard]] coro::Readiness ready(Events events) noexcept {
        return {fd_, events, &known_to_};
    }
    [[nodiscard]] coro::Readiness readable() noexcept { return ready(Events::read); }
    [[nodiscard]] coro::Readiness writable() noexcept { return ready(Events::write); }

private:
    int fd_;
    const Loop* known_to_ = nullptr;
};

/// Waits like a Signal watcher. Before and after the wait the signal has its usual effect, so use a
/// SignalCatcher for one that may come again.
[[nodiscard]] inline coro::SignalWait wait_for_signal(int signal_number) noexcept {
    return coro::SignalWait{signal_number};
}

/// Catches a signal for as long as it lives, and remembers one that came while no task waited. It
/// keeps the loop alive only while a task waits, and must outlive such a wait.
class EVLOOM_API SignalCatcher {
public:
    class EVLOOM_API Next {
    public:
        explicit Next(SignalCatcher& catcher) noexcept : catcher_{catcher} {}
        Next(Next&&) noexcept = default;
        ~Next();

        bool await_ready() const noexcept { return std::exchange(catcher_.caught_, false); }
        void await_suspend(Continuation task) noexcept;
        void await_resume() const noexcept {}

    private:
        SignalCatcher& catcher_;
        coro::Waiter waiter_;
    };

    /// Throws like Signal::start().
    SignalCatcher(Loop& loop, int signal_number);
    ~SignalCatcher();

    /// Waits for the signal. Each arrival goes to one task, the one that has waited longest.
    [[nodiscard]] Next next() noexcept { return Next{*this}; }

private:
    void on_signal() noexcept;

    bool caught_ = false;
    coro::WaitQueue waiters_;
    Signal signal_;
};

/// Runs `work(arguments...)` like an Offload, and gives what it returns or throws what it throws.
/// It may take a std::stop_token first. The work and its arguments are copied or moved, because
/// work that is running when the wait is cancelled goes on: it must own all that it uses.
template <typename Work, typename... Arguments>
[[nodiscard]] auto offload(Work&& work, Arguments... arguments) {
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13
    static_assert(std::is_reference_v<Work> || std::is_trivially_destructible_v<Work> ||
                      std::is_move_assignable_v<Work>,
                  "g++ 12 destroys the captures of a lambda twice if it is written inside a "
                  "co_await: put the lambda in a variable, or pass the values as arguments");
#endif
    return coro::Offloading{[work = std::forward<Work>(work), ... arguments = std::move(arguments)](
                                [[maybe_unused]] std::stop_token stop) mutable {
        if constexpr (std::invocable<std::decay_t<Work>&, std::stop_token, Arguments...>) {
            return std::invoke(work, std::move(stop), std::move(arguments)...);
        } else {
            return std::invoke(work, std::move(arguments)...);
        }
    }};
}

} // namespace evloom
