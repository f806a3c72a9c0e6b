#include <evloom/awaitables.hpp>
#include <evloom/timeout.hpp>

namespace evloom {
namespace coro {

// Each callback is small enough for the watcher to hold it without allocating.

void Sleep::await_suspend(Continuation task) {
    Timer& timer = timer_.emplace(task.loop(), [task] { task.resume(); });
    if (const Delay* length = std::get_if<Delay>(&end_)) {
        timer.start(*length);
    } else {
        timer.start_at(std::get<1>(end_));
    }
}

void Readiness::await_suspend(Continuation task) {
    if (events_ == Events::none) {
        throw std::invalid_argument{"evloom: a wait for no events would never end"};
    }
    const auto on_ready = [this, task](Events occurred) {
        events_ = occurred;
        task.resume();
    };
    Loop& loop = task.loop();
    io_.emplace(loop, on_ready).watch(fd_, events_, known_to_ == nullptr || *known_to_ != &loop);
    if (known_to_ != nullptr) {
        *known_to_ = &loop;
    }
}

Result<Events> Readiness::await_resume() noexcept {
    const std::error_code error = io_ ? io_->error() : std::error_code{};
    io_.reset();
    return has(events_, Events::error) ? Result<Events>{error} : events_;
}

void SignalWait::await_suspend(Continuation task) {
    signal_.emplace(task.loop(), [task] { task.resume(); }).start(number_);
}

void Deadline::start(Continuation task) {
    const auto on_deadline = [this, task] {
        // A task that is inside a nested run cannot be destroyed until it is back.
        if (task.frame().busy() && timer_) {
            timer_->start(std::chrono::milliseconds{1});
            return;
        }
        passed_ = true;
        task.resume();
    };
    timer_.emplace(task.loop(), on_deadline).start(limit_);
}

} // namespace coro

SignalCatcher::SignalCatcher(Loop& loop, int signal_number)
    : signal_{loop, [this] { on_signal(); }} {
    signal_.set_keeps_loop_alive(false);
    signal_.start(signal_number);
}

// A loop destroys its tasks in any order, so the catcher may go before one that waits for it.
SignalCatcher::~SignalCatcher() {
    while (coro::Waiter* waiter = waiters_.first()) {
        waiter->leave();
    }
}

void SignalCatcher::on_signal() noexcept {
    coro::Waiter* waiter = waiters_.first();
    caught_ = waiter == nullptr;
    if (waiter != nullptr) {
        const Continuation task = waiter->leave();
        signal_.set_keeps_loop_alive(!waiters_.empty());
        task.resume();
    }
}

void SignalCatcher::Next::await_suspend(Continuation task) noexcept {
    catcher_.waiters_.push(waiter_, task);
    catcher_.signal_.set_keeps_loop_alive(true);
}

SignalCatcher::Next::~Next() {
    if (waiter_.queued()) {
        waiter_.leave();
        catcher_.signal_.set_keeps_loop_alive(!catcher_.waiters_.empty());
    }
}

} // namespace evloom
