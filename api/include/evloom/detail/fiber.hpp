#pragma once

#include <evloom/detail/head.hpp>
#include <evloom/detail/promise.hpp>
#include <evloom/inspection.hpp>

#include <atomic>

namespace evloom::coro {

class Scheduler;

/// A fiber's place among all those of its loop.
struct Listed : Link<Listed> {};

/// A fiber's place among those that wait for a turn.
struct Scheduled : Link<Scheduled> {};

/// A spawned task, with the stack of tasks that it awaits. Not part of the API.
///
/// The loop has a share in it from its start until its end has been reported. The members of all()
/// and any() are fibers too, and children of the fiber that awaits them. A fiber does not end
/// before its children.
class EVLOOM_API Fiber : CallStack, Listed, Scheduled, public Recycled {
public:
    /// Where a new fiber belongs.
    struct Family {
        Fiber* parent = nullptr;
        /// Its end cancels its siblings, as in any().
        bool races = false;
    };

    /// What a fiber and its descendants are doing, from the least to the most in a deadline's way.
    enum class Activity { waiting, yielded, resuming, running };

    Fiber() noexcept = default;
    Fiber(Fiber&&) = delete;
    virtual ~Fiber() = default;

    /// A new fiber has one owner, its maker. A handle may be copied on any thread.
    void retain() noexcept { owners_.fetch_add(1, std::memory_order_relaxed); }
    void release() noexcept {
        if (owners_.load(std::memory_order_acquire) == 1 ||
            owners_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
            delete this;
        }
    }

    /// Takes the task from `owner`, unless the loop is being destroyed. `slot` is its ReturnSlot.
    void start(Loop& loop, Frame::Owner& owner, void* slot, Family family);

    void start_now() noexcept;
    void cancel() noexcept;
    bool done() const noexcept { return done_; }

    WaitQueue& joiners() noexcept { return joiners_; }
    /// For a joiner, before it takes the value. Throws what the task threw. Also throws if the
    /// task was cancelled, and if `takes_value` for the second time.
    void observe(bool takes_value);

    /// The parent, if this fiber is a member of any(); otherwise null.
    Fiber* race() const noexcept { return races_ ? parent_ : nullptr; }
    /// Whether this fiber or an ancestor is a member of any().
    bool is_in_race() const noexcept { return in_race_; }
    /// Has `frame` resumed straight after the last child has ended. Nothing can then cancel the
    /// fiber between a member's taking a value and the task's getting it.
    void resume_when_members_end(Frame& frame) noexcept { next = &frame; }

    /// Where the task waits, for Loop::waiting_tasks(). Empty if it does not.
    TaskInfo describe() const;

    /// Takes time in proportion to the descendants. With `hold` it calls set_held(true) on them.
    Activity survey(bool hold) noexcept;
    /// A fiber that is held begins no await in its next turn, but yields instead.
    void set_held(bool held) noexcept { held_ = held; }

private:
    friend Continuation;
    friend Frame;
    friend Scheduler;

    bool is_free() const noexcept { return busy_ == 0 && first_child_ == nullptr; }
    bool members_have_ended() const noexcept {
        return next != nullptr && first_child_ == nullptr && !cancelled;
    }
    Activity activity() const noexcept;
    void schedule() noexcept;
    void unschedule() noexcept;
    void go_on();
    void on_loop_end();
    void resume(Frame& frame) noexcept;
    [[gnu::always_inline]] inline void take_turn() noexcept;
    void begin_turn() noexcept;
    [[gnu::always_inline]] inline void run_frames() noexcept;
    void run_family() noexcept;
    [[gnu::always_inline]] inline Fiber* leave() noexcept;
    Fiber* end() noexcept;
    void report();
    void forget_loop() noexcept;
    void leave_loop() noexcept;

    /// Null once the loop is gone, or has no share in the fiber.
    Scheduler* scheduler_ = nullptr;
    /// The frame that the scheduler is to resume.
    Frame* deferred_ = nullptr;

    Fiber* parent_ = nullptr;
    Fiber* first_child_ = nullptr;
    Fiber* previous_sibling_ = nullptr;
    Fiber* next_sibling_ = nullptr;

    WaitQueue joiners_;
    RepeatFinder repeats_;

    std::atomic<unsigned> owners_ = 1;
    /// How many calls on the stack are using the frames.
    unsigned busy_ = 0;
    /// For the CallbackBudget, while the fiber waits for a turn.
    core::Head::Generation generation_{};
    bool races_ = false;
    bool in_race_ = false;
    bool held_ = false;
    bool done_ = false;
    bool observed_ = false;
    bool owned_by_loop_ = false;
};

template <typename T>
struct FiberOf final : Fiber {
    ReturnSlot<T> slot;
};

/// An owner of a fiber, or of none. Unlike std::shared_ptr it makes no copy for the loop.
template <typename T>
class FiberPointer {
public:
    FiberPointer() noexcept = default;
    explicit FiberPointer(FiberOf<T>* adopted) noexcept : fiber_{adopted} {}
    FiberPointer(const FiberPointer& other) noexcept : fiber_{other.fiber_} {
        if (fiber_ != nullptr) {
            fiber_->retain();
        }
    }
    FiberPointer(FiberPointer&& other) noexcept : fiber_{std::exchange(other.fiber_, nullptr)} {}
    FiberPointer& operator=(FiberPointer other) noexcept {
        std::swap(fiber_, other.fiber_);
        return *this;
    }
    ~FiberPointer() {
        if (fiber_ != nullptr) {
            fiber_->release();
        }
    }

    explicit operator bool() const noexcept { return fiber_ != nullptr; }
    FiberOf<T>& operator*() const noexcept { return *fiber_; }
    FiberOf<T>* operator->() const noexcept { return fiber_; }

private:
    FiberOf<T>* fiber_ = nullptr;
};

template <typename T>
FiberPointer<T> start_fiber(Loop& loop, Frame::Owner task, Fiber::Family family = {}) {
    FiberPointer<T> fiber{new FiberOf<T>};
    fiber->start(loop, task, &fiber->slot, family);
    return fiber;
}

} // namespace evloom::coro
