#pragma once

#include "tests/support/backends.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"

#include <evloom/coroutines.hpp>

#include <memory>
#include <stdexcept>

namespace evloom::test {

using namespace std::chrono_literals;

/// Counts its destruction, to show when a task's variables go.
class Witness {
public:
    explicit Witness(int& destroyed) noexcept : destroyed_{&destroyed} {}
    Witness(Witness&& other) noexcept : destroyed_{std::exchange(other.destroyed_, nullptr)} {}
    ~Witness() {
        if (destroyed_ != nullptr) {
            ++*destroyed_;
        }
    }

private:
    int* destroyed_;
};

/// A task that awaits one thing, and returns what that gives.
template <typename A>
auto awaiting(A awaitable)
    -> Task<decltype(coro::awaiter_of(std::move(awaitable)).await_resume())> {
    co_return co_await std::move(awaitable);
}

class CoroTest : public BackendTest {
protected:
    void SetUp() override {
        BackendTest::SetUp();
        if (!IsSkipped()) {
            loop_ = std::make_unique<Loop>(open());
        }
    }

    Loop& loop() { return *loop_; }
    void destroy_loop() { loop_.reset(); }

    /// Spawns a task for the awaitable, and lets it run until it waits.
    template <typename A>
    auto begin(A awaitable) {
        auto handle = spawn(loop(), awaiting(std::move(awaitable)));
        loop().invoke_pending();
        return handle;
    }

    template <typename T>
    T finish(const TaskHandle<T>& handle) {
        // A run would block after the pending callbacks, even if they ended the task.
        loop().invoke_pending();
        if (!run_until(loop(), [&] { return handle.done(); })) {
            throw std::runtime_error{"the task is still waiting after 10 s"};
        }
        loop().invoke_pending();
        return handle.result();
    }

    /// co_await, from outside a task.
    template <typename A>
    auto await(A awaitable) {
        return finish(begin(std::move(awaitable)));
    }

    template <typename Function>
    auto run(Function body) {
        return await(body());
    }

    /// Whether the awaitable is still waiting when a short limit passes.
    template <typename A>
    bool times_out(A awaitable) {
        return await(timeout(2ms, std::move(awaitable))).error() == std::errc::timed_out;
    }

    /// Whether the awaitable waits, until its task is cancelled.
    template <typename A>
    bool is_cancelled(A awaitable) {
        const auto handle = begin(std::move(awaitable));
        const bool waited = !handle.done();
        handle.cancel();
        return waited && handle.done();
    }

    /// Nothing keeps the loop alive.
    bool idle() { return !loop().run_nowait(); }

private:
    std::unique_ptr<Loop> loop_;
};

} // namespace evloom::test
