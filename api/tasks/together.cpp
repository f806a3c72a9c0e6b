#include <evloom/together.hpp>

#include <algorithm>

namespace evloom {
namespace coro {
namespace {

Task<> run_all(std::vector<Task<>> tasks) {
    Members members{std::move(tasks), Members::Until::all_end};
    co_await members;
}

Task<std::size_t> run_any(std::vector<Task<>> tasks) {
    if (tasks.empty()) {
        throw std::invalid_argument{"evloom: any() needs at least one task"};
    }
    Members members{std::move(tasks), Members::Until::first_ends};
    co_return co_await members;
}

} // namespace

void Members::await_suspend(Continuation owner) {
    owner_ = owner;
    const Fiber::Family family{&owner.frame().fiber(), until_ == Until::first_ends};
    fibers_.reserve(tasks_.size());
    for (std::size_t index = 0; index < tasks_.size(); ++index) {
        fibers_.push_back(start_fiber<void>(owner.loop(), run(index).release(), family));
    }
}

Task<> Members::run(std::size_t index) {
    try {
        co_await tasks_[index];
    } catch (...) {
        exception_ = std::current_exception();
    }
    if (exception_ || --needed_ == 0) {
        last_ = index;
        // At once, so that no other member takes data that nobody will see.
        cancel();
        owner_.frame().fiber().resume_when_members_end(owner_.frame());
    }
}

void Members::cancel() noexcept {
    for (const auto& fiber : fibers_) {
        fiber->cancel();
    }
}

} // namespace coro

Task<> all(std::vector<Task<>> tasks) {
    std::ranges::for_each(tasks, coro::refuse_borrowed_captures<void>);
    return coro::run_all(std::move(tasks));
}

Task<std::size_t> any(std::vector<Task<>> tasks) {
    std::ranges::for_each(tasks, coro::refuse_borrowed_captures<void>);
    return coro::run_any(std::move(tasks));
}

} // namespace evloom
