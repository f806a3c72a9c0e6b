// Tasks, spawning, cancelling, and tasks side by side.

#include "tests/api/tasks/fixture.hpp"

#include <set>
#include <string>

namespace evloom::test {
namespace {

EVLOOM_BACKEND_SUITE(Tasks, CoroTest);

Task<int> number(int value) {
    co_return value;
}

Task<> fail_after(Duration delay) {
    co_await sleep(delay);
    throw std::range_error{"failed"};
}

Task<> linger(Witness) {
    co_await sleep(1h);
}

/// Nests `depth` tasks, of which the innermost sleeps.
Task<int> descend(int depth, Duration delay) {
    if (depth == 0) {
        co_await sleep(delay);
        co_return 0;
    }
    co_return 1 + co_await descend(depth - 1, delay);
}

TEST_P(Tasks, DoNothingUntilTheLoopRunsThem) {
    int steps = 0;
    const auto step = [](int& counter) -> Task<> {
        ++counter;
        co_return;
    };
    const Task<> never_started = step(steps);
    spawn(loop(), step(steps));
    spawn(loop(), step(steps)).cancel();
    EXPECT_EQ(steps, 0);
    EXPECT_FALSE(loop().run());
    EXPECT_EQ(steps, 1);
}

TEST_P(Tasks, PassValuesAndExceptionsToTheirCaller) {
    const std::unique_ptr<int> sum = run([]() -> Task<std::unique_ptr<int>> {
        int total = co_await number(1) + co_await number(2);
        try {
            co_await fail_after(0s);
        } catch (const std::range_error&) {
            total += 10;
        }
        co_return std::make_unique<int>(total);
    });
    EXPECT_EQ(*sum, 13);
}

TEST_P(Tasks, AreUsedUpByAnAwait) {
    const auto twice = []() -> Task<> {
        Task<int> task = number(1);
        co_await task;
        co_await task;
    };
    EXPECT_THROW(run(twice), std::logic_error);
    EXPECT_THROW(spawn(loop(), Task<>{}), std::logic_error);
}

TEST_P(Tasks, KeepTheStackFlatOverManyAwaitsThatDoNotWait) {
    const auto stack_position = []() -> Task<void*> { co_return __builtin_frame_address(0); };
    run([&]() -> Task<> {
        std::set<void*> positions;
        for (int i = 0; i < 10'000; ++i) {
            positions.insert(co_await stack_position());
        }
        // The test runs the loop from two places, and a call after a yield is not nested.
        EXPECT_LE(positions.size(), 4U);
    });
}

TEST_P(Tasks, NestAndAreCancelledAtAnyDepth) {
    constexpr int depth = 100'000;
    EXPECT_EQ(await(descend(depth, 0s)), depth);
    EXPECT_TRUE(is_cancelled(descend(depth, 1h)));
    EXPECT_TRUE(idle());
}

TEST_P(Tasks, KeepTheStackFlatWhenEachAwaitsTheOneBefore) {
    constexpr int length = 20'000;
    TaskHandle<int> last = spawn(loop(), descend(0, 0s));
    for (int i = 0; i < length; ++i) {
        last = spawn(loop(), [before = last]() -> Task<int> { co_return 1 + co_await before; });
    }
    EXPECT_EQ(finish(last), length);
}

TEST_P(Tasks, AreCancelledInnermostFirst) {
    int destroyed = 0;
    int destroyed_before_outer = 0;
    const auto outer = [&]() -> Task<> {
        const std::shared_ptr<void> note{nullptr,
                                         [&](void*) { destroyed_before_outer = destroyed; }};
        co_await linger(Witness{destroyed});
    };
    EXPECT_TRUE(is_cancelled(outer()));
    EXPECT_EQ(destroyed_before_outer, 1);
    EXPECT_TRUE(idle());
}

TEST_P(Tasks, ThatCancelThemselvesGoOnUntilTheySuspend) {
    int destroyed = 0;
    int steps = 0;
    TaskHandle<> self;
    self = spawn(loop(), [&]() -> Task<> {
        const Witness witness{destroyed};
        self.cancel();
        steps = 1 + destroyed;
        co_await sleep(0s);
        steps = 100;
    });
    loop().run();
    EXPECT_EQ(steps, 1);
    EXPECT_EQ(destroyed, 1);
    EXPECT_THROW(self.result(), std::system_error);
}

TEST_P(Tasks, FollowTheirLoopWhenItMoves) {
    const TaskHandle<Loop*> handle = spawn(loop(), []() -> Task<Loop*> {
        co_await sleep(0s);
        co_await sleep(0s);
        Loop& current = co_await current_loop();
        co_return &current;
    });
    loop().invoke_pending();
    Loop moved = std::move(loop());
    moved.run();
    EXPECT_EQ(handle.result(), &moved);
}

EVLOOM_BACKEND_SUITE(Spawn, CoroTest);

TEST_P(Spawn, KeepsALambdaAndItsArgumentsUntilTheTaskEnds) {
    int destroyed = 0;
    const auto handle = spawn(
        loop(),
        [witness = Witness{destroyed},
         text = std::string(100, 'a')](const std::string& more) -> Task<std::string> {
            co_await sleep(0s);
            co_return text + more;
        },
        std::string(100, 'b'));
    EXPECT_EQ(destroyed, 0);
    EXPECT_EQ(finish(handle), std::string(100, 'a') + std::string(100, 'b'));
    EXPECT_EQ(destroyed, 1);
}

TEST_P(Spawn, RefusesATaskWhoseCapturesWouldDangle) {
    int value = 1;
    auto changing = [value]() mutable -> Task<int> { co_return ++value; };
    EXPECT_THROW(spawn(loop(), [&]() -> Task<int> { co_return value; }()), std::invalid_argument);
    EXPECT_THROW(spawn(loop(), changing()), std::invalid_argument);
    EXPECT_THROW(spawn(loop(), [&](auto n) -> Task<int> { co_return value + n; }(1)),
                 std::invalid_argument);
    EXPECT_EQ(finish(spawn(loop(), [](int n) -> Task<int> { co_return n; }(2))), 2);
}

TEST_P(Spawn, LetsAnExceptionThatNobodyAwaitsLeaveRun) {
    spawn(loop(), fail_after(0s));
    const TaskHandle<> kept = spawn(loop(), fail_after(0s));
    const TaskHandle<int> bystander = spawn(loop(), descend(1, 1ms));
    EXPECT_THROW(loop().run(), std::range_error);
    EXPECT_THROW(loop().run(), std::range_error);
    loop().run();
    EXPECT_THROW(kept.result(), std::range_error);
    EXPECT_EQ(bystander.result(), 1);
}

TEST_P(Spawn, GivesAnExceptionToThoseWhoAwaitInstead) {
    const TaskHandle<> failing = spawn(loop(), fail_after(0s));
    int caught = 0;
    const auto watch = [&]() -> Task<> {
        try {
            co_await failing;
        } catch (const std::range_error&) {
            ++caught;
        }
    };
    spawn(loop(), watch);
    spawn(loop(), watch);
    EXPECT_NO_THROW(loop().run());
    EXPECT_EQ(caught, 2);
}

TEST_P(Spawn, GivesAValueOnceAndOnlyWhenItIsThere) {
    const TaskHandle<int> handle = spawn(loop(), descend(3, 0s));
    EXPECT_THROW(handle.result(), std::logic_error);
    EXPECT_EQ(await(handle), 3);
    EXPECT_THROW(handle.result(), std::logic_error);
    EXPECT_THROW(await(TaskHandle<>{}), std::logic_error);
}

TEST_P(Spawn, LeavesATaskRunningWhenAWaitForItIsGivenUp) {
    const TaskHandle<> sleeper = begin(sleep(1h));
    EXPECT_TRUE(times_out(sleeper));
    EXPECT_TRUE(is_cancelled(sleeper));
    EXPECT_FALSE(sleeper.done());

    const TaskHandle<> joiner = begin(sleeper);
    sleeper.cancel();
    try {
        finish(joiner);
        ADD_FAILURE() << "the joiner was not told";
    } catch (const std::system_error& error) {
        EXPECT_EQ(error.code(), std::errc::operation_canceled);
    }
}

EVLOOM_BACKEND_SUITE(EndOfTheLoop, CoroTest);

TEST_P(EndOfTheLoop, DestroysItsTasksWhereverTheyAre) {
    int destroyed = 0;
    const TaskHandle<> sleeper = begin(linger(Witness{destroyed}));
    const TaskHandle<> joiner = begin(sleeper);
    begin(timeout(1h, all(linger(Witness{destroyed}), linger(Witness{destroyed}))));
    spawn(loop(), linger(Witness{destroyed}));
    destroy_loop();
    EXPECT_EQ(destroyed, 4);
    EXPECT_TRUE(sleeper.done() && joiner.done());
    sleeper.cancel();
}

TEST_P(EndOfTheLoop, MayComeFromATask) {
    int destroyed = 0;
    int destroyed_in_the_task = -1;
    const auto wreck = [&]() -> Task<> {
        destroy_loop();
        destroyed_in_the_task = destroyed;
        co_await sleep(0s);
        ADD_FAILURE() << "resumed without a loop";
    };
    spawn(loop(), [&]() -> Task<> {
        const Witness witness{destroyed};
        co_await all(sleep(1h), wreck());
    });
    EXPECT_FALSE(loop().run());
    EXPECT_EQ(destroyed_in_the_task, 0);
    EXPECT_EQ(destroyed, 1);
}

TEST_P(EndOfTheLoop, DestroysATaskThatADestructorSpawns) {
    int destroyed = 0;
    Loop& doomed = loop();
    spawn(doomed, [&]() -> Task<> {
        const std::shared_ptr<void> guard{
            nullptr, [&](void*) { spawn(doomed, linger(Witness{destroyed})); }};
        co_await sleep(1h);
    });
    doomed.run_nowait();
    destroy_loop();
    EXPECT_EQ(destroyed, 1);
}

EVLOOM_BACKEND_SUITE(Together, CoroTest);

TEST_P(Together, AllRunsTasksSideBySide) {
    std::string trace;
    const auto twice = [&](char letter) -> Task<> {
        trace += letter;
        co_await sleep(0s);
        trace += letter;
    };
    await(all(twice('a'), twice('b'), twice('c')));
    await(all());
    EXPECT_EQ(trace, "abcabc");
}

TEST_P(Together, AnExceptionCancelsTheOthersAndPassesOn) {
    int destroyed = 0;
    EXPECT_THROW(await(all(linger(Witness{destroyed}), fail_after(0s), fail_after(0s))),
                 std::range_error);
    EXPECT_EQ(destroyed, 1);
    EXPECT_TRUE(idle());
}

TEST_P(Together, AnyCancelsTheOthersBeforeTheyRunAgain) {
    EXPECT_EQ(await(any(sleep(1h), sleep(0s), fail_after(0s))), 1U);
    EXPECT_TRUE(idle());
    EXPECT_THROW(await(any()), std::invalid_argument);
}

TEST_P(Together, MembersAreCancelledWithTheirOwner) {
    int destroyed = 0;
    EXPECT_TRUE(is_cancelled(all(linger(Witness{destroyed}), all(linger(Witness{destroyed})))));
    EXPECT_TRUE(times_out(any(linger(Witness{destroyed}), sleep(1h))));
    EXPECT_EQ(destroyed, 3);
    EXPECT_TRUE(idle());
}

Task<> descend_through_all(int depth, Witness witness, Duration delay) {
    if (depth == 0) {
        co_await sleep(delay);
    } else {
        co_await all(descend_through_all(depth - 1, std::move(witness), delay));
    }
}

TEST_P(Together, NestAndAreCancelledAtAnyDepth) {
    constexpr int depth = 50'000;
    int destroyed = 0;
    await(descend_through_all(depth, Witness{destroyed}, 0s));
    const TaskHandle<> deep = spawn(loop(), descend_through_all(depth, Witness{destroyed}, 1h));
    ASSERT_TRUE(until([&] { return loop().pending_count() == 0; }));
    EXPECT_EQ(loop().waiting_tasks().size(), depth + 1U);
    deep.cancel();
    EXPECT_EQ(destroyed, 2);
    EXPECT_TRUE(idle());
}

TEST_P(Together, ThatHaveNotBegunAreDestroyedAtAnyDepth) {
    int destroyed = 0;
    Task<> task = linger(Witness{destroyed});
    for (int i = 0; i < 50'000; ++i) {
        task = all(std::move(task));
    }
    EXPECT_TRUE(is_cancelled(std::move(task)));
    EXPECT_EQ(destroyed, 1);
}

TEST_P(Together, AMemberThatCancelsItsOwnerGoesFirst) {
    std::string ends;
    const auto note = [&](char letter) {
        return std::shared_ptr<void>{nullptr, [&, letter](void*) { ends += letter; }};
    };
    TaskHandle<> owner;
    const auto member = [&]() -> Task<> {
        const auto end = note('m');
        owner.cancel();
        ends += '-';
        co_await sleep(1h);
    };
    owner = spawn(loop(), [&]() -> Task<> {
        const auto end = note('o');
        co_await all(sleep(1h), all(member()));
    });
    EXPECT_TRUE(idle());
    EXPECT_EQ(ends, "-mo");
}

TEST_P(Together, AVectorRefusesTheResultOfALambdaButTakesTheLambda) {
    int sum = 0;
    const auto list = [&](bool called) {
        std::vector<Task<>> tasks;
        for (int i = 1; i <= 3; ++i) {
            auto add = [&sum, term = std::make_unique<int>(i)]() -> Task<> {
                co_await sleep(0s);
                sum += *term;
            };
            called ? tasks.emplace_back(add()) : tasks.emplace_back(std::move(add));
        }
        return tasks;
    };
    EXPECT_THROW((void)all(list(true)), std::invalid_argument);
    EXPECT_THROW((void)any(list(true)), std::invalid_argument);
    await(all(list(false)));
    EXPECT_EQ(sum, 6);
    EXPECT_EQ(await(any(list(false))), 0U);
    EXPECT_EQ(sum, 7);
}

EVLOOM_BACKEND_SUITE(Timeouts, CoroTest);

TEST_P(Timeouts, PassOnValuesAndExceptions) {
    EXPECT_EQ(*await(timeout(1h, descend(2, 0s))), 2);
    EXPECT_EQ(*await(timeout(-1s, number(5))), 5);
    EXPECT_THROW((void)await(timeout(1h, fail_after(0s))), std::range_error);
    EXPECT_THROW((void)*await(timeout(0s, descend(2, 1h))), std::system_error);
    EXPECT_TRUE(idle());
}

TEST_P(Timeouts, Nest) {
    EXPECT_TRUE(times_out(timeout(1h, sleep(1h))));
    EXPECT_EQ(await(timeout(1h, timeout(0s, sleep(1h)))).error(), std::errc::timed_out);
    EXPECT_TRUE(idle());
}

TEST_P(Timeouts, CancelBeforeTheExpressionGoesOn) {
    int destroyed = 0;
    const auto count = [&](Result<>) -> Task<int> { co_return destroyed; };
    EXPECT_EQ(run([&]() -> Task<int> {
                  co_return co_await count(co_await timeout(0s, linger(Witness{destroyed})));
              }),
              1);
}

TEST_P(Timeouts, WaitForATaskToLeaveANestedRun) {
    bool came_back = false;
    const auto nested = [&]() -> Task<> {
        EXPECT_TRUE(
            run_until(loop(), [&, end = loop().now() + 4ms] { return loop().now() > end; }));
        came_back = true;
        co_await sleep(1h);
    };
    EXPECT_TRUE(times_out(nested()));
    EXPECT_TRUE(came_back);
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): called on an object
/// An awaitable as other libraries write them.
class Foreign {
public:
    explicit Foreign(std::coroutine_handle<>& slot) noexcept : slot_{&slot} {}

    bool await_ready() const noexcept { return false; }
    void await_suspend(std::coroutine_handle<> handle) const noexcept { *slot_ = handle; }
    int await_resume() const noexcept { return 7; }

private:
    std::coroutine_handle<>* slot_;
};

struct ResumesAtOnce : std::suspend_always {
    std::coroutine_handle<> await_suspend(std::coroutine_handle<> handle) const { return handle; }
};
// NOLINTEND(readability-convert-member-functions-to-static)

TEST_P(Tasks, AwaitWhatKnowsNothingOfEvloom) {
    std::coroutine_handle<> slot;
    const auto body = [&]() -> Task<int> {
        co_await ResumesAtOnce{};
        co_await std::suspend_never{};
        const int value = co_await Foreign{slot};
        co_return value + co_await number(1);
    };
    const TaskHandle<int> handle = begin(body());
    ASSERT_FALSE(handle.done());
    slot.resume();
    EXPECT_EQ(handle.result(), 8);
    EXPECT_TRUE(times_out(Foreign{slot}));
}

} // namespace
} // namespace evloom::test
