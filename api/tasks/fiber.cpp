#include <evloom/detail/fiber.hpp>

#include "api/native_engine.hpp"

#include <algorithm>
#include <bit>

namespace evloom {

Loop& Continuation::loop() const {
    const coro::Scheduler* const scheduler = frame_->fiber().scheduler_;
    if (scheduler == nullptr) {
        core::Access::throw_loop_gone();
    }
    return scheduler->engine().owner();
}

void Continuation::resume() const noexcept {
    frame_->fiber().resume(*frame_);
}

void Continuation::resume_later() const noexcept {
    coro::Fiber& fiber = frame_->fiber();
    fiber.deferred_ = frame_;
    fiber.schedule();
}

namespace coro {
namespace {

constexpr int awaits_in_a_turn = 256;
constexpr int awaits_in_recursion = 4096;
/// How many members of members start with the task that awaits them all.
constexpr int nested_starts = 256;
/// How often parents go on after members that did not wait, before a loop of such awaits yields.
constexpr int resumptions_in_a_turn = 64;

// A task that has not begun may own another as its parameter, as that of all() does, and so on to
// any depth. Those that lie deep are destroyed by the outermost call, to keep the stack small.
void destroy_unbegun(Frame& frame) noexcept {
    constexpr int deepest = 64;
    static EVLOOM_THREAD_LOCAL int depth = 0;
    static EVLOOM_THREAD_LOCAL Frame* waiting = nullptr;
    if (depth == deepest) {
        frame.caller = std::exchange(waiting, &frame);
        return;
    }
    ++depth;
    frame.handle().destroy();
    while (depth == 1 && waiting != nullptr) {
        std::exchange(waiting, waiting->caller)->handle().destroy();
    }
    --depth;
}

} // namespace

void Frame::Destroy::operator()(Frame* frame) const noexcept {
    if (frame->stack == nullptr) [[unlikely]] {
        destroy_unbegun(*frame);
        return;
    }
    Frame* innermost = frame;
    while (innermost->callee != nullptr) {
        innermost = innermost->callee;
    }
    while (innermost != frame) {
        innermost = innermost->caller;
        std::exchange(innermost->callee, nullptr)->handle().destroy();
    }
    frame->handle().destroy();
}

Fiber& Frame::fiber() const noexcept {
    return static_cast<Fiber&>(*stack);
}

// One mark is enough to find a cycle, if the mark moves ever more seldom (Brent's method).
bool RepeatFinder::is_repeat(const void* await, unsigned turn) noexcept {
    if (std::exchange(turn_, turn) != turn) {
        count_ = 0;
    } else if (await == marked_await_) {
        return true;
    }
    if (std::has_single_bit(++count_)) {
        marked_await_ = await;
    }
    return false;
}

// A task yields only before an await that it has passed in this very turn. Before any other await,
// as in `while (!ready) co_await news;`, a yield could let the news go by unheard. The best place
// is in the frame that has the loop. Recursion has no such frame, so in the end any frame will do.
[[gnu::noinline]] bool Frame::is_in_a_loop() noexcept {
    const void* const await = __builtin_return_address(0);
    const bool overdue = stack->allowance < -awaits_in_recursion;
    return fiber().held_ || repeats.is_repeat(await, stack->turn) ||
           (overdue && fiber().repeats_.is_repeat(await, stack->turn));
}

void Fiber::start(Loop& loop, Frame::Owner& owner, void* slot, Family family) {
    core::NativeEngine& engine = core::Access::engine(loop);
    engine.check_thread();
    if (engine.closing()) [[unlikely]] {
        done_ = true;
        return;
    }
    owners_.store(2, std::memory_order_relaxed);
    owned_by_loop_ = true;
    Frame& task = *owner.release();
    task.stack = this;
    task.return_slot = slot;
    parent_ = family.parent;
    races_ = family.races;
    in_race_ = family.races || (family.parent != nullptr && family.parent->in_race_);
    if (family.parent != nullptr) {
        // The first child's previous sibling is the last, so that children stay in order.
        Fiber*& first = family.parent->first_child_;
        Fiber* const last = first != nullptr ? first->previous_sibling_ : nullptr;
        (last != nullptr ? last->next_sibling_ : first) = this;
        previous_sibling_ = last;
        first->previous_sibling_ = this;
    }
    root = deferred_ = &task;
    scheduler_ = &engine.scheduler();
    scheduler_->add(*this);
    scheduler_->schedule(*this);
}

void Fiber::schedule() noexcept {
    if (scheduler_ != nullptr) {
        scheduler_->schedule(*this);
    }
}

void Fiber::unschedule() noexcept {
    if (Scheduled::queued()) {
        scheduler_->unschedule(*this);
    }
}

// The descendants end innermost first, and without recursion. Those on the way down count as busy,
// since any destructor may cancel them too.
void Fiber::cancel() noexcept {
    if (done_ || cancelled) {
        return;
    }
    for (Fiber* fiber = this;;) {
        if (!std::exchange(fiber->cancelled, true)) {
            ++fiber->busy_;
        }
        Fiber* child = fiber->first_child_;
        while (child != nullptr && child->cancelled) {
            child = child->next_sibling_;
        }
        if (child != nullptr) {
            fiber = child;
        } else if (fiber != this) {
            std::exchange(fiber, fiber->parent_)->leave();
        } else {
            leave();
            return;
        }
    }
}

Fiber::Activity Fiber::survey(bool hold) noexcept {
    Activity most = Activity::waiting;
    for (Fiber* fiber = this;;) {
        most = std::max(most, fiber->activity());
        if (fiber->first_child_ != nullptr) {
            fiber = fiber->first_child_;
        } else {
            while (fiber != this && fiber->next_sibling_ == nullptr) {
                fiber = fiber->parent_;
            }
            if (fiber == this) {
                return most;
            }
            fiber = fiber->next_sibling_;
        }
        fiber->held_ = fiber->held_ || hold;
    }
}

Fiber::Activity Fiber::activity() const noexcept {
    if (busy_ > 0) {
        return Activity::running;
    }
    if (deferred_ != nullptr) {
        return Activity::resuming;
    }
    return yielded != nullptr ? Activity::yielded : Activity::waiting;
}

TaskInfo Fiber::describe() const {
    TaskInfo task;
    for (const Frame* frame = activity() == Activity::waiting ? root : nullptr; frame != nullptr;
         frame = frame->callee) {
        const std::string_view function = frame->last_await.function_name();
        if (function.find("evloom::coro::") == std::string_view::npos) {
            task.awaits.push_back(frame->last_await);
        }
    }
    std::ranges::reverse(task.awaits);
    return task;
}

void Fiber::observe(bool takes_value) {
    if (!done_) {
        throw std::logic_error{"evloom: the task has not ended yet"};
    }
    if (!returned) {
        throw std::system_error{std::make_error_code(std::errc::operation_canceled),
                                "evloom: the awaited task was cancelled"};
    }
    const bool is_second = std::exchange(observed_, true);
    if (exception) {
        std::rethrow_exception(exception);
    }
    if (is_second && takes_value) {
        throw std::logic_error{"evloom: the task's value has been taken already"};
    }
}

void Fiber::on_loop_end() {
    const Hold self{*this};
    cancel();
    // The task may be the one that destroys the loop, and then runs on.
    forget_loop();
    if (done_) {
        joiners_.resume_all_later();
        report();
    }
}

void Fiber::start_now() noexcept {
    if (turn == 0 && deferred_ != nullptr && !cancelled) {
        unschedule();
        resume(*deferred_);
    }
}

void Fiber::go_on() {
    if (done_) [[unlikely]] {
        report();
    } else if (is_free() && (deferred_ != nullptr || yielded != nullptr)) {
        next = std::exchange(deferred_, nullptr);
        take_turn();
    }
}

void Fiber::resume(Frame& frame) noexcept {
    next = &frame;
    // A fiber has one wait at a time, so whatever resumes it ends that wait.
    deferred_ = nullptr;
    yielded = nullptr;
    put_off = nullptr;
    if (busy_ == 0) {
        take_turn();
    }
}

void Fiber::take_turn() noexcept {
    ++busy_;
    begin_turn();
    run_frames();
    if (first_child_ != nullptr || parent_ != nullptr) [[unlikely]] {
        run_family();
    } else {
        leave();
    }
}

void Fiber::begin_turn() noexcept {
    ++turn;
    allowance = held_ ? 0 : awaits_in_a_turn;
}

// Starts the members of this busy fiber, and resumes each parent whose members have ended, without
// recursion. Members start before any other task runs, so that they miss nothing after the parent
// has looked. The fibers from `top` down count as busy, which keeps their members in memory.
void Fiber::run_family() noexcept {
    int nested = 0;
    int resumed = 0;
    Fiber* top = this;
    Fiber* fiber = this;
    for (Fiber* member = first_child_;;) {
        if (member != nullptr && (member->turn != 0 || member->cancelled)) {
            member = member->next_sibling_;
            continue;
        }
        if (member != nullptr && (fiber == top || nested < nested_starts)) {
            nested += fiber != top ? 1 : 0;
            fiber = member;
            ++fiber->busy_;
            fiber->unschedule();
            fiber->next = std::exchange(fiber->deferred_, nullptr);
            fiber->begin_turn();
        } else if (fiber->members_have_ended()) {
            // The members have not waited, so the parent goes on in the same turn.
            if (++resumed > resumptions_in_a_turn) {
                fiber->allowance = std::min(fiber->allowance, 0);
            }
        } else if (fiber != top) {
            Fiber* const parent = fiber->parent_;
            fiber->leave();
            member = std::exchange(fiber, parent)->next_sibling_;
            continue;
        } else if (top = fiber = fiber->leave();
                   fiber != nullptr && fiber->busy_ == 0 && fiber->members_have_ended()) {
            ++fiber->busy_;
            fiber->begin_turn();
        } else {
            return;
        }
        fiber->run_frames();
        member = fiber->first_child_;
    }
}

void Fiber::run_frames() noexcept {
    if (yielded != nullptr && !held_) {
        Frame* const frame = std::exchange(yielded, nullptr);
        if (PutOff* const await = std::exchange(put_off, nullptr)) {
            await->begin(*await);
        } else {
            next = frame;
        }
    }
    while (next != nullptr && !cancelled) {
        // With g++ and clang, a coroutine's frame starts with the function that resumes it.
        const detail::RecordedCall recorded{*static_cast<void**>(next->handle().address())};
        next->depth = 0;
        std::exchange(next, nullptr)->handle().resume();
    }
    held_ = false;
    if (yielded != nullptr && scheduler_ != nullptr) {
        scheduler_->postpone(*this);
    }
}

// Ends the fiber if its time has come, and then the cancelled ancestors that waited for it. Returns
// the first fiber that lives on, if any.
Fiber* Fiber::leave() noexcept {
    --busy_;
    Fiber* fiber = this;
    while (fiber != nullptr && fiber->is_free() && (fiber->returned || fiber->cancelled)) {
        fiber = fiber->end();
    }
    if (fiber != nullptr && fiber->deferred_ != nullptr && fiber->is_free()) {
        fiber->schedule();
    }
    return fiber;
}

// Returns the parent. The fiber stays busy, since the task's destructors may cancel it or destroy
// the loop.
Fiber* Fiber::end() noexcept {
    ++busy_;
    if (root != nullptr) {
        Frame::Destroy{}(std::exchange(root, nullptr));
    }
    Fiber* const parent = std::exchange(parent_, nullptr);
    if (parent != nullptr) {
        Fiber*& first = parent->first_child_;
        (next_sibling_ != nullptr ? next_sibling_ : first)->previous_sibling_ = previous_sibling_;
        (first == this ? first : previous_sibling_->next_sibling_) = next_sibling_;
    }
    done_ = true;
    if (scheduler_ != nullptr && (!joiners_.empty() || exception)) {
        // The start of the task has counted against the budget, so passing on its end is free.
        schedule();
        core::CallbackBudget::exempt(generation_);
    } else {
        joiners_.resume_all_later();
        leave_loop();
    }
    return parent;
}

// Doing this from the loop keeps the stack flat when each task's end ends another.
void Fiber::report() {
    const Hold self{*this};
    leave_loop();
    while (Waiter* joiner = joiners_.first()) {
        joiner->leave().resume();
    }
    if (returned && !observed_ && exception) {
        std::rethrow_exception(exception);
    }
}

void Fiber::forget_loop() noexcept {
    unschedule();
    Listed::unlink();
    scheduler_ = nullptr;
}

// This may destroy the fiber.
void Fiber::leave_loop() noexcept {
    forget_loop();
    if (std::exchange(owned_by_loop_, false)) {
        release();
    }
}

} // namespace coro
} // namespace evloom
