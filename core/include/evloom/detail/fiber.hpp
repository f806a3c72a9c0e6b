#pragma once

#include <evloom/detail/promise.hpp>
#include <evloom/phase.hpp>

namespace evloom::coro {

/// A spawned task, with the stack of tasks that it awaits. Not part of the API.
///
/// The loop has a share in it from start() until its end has been reported.
class EVLOOM_API Fiber {
public:
    explicit Fiber(Loop& loop);
    Fiber(Fiber&&) = delete;

    /// `parent` owns the new fiber, and is not destroyed or resumed while that runs.
    static void start(const std::shared_ptr<Fiber>& fiber, Frame::Owner task, Ending& ending,
                      Fiber* parent);

    void cancel() noexcept;
    bool done() const noexcept { return done_; }

    WaitQueue& joiners() noexcept { return joiners_; }
    /// For a joiner, before it takes the ending. Throws if the task was cancelled, and if
    /// `takes_value` for the second time.
    void observe(bool takes_value);

private:
    friend Continuation;
    friend Frame;

    void on_event(Events events);
    void resume(Frame& frame) noexcept;
    void enter() noexcept;
    void leave() noexcept;
    void end() noexcept;
    void notify() noexcept;
    void report();

    /// The frame that resume() runs next, and the one that the watcher is to resume.
    Frame* next_ = nullptr;
    Frame* deferred_ = nullptr;
    Fiber* parent_ = nullptr;
    /// How many calls on the stack are using the frames.
    unsigned busy_ = 0;
    bool cancelled_ = false;
    bool returned_ = false;
    bool done_ = false;
    bool observed_ = false;

    Frame::Owner root_;
    Ending* ending_ = nullptr;
    WaitQueue joiners_;
    std::shared_ptr<Fiber> loops_share_;
    /// Tells of the loop's end. It is also fed, which needs no memory because it is active.
    Cleanup watcher_;
};

template <typename T>
struct FiberOf : Fiber {
    using Fiber::Fiber;

    EndingOf<T> ending;
};

template <typename T>
std::shared_ptr<FiberOf<T>> start_fiber(Loop& loop, Frame::Owner task, Fiber* parent = nullptr) {
    auto fiber = std::make_shared<FiberOf<T>>(loop);
    Fiber::start(fiber, std::move(task), fiber->ending, parent);
    return fiber;
}

} // namespace evloom::coro
