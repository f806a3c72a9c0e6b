#include <evloom/detail/fiber.hpp>

#include "core/native/native_engine.hpp"

namespace evloom {

Loop& Continuation::loop() const {
    return core::Access::engine(frame_->fiber->watcher_).owner();
}

void Continuation::resume() const noexcept {
    frame_->fiber->resume(*frame_);
}

void Continuation::resume_later() const noexcept {
    frame_->fiber->deferred_ = frame_;
    frame_->fiber->notify();
}

namespace coro {

void Frame::Destroy::operator()(Frame* frame) const noexcept {
    Frame* innermost = frame;
    while (innermost->callee) {
        innermost = innermost->callee.get();
    }
    while (innermost != frame) {
        innermost = innermost->caller;
        innermost->callee.reset();
    }
    frame->handle.destroy();
}

void Frame::call(Owner task, Ending& its_ending) noexcept {
    task->fiber = fiber;
    task->caller = this;
    task->ending = &its_ending;
    fiber->next_ = task.get();
    callee = std::move(task);
}

void Frame::finish() const noexcept {
    fiber->next_ = caller;
    fiber->returned_ = caller == nullptr;
}

bool Frame::busy() const noexcept {
    return fiber->busy_ > 0;
}

Fiber::Fiber(Loop& loop) : watcher_{loop, [this](Events events) { on_event(events); }} {}

void Fiber::start(const std::shared_ptr<Fiber>& fiber, Frame::Owner task, Ending& ending,
                  Fiber* parent) {
    if (core::Access::engine(fiber->watcher_).closing()) {
        fiber->done_ = true;
        return;
    }
    fiber->watcher_.start();
    task->fiber = fiber.get();
    task->ending = fiber->ending_ = &ending;
    fiber->parent_ = parent;
    fiber->deferred_ = task.get();
    fiber->root_ = std::move(task);
    fiber->loops_share_ = fiber;
    fiber->notify();
}

void Fiber::cancel() noexcept {
    if (!done_) {
        cancelled_ = true;
        enter();
        leave();
    }
}

void Fiber::observe(bool takes_value) {
    if (!done_) {
        throw std::logic_error{"evloom: the task has not ended yet"};
    }
    if (!returned_) {
        throw std::system_error{std::make_error_code(std::errc::operation_canceled),
                                "evloom: the awaited task was cancelled"};
    }
    if (std::exchange(observed_, true) && takes_value && !ending_->exception) {
        throw std::logic_error{"evloom: the task's value has been taken already"};
    }
}

void Fiber::on_event(Events events) {
    if (has(events, Events::cleanup)) {
        cancel();
        watcher_.stop();
        if (done_) {
            joiners_.resume_all_later();
        }
    }
    if (done_) {
        report();
    } else if (deferred_ != nullptr && busy_ == 0) {
        resume(*deferred_);
    }
}

void Fiber::resume(Frame& frame) noexcept {
    next_ = &frame;
    // A fiber has one wait at a time, so whatever resumes it ends that.
    deferred_ = nullptr;
    if (busy_ > 0) {
        return;
    }
    enter();
    do {
        std::exchange(next_, nullptr)->handle.resume();
    } while (next_ != nullptr && !cancelled_);
    leave();
}

void Fiber::enter() noexcept {
    for (Fiber* fiber = this; fiber != nullptr; fiber = fiber->parent_) {
        ++fiber->busy_;
    }
}

void Fiber::leave() noexcept {
    for (Fiber* next = this; next != nullptr;) {
        Fiber& fiber = *std::exchange(next, next->parent_);
        if (fiber.busy_ == 1 && (fiber.returned_ || fiber.cancelled_)) {
            fiber.end();
        } else if (--fiber.busy_ == 0 && fiber.deferred_ != nullptr) {
            fiber.notify();
        }
    }
}

// The fiber stays busy, since the task's destructors may cancel it or destroy the loop.
void Fiber::end() noexcept {
    root_.reset();
    parent_ = nullptr;
    done_ = true;
    if (watcher_.active()) {
        notify();
    } else {
        joiners_.resume_all_later();
        loops_share_.reset();
    }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only the debug check of the thread can throw
void Fiber::notify() noexcept {
    if (watcher_.active()) {
        watcher_.feed();
    }
}

// Doing this from the loop keeps the stack flat when each task's end ends another.
void Fiber::report() {
    const std::shared_ptr<Fiber> self = std::move(loops_share_);
    watcher_.stop();
    while (Waiter* joiner = joiners_.first()) {
        joiner->leave().resume();
    }
    if (returned_ && !observed_) {
        ending_->take();
    }
}

} // namespace coro
} // namespace evloom
