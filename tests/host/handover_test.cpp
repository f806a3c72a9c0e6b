// Handing work to a loop with Poster, and away from it with Offload.

#include "tests/host/footprint.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/driving.hpp"

#include <evloom/evloom.hpp>

#include <algorithm>
#include <array>
#include <csignal>
#include <latch>
#include <thread>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

EVLOOM_BACKEND_SUITE(PostTest, BackendTest);

TEST_P(PostTest, TakesAnyCallableAndKeepsTheLoopAliveOnlyWhileOneIsQueued) {
    Loop loop = open();
    const Poster poster{loop};
    EXPECT_FALSE(loop.run());

    std::string calls;
    Timer last_watcher{loop, [&] {
                           poster.post([&] { calls += "small "; });
                           poster.post([&, text = std::make_unique<std::string>("unique ")] {
                               calls += *text;
                               poster.post([&, big = std::array<char, 99>{"big"}]() mutable {
                                   calls += big.data();
                               });
                           });
                           calls += "first ";
                       }};
    last_watcher.start(0s);
    EXPECT_FALSE(loop.run());
    EXPECT_EQ(calls, "first small unique big");
}

TEST_P(PostTest, KeepsTheOrderOfEachSender) {
    constexpr int posts = 10'000;
    Loop loop = open();
    std::array<int, 4> received{};
    int misplaced = 0;
    std::vector<std::jthread> senders;
    senders.reserve(received.size());
    for (int& count : received) {
        senders.emplace_back([&count, &misplaced, poster = Poster{loop}] {
            for (int number = 0; number < posts; ++number) {
                poster.post([&, number] { misplaced += count++ == number ? 0 : 1; });
            }
        });
    }
    EXPECT_TRUE(run_until(loop, [&] { return std::ranges::min(received) == posts; }));
    EXPECT_EQ(misplaced, 0);
}

TEST_P(PostTest, NeverFailsToWakeALoop) {
    Loop here = open();
    Loop there = open();
    const Poster to_here{here};
    const Poster to_there{there};
    int rounds = 0;
    bool over_here = false;
    bool over_there = false;
    const std::function<void()> serve = [&] {
        over_here = ++rounds == 500;
        to_there.post([&, over = over_here] { over_there = over || !to_here.post(serve); });
    };
    const std::jthread other{[&] { EXPECT_TRUE(run_until(there, [&] { return over_there; })); }};
    serve();
    EXPECT_TRUE(run_until(here, [&] { return over_here; }));
}

TEST_P(PostTest, LosesNothingToAFunctionThatThrowsOrRunsTheLoop) {
    Loop loop = open();
    const Poster poster{loop};
    std::string calls;
    const auto token = std::make_shared<int>();
    poster.post([token] { throw std::runtime_error{"from a posted function"}; });
    poster.post([&] {
        poster.post([&] { calls += 'c'; });
        loop.run_nowait();
        calls += 'd';
    });
    poster.post([&] { calls += 'a'; });
    poster.post([&] { calls += 'b'; });
    EXPECT_THROW(loop.run(), std::runtime_error);
    EXPECT_EQ(token.use_count(), 1);
    loop.run();
    EXPECT_EQ(calls, "abcd");
}

TEST_P(PostTest, AFunctionThatPostsItselfRunsOnceAnIteration) {
    Loop loop = open();
    const Poster poster{loop};
    std::uint64_t calls = 0;
    const std::function<void()> again = [&] { ++calls, poster.post(again); };
    poster.post(again);
    Recorded<Timer> timer{loop};
    timer->start(2ms);
    EXPECT_EQ(next_calls(loop, timer), Calls{Events::timer});
    EXPECT_EQ(calls, loop.iteration());
}

TEST_P(PostTest, DestroysWhatItDropsAndOutlivesTheLoop) {
    std::optional<Loop> loop = open();
    const Poster poster{*loop};
    const auto token = std::make_shared<int>();
    const auto never = [token] { ADD_FAILURE(); };
    const long owners = token.use_count();
    bool accepted_late = true;
    std::shared_ptr<void> posts_when_dropped{nullptr,
                                             [&](void*) { accepted_late = poster.post(never); }};
    poster.post([&] {
        EXPECT_TRUE(poster.post(never));
        loop.reset();
    });
    poster.post([never, last_words = std::move(posts_when_dropped)] { never(); });
    EXPECT_FALSE(loop->run());
    EXPECT_FALSE(accepted_late);
    EXPECT_FALSE(poster.post(never));
    EXPECT_FALSE(Poster{}.post(never));
    EXPECT_EQ(token.use_count(), owners);
}

TEST_P(PostTest, MayRaceWithTheLoopsDestruction) {
    for (int round = 0; round < 20; ++round) {
        const auto token = std::make_shared<int>(0);
        std::optional<Loop> loop = open();
        Async async{*loop, [] {}};
        async.start();
        std::jthread sender{[&, poster = Poster{*loop}] {
            while (poster.post([token] { ++*token; })) {
                async.send();
                std::this_thread::yield();
            }
            async.send();
        }};
        EXPECT_TRUE(run_until(*loop, [&] { return *token > round; }));
        loop.reset();
        sender.join();
        EXPECT_EQ(token.use_count(), 1);
    }
}

EVLOOM_BACKEND_SUITE(OffloadTest, BackendTest);

/// Work that runs until it is told to stop.
struct Endless {
    std::latch* began;
    std::atomic<bool>* ended;

    void operator()(const std::stop_token& stop) const {
        began->count_down();
        while (!stop.stop_requested()) {
            std::this_thread::sleep_for(100us);
        }
        *ended = true;
    }
};

const auto no_result = [](const WorkResult<void>&) { ADD_FAILURE() << "a result was delivered"; };

TEST_P(OffloadTest, DeliversAValueOrAnExceptionOnTheLoop) {
    Loop loop = open();
    const auto home = std::this_thread::get_id();
    int delivered = 0;
    const Offload value{loop,
                        [home, number = std::make_unique<int>(42)]() mutable {
                            EXPECT_NE(std::this_thread::get_id(), home);
                            return std::move(number);
                        },
                        [&, move_only = std::unique_ptr<int>{}](auto result) {
                            EXPECT_EQ(std::this_thread::get_id(), home);
                            EXPECT_TRUE(result);
                            EXPECT_EQ(*result.value(), 42);
                            ++delivered;
                        }};
    const Offload failure{loop, [] { throw std::range_error{"from the work"}; },
                          [&](WorkResult<void> result) {
                              EXPECT_FALSE(result);
                              EXPECT_TRUE(result.error());
                              EXPECT_THROW(result.value(), std::range_error);
                              ++delivered;
                          }};
    EXPECT_TRUE(value.active());
    EXPECT_FALSE(loop.run());
    EXPECT_EQ(delivered, 2);
    EXPECT_FALSE(value.active() || failure.active());
}

TEST_P(OffloadTest, StartsThreadsAsNeededUpToTheLimit) {
    // A sanitizer starts a thread of its own along with the program's first.
    const std::jthread first{[](const std::stop_token& stop) {
        std::latch began{1};
        std::atomic<bool> ended;
        Endless{&began, &ended}(stop);
    }};
    const std::size_t before = thread_count();
    Loop loop = open({.offload_threads = 3});
    EXPECT_EQ(thread_count(), before);
    int delivered = 0;
    const auto count = [&](auto) { ++delivered; };
    for (int round = 0; round < 5; ++round) {
        const Offload job{loop, [] {}, count};
        loop.run();
    }
    EXPECT_EQ(thread_count(), before + 1);

    std::latch together{3};
    for (int number = 0; number < 100; ++number) {
        const auto meet = [&together, number] {
            if (number < 3) {
                together.arrive_and_wait();
            }
        };
        Offload{loop, meet, count}.detach();
    }
    loop.run();
    EXPECT_EQ(delivered, 105);
    EXPECT_EQ(thread_count(), before + 3);
}

TEST_P(OffloadTest, ItsThreadsTakeNoSignals) {
    Loop loop = open();
    const auto own_mask = [] {
        sigset_t mask;
        pthread_sigmask(SIG_BLOCK, nullptr, &mask);
        return mask;
    };
    sigset_t workers{};
    const Offload job{loop, own_mask, [&](WorkResult<sigset_t> mask) { workers = mask.value(); }};
    loop.run();
    const sigset_t loops = own_mask();
    for (const int number : {SIGHUP, SIGINT, SIGTERM, SIGCHLD, SIGPIPE, SIGALRM, SIGRTMAX}) {
        EXPECT_EQ(sigismember(&workers, number), 1) << number;
        EXPECT_EQ(sigismember(&loops, number), 0) << number;
    }
}

TEST_P(OffloadTest, IsCancelledAtEveryStage) {
    Loop loop = open({.offload_threads = 1});
    std::latch began{1};
    std::atomic<bool> ended = false;
    const auto token = std::make_shared<int>();
    Offload running{loop, Endless{&began, &ended}, [token](auto result) { no_result(result); }};
    {
        const Offload waiting{loop, [token] { ADD_FAILURE(); }, no_result};
    }
    EXPECT_EQ(token.use_count(), 2);
    began.wait();
    running.cancel();
    EXPECT_FALSE(running.active());
    EXPECT_FALSE(loop.run());

    // With one thread, the last to begin tells that the others have finished.
    Offload pending;
    const Offload canceller{loop, [] {}, [&](auto) { pending.cancel(); }};
    pending = Offload{loop, [token] {}, no_result};
    Offload finished{loop, [token] {}, no_result};
    std::latch all_began{1};
    const Offload last{loop, [&] { all_began.count_down(); }, [](auto) {}};
    all_began.wait();
    finished.cancel();
    loop.run();
    EXPECT_TRUE(ended);
    EXPECT_EQ(token.use_count(), 1);
}

TEST_P(OffloadTest, AHandleMayMoveAndBeReusedByItsOwnResult) {
    Loop loop = open();
    std::vector<Offload> handles;
    int delivered = 0;
    for (int made = 0; made < 20; ++made) {
        // NOLINTNEXTLINE(performance-inefficient-vector-operation): growing moves the handles
        handles.emplace_back(
            loop, [] {}, [&](auto) { ++delivered; });
    }
    handles.erase(handles.begin(), handles.begin() + 5);

    Offload chain;
    const std::function<void(WorkResult<void>)> again = [&](const auto&) {
        chain = ++delivered < 30 ? Offload{loop, [] {}, again} : Offload{};
    };
    loop.run();
    EXPECT_EQ(delivered, 15);
    chain = Offload{loop, [] {}, again};
    loop.run();
    EXPECT_EQ(delivered, 30);
}

TEST_P(OffloadTest, AResultThatThrowsLosesNoOther) {
    Loop loop = open({.offload_threads = 1});
    bool delivered = false;
    const Offload first{loop, [] { throw std::range_error{""}; }, [](auto got) { got.value(); }};
    const Offload second{loop, [] {}, [&](auto) { delivered = true; }};
    EXPECT_THROW(loop.run(), std::range_error);
    loop.run();
    EXPECT_TRUE(delivered);
}

TEST_P(OffloadTest, HasEndedBeforeTheLoopIsGone) {
    std::jthread{[] {}}.join();
    const Footprint before;
    std::optional<Loop> loop = open({.offload_threads = 2});
    std::latch began{1};
    std::atomic<bool> ended = false;
    Cleanup cleanup{*loop, [&] { EXPECT_TRUE(ended); }};
    cleanup.start();
    const Offload running{*loop, Endless{&began, &ended}, no_result};
    const Offload destroyer{*loop, [&] { began.wait(); }, [&](auto) { loop.reset(); }};
    EXPECT_FALSE(loop->run());
    EXPECT_TRUE(ended);
    EXPECT_FALSE(running.active());
    EXPECT_TRUE(before.unchanged());
}

} // namespace
} // namespace evloom::test
