#include "api/tasks/scheduler.hpp"

#include "api/native_engine.hpp"

namespace evloom::coro {

using core::CallbackBudget;

constexpr int turn_event = core::bits(Events::custom);

// The watchers are always active, so that feeding them cannot fail.
Scheduler::Scheduler(core::NativeEngine& engine) : engine_{engine} {
    for (Batch& batch : batches_) {
        batch.flags = Batch::background;
        batch.data = this;
        batch.function = [](core::Engine*, core::Head* head, int) {
            static_cast<Scheduler*>(head->data)->run(static_cast<Batch&>(*head));
        };
        engine.activate(batch);
    }
}

void Scheduler::end_oldest_fiber() {
    static_cast<Fiber&>(*fibers_.first()).on_loop_end();
}

std::vector<TaskInfo> Scheduler::waiting_tasks() {
    std::vector<TaskInfo> found;
    for (Listed* entry = fibers_.first(); entry != nullptr; entry = fibers_.after(*entry)) {
        TaskInfo task = static_cast<Fiber&>(*entry).describe();
        if (!task.awaits.empty()) {
            found.push_back(std::move(task));
        }
    }
    return found;
}

Scheduler::Batch& Scheduler::postponed() noexcept {
    return batches_[2 + engine_.statistics().counters().iterations % 2];
}

void Scheduler::schedule(Fiber& fiber) noexcept {
    if (fiber.Scheduled::queued()) {
        return;
    }
    fiber.generation_ = engine_.generation();
    ready().fibers.push(fiber);
    if (ready().pending == 0) {
        engine_.feed(ready(), turn_event);
        CallbackBudget::exempt(ready().generation);
    }
}

void Scheduler::postpone(Fiber& fiber) noexcept {
    if (fiber.Scheduled::queued()) {
        return;
    }
    Batch& batch = postponed();
    fiber.generation_ = CallbackBudget::postponed;
    batch.fibers.push(fiber);
    if (batch.pending == 0) {
        postpone(batch);
    }
}

[[gnu::noinline]] void Scheduler::postpone(Batch& batch) noexcept {
    engine_.postpone(batch, turn_event);
    CallbackBudget::exempt(batch.generation);
}

void Scheduler::unschedule(Scheduled& fiber) noexcept {
    fiber.unlink();
    for (Batch& batch : batches_) {
        if (batch.pending != 0 && batch.fibers.empty()) {
            engine_.clear_pending(batch);
        }
    }
}

// The loop would call the ready batch next if nothing else is pending.
bool Scheduler::take_ready() noexcept {
    if (ready().pending == 0 || engine_.pending_count() != 1) {
        return false;
    }
    engine_.clear_pending(ready());
    running().fibers.take_all(ready().fibers);
    return true;
}

void Scheduler::run(Batch& batch) {
    Batch& rest = running();
    if (&batch != &rest) {
        rest.fibers.take_all(batch.fibers);
    }
    // Whoever times the callbacks must see each turn as one.
    const bool is_timed = engine_.slow_hook_ || engine_.recording;
    const int level = is_timed ? -1 : engine_.pending_level_bound();
    for (;; engine_.count_event()) {
        auto& fiber = static_cast<Fiber&>(*rest.fibers.first());
        fiber.Scheduled::unlink();
        if (rest.fibers.empty()) {
            engine_.clear_pending(rest);
        } else if (rest.pending == 0) {
            engine_.feed_ahead(rest, turn_event);
            CallbackBudget::exempt(rest.generation);
        }
        if (engine_.budget_.admits(fiber.generation_)) [[likely]] {
            engine_.set_generation(CallbackBudget::after(fiber.generation_));
            fiber.go_on();
        } else {
            postpone(fiber);
        }
        if (engine_.pending_level_bound() > level || (rest.fibers.empty() && !take_ready())) {
            return;
        }
    }
}

} // namespace evloom::coro
