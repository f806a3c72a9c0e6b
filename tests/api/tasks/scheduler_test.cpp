// The order of tasks' turns, among themselves and among callbacks.

#include "tests/api/tasks/fixture.hpp"

#include <evloom/evloom.hpp>

#include <functional>
#include <string>

namespace evloom::test {
namespace {

class Noting : public CoroTest {
protected:
    /// Spawns a task that notes its letter, and then does `more`.
    TaskHandle<> note(
        char letter, std::function<void()> more = [] {}) {
        return spawn(loop(), [this, letter, more = std::move(more)]() -> Task<> {
            order += letter;
            more();
            co_return;
        });
    }

    std::string order;
};
EVLOOM_BACKEND_SUITE(Turns, Noting);

TEST_P(Turns, ComeInTheOrderOfTheRequests) {
    note('a', [this] { note('d'); });
    note('b', [this] { note('e'); });
    note('c');
    loop().run();
    EXPECT_EQ(order, "abcde");
}

TEST_P(Turns, WaitForACallbackOfAHigherPriority) {
    Idle urgent{loop(), [this] { order += 'U'; }};
    Idle usual{loop(), [this] { order += 'u'; }};
    urgent.set_priority(1);
    note('a', [&] {
        usual.feed();
        urgent.feed();
    });
    note('b');
    note('c');
    loop().run();
    EXPECT_EQ(order, "aUbcu");
}

TEST_P(Turns, GoOnInANestedRun) {
    note('a', [this] {
        loop().run_nowait();
        order += 'A';
    });
    note('b');
    note('c');
    loop().run();
    EXPECT_EQ(order, "abcA");
}

TEST_P(Turns, GoOnInTheRunAfterAnException) {
    const TaskHandle<> thrower = note('a', [] { throw std::runtime_error{"failed"}; });
    thrower.start_now();
    note('b');
    note('c');
    EXPECT_THROW(loop().run(), std::runtime_error);
    EXPECT_EQ(order, "a");
    loop().run();
    EXPECT_EQ(order, "abc");
}

TEST_P(Turns, EndWithALoopThatATaskDestroys) {
    std::optional<Loop> own{open_loop()};
    int destroyed = 0;
    const auto task = [&](char letter, Witness) -> Task<> {
        order += letter;
        own.reset();
        co_return;
    };
    for (const char letter : {'a', 'b', 'c'}) {
        spawn(*own, task, letter, Witness{destroyed});
    }
    own->run();
    EXPECT_EQ(order, "a");
    EXPECT_EQ(destroyed, 3);
}

TEST_P(Turns, AreNotPendingAfterCancellation) {
    const TaskHandle<> yielded = spawn(loop(), awaiting(yield()));
    yielded.start_now();
    const TaskHandle<> unbegun = note('a');
    yielded.cancel();
    unbegun.cancel();
    EXPECT_EQ(loop().pending_count(), 0U);
    EXPECT_TRUE(loop().keeping_alive().empty());
}

TEST_P(Turns, AfterAYieldComeInTheNextIterationEvenBehindOthersThatYielded) {
    const auto yield_once = [this]() -> Task<std::uint64_t> {
        const std::uint64_t before = loop().counters().iterations;
        co_await yield();
        co_return loop().counters().iterations - before;
    };
    const auto early = spawn(loop(), yield_once);
    TaskHandle<std::uint64_t> late;
    // This runs after the loop has released the first task, and before that task's turn.
    Check check{loop(), [&] {
                    check.stop();
                    late = spawn(loop(), yield_once);
                    late.start_now();
                }};
    check.start();
    loop().run();
    EXPECT_EQ(early.result(), 1U);
    EXPECT_EQ(late.result(), 1U);
}

TEST_P(Turns, EachCountAsAnEventAndAreTimedApart) {
    const auto events_of_three = [this] {
        const std::uint64_t before = loop().counters().events;
        for (const char letter : {'a', 'b', 'c'}) {
            note(letter);
        }
        loop().run();
        return loop().counters().events - before;
    };
    EXPECT_EQ(events_of_three(), 3U);
    order.clear();
    loop().on_slow_callback(0s, [this](const SlowCallback&) { order += '.'; });
    EXPECT_EQ(events_of_three(), 3U);
    EXPECT_EQ(order, "a.b.c.");
}

} // namespace
} // namespace evloom::test
