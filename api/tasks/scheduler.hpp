#pragma once

#include <evloom/detail/fiber.hpp>

#include <array>

namespace evloom::core {
class NativeEngine;
}

namespace evloom::coro {

/// Knows a loop's fibers, and gives them their turns in the order in which they asked.
///
/// The loop sees one pending watcher for a whole batch of fibers. Each turn still counts as an
/// event, is subject to the CallbackBudget, and waits for callbacks of a higher priority.
class Scheduler {
public:
    explicit Scheduler(core::NativeEngine& engine);

    core::NativeEngine& engine() const noexcept { return engine_; }

    /// The fiber stays listed until it leaves by itself.
    void add(Listed& fiber) noexcept { fibers_.push(fiber); }
    bool has_fibers() const noexcept { return !fibers_.empty(); }
    /// For the loop's end. Throws what the task has thrown, if no other task has seen that.
    void end_oldest_fiber();
    std::vector<TaskInfo> waiting_tasks();

    /// These ask for a turn in this iteration and in the next, unless the fiber has asked already.
    void schedule(Fiber& fiber) noexcept;
    void postpone(Fiber& fiber) noexcept;
    /// Withdraws the request, which must exist.
    void unschedule(Scheduled& fiber) noexcept;

private:
    /// The watcher is pending while there are fibers. The budget applies to them, not to it.
    struct Batch : core::Head {
        List<Scheduled> fibers;
    };

    void postpone(Batch& batch) noexcept;
    bool take_ready() noexcept;
    void run(Batch& batch);

    core::NativeEngine& engine_;
    List<Listed> fibers_;
    std::array<Batch, 4> batches_;
    /// The fibers that are left of the batch under way, for a nested run or after an exception.
    Batch& running() noexcept { return batches_[0]; }
    Batch& ready() noexcept { return batches_[1]; }
    /// Odd and even iterations each have a batch, since the loop runs one while the other fills.
    Batch& postponed() noexcept;
};

} // namespace evloom::coro
