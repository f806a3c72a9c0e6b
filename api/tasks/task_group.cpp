#include <evloom/task_group.hpp>

#include <evloom/deferred.hpp>
#include <evloom/event.hpp>
#include <evloom/semaphore.hpp>
#include <evloom/spawn.hpp>

#include <list>

namespace evloom {

/// Shared with the tasks, since one that is running outlasts its cancellation.
struct TaskGroup::State {
    /// A task's entry in `members`, which goes with the task's frame.
    class Membership {
    public:
        explicit Membership(std::shared_ptr<State> group)
            : group_{std::move(group)}, entry_{group_->members.emplace(group_->members.end())} {}
        Membership(Membership&&) noexcept = default;
        ~Membership() {
            if (group_) {
                group_->members.erase(entry_);
                group_->announce();
            }
        }

        State& group() const noexcept { return *group_; }

    private:
        std::shared_ptr<State> group_;
        std::list<TaskHandle<>>::iterator entry_;
    };

    State(Loop& loop, std::size_t most) : on_loop{loop, [] {}}, limit{most}, running{most} {}

    static Task<> run(Membership membership, Task<> task) {
        State& group = membership.group();
        const Semaphore::Permit permit = co_await group.running.acquire();
        try {
            co_await task;
        } catch (...) {
            if (group.abandoned) {
                throw;
            }
            group.failure = group.failure ? group.failure : std::current_exception();
            group.cancel();
        }
    }

    static Task<> wait_for_fewer(std::shared_ptr<State> group, std::size_t count, Event news) {
        while (group->members.size() >= count) {
            news.reset();
            co_await news.wait();
        }
        group->throw_failure();
    }

    static Task<> rethrow(std::exception_ptr exception) {
        std::rethrow_exception(std::move(exception));
        co_return;
    }

    void announce() const noexcept {
        if (members.size() < limit) {
            has_vacancy.set();
        }
        if (members.empty()) {
            is_empty.set();
        }
    }

    void throw_failure() {
        if (failure) {
            std::rethrow_exception(std::exchange(failure, nullptr));
        }
    }

    // A task that is running stays in the list, and a task's destructors may change the list.
    void cancel() noexcept {
        for (std::size_t left = members.size(); left > 0 && !members.empty(); --left) {
            const TaskHandle<> member = members.front();
            members.splice(members.end(), members, members.begin());
            member.cancel();
        }
    }

    /// Finds the loop wherever it moves, and is stopped when the loop is gone.
    Deferred on_loop;
    std::size_t limit;
    Semaphore running;
    Event has_vacancy;
    Event is_empty;
    std::list<TaskHandle<>> members;
    std::exception_ptr failure;
    /// The TaskGroup is gone.
    bool abandoned = false;
};

TaskGroup::TaskGroup(Loop& loop, std::size_t limit) : state_{std::make_shared<State>(loop, limit)} {
    if (limit == 0) {
        throw std::invalid_argument{"evloom: a task group needs a limit of at least 1"};
    }
}

TaskGroup::~TaskGroup() {
    state_->abandoned = true;
    state_->cancel();
    if (state_->failure && state_->on_loop.active()) {
        try {
            evloom::spawn(state_->on_loop.loop(),
                          State::rethrow(std::exchange(state_->failure, nullptr)));
        } catch (const std::exception&) {
            // There is no memory for the task that would have thrown the exception.
        }
    }
}

void TaskGroup::spawn(Task<> task) {
    coro::refuse_borrowed_captures(task);
    state_->throw_failure();
    Loop& loop = state_->on_loop.loop();
    TaskHandle<> member =
        evloom::spawn(loop, State::run(State::Membership{state_}, std::move(task)));
    // A loop that is being destroyed has dropped the task already.
    if (!member.done()) {
        state_->members.back() = std::move(member);
    }
}

Task<> TaskGroup::vacancy() {
    return State::wait_for_fewer(state_, state_->limit, state_->has_vacancy);
}

Task<> TaskGroup::join() {
    return State::wait_for_fewer(state_, 1, state_->is_empty);
}

void TaskGroup::cancel() noexcept {
    // A task's destructors may destroy the group.
    std::shared_ptr {
        state_
    } -> cancel();
}

std::size_t TaskGroup::size() const noexcept {
    return state_->members.size();
}

} // namespace evloom
