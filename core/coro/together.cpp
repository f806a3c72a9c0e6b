// all() and any().

#include <evloom/spawn.hpp>

namespace evloom {
namespace coro {
namespace {

/// Runs each task in a fiber of its own, which lasts no longer than the wait.
class Group {
public:
    Group(std::vector<Task<>> tasks, std::size_t needed) noexcept
        : tasks_{std::move(tasks)}, needed_{needed} {}
    Group(Group&&) = delete;
    ~Group() { cancel(); }

    bool await_ready() const noexcept { return needed_ == 0; }

    void await_suspend(Continuation owner) {
        owner_ = owner;
        members_.reserve(tasks_.size());
        for (std::size_t index = 0; index < tasks_.size(); ++index) {
            members_.push_back(
                start_fiber<void>(owner.loop(), run(index).release(), owner.frame().fiber));
        }
    }

    std::size_t await_resume() const {
        ending_.take();
        return last_;
    }

private:
    Task<> run(std::size_t index) {
        try {
            co_await tasks_[index];
        } catch (...) {
            ending_.exception = std::current_exception();
        }
        if (ending_.exception || --needed_ == 0) {
            last_ = index;
            // At once, so that no other member takes data that nobody will see.
            cancel();
            owner_.resume_later();
        }
    }

    void cancel() noexcept {
        for (const auto& member : members_) {
            member->cancel();
        }
    }

    std::vector<Task<>> tasks_;
    std::size_t needed_;
    std::size_t last_ = 0;
    Ending ending_;
    Continuation owner_;
    std::vector<std::shared_ptr<Fiber>> members_;
};

} // namespace

Task<std::size_t> run_together(std::vector<Task<>> tasks, std::size_t needed) {
    if (needed > tasks.size()) {
        throw std::invalid_argument{"evloom: any() needs at least one task"};
    }
    Group group{std::move(tasks), needed};
    co_return co_await group;
}

} // namespace coro

Task<> all(std::vector<Task<>> tasks) {
    const std::size_t count = tasks.size();
    coro::Group group{std::move(tasks), count};
    co_await group;
}

} // namespace evloom
