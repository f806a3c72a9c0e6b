// Loops that move between threads, and signals in a process with several.

#include "tests/host/footprint.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"

#include <evloom/evloom.hpp>

#include <csignal>
#include <latch>
#include <thread>

#include <poll.h>
#include <unistd.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

void on_a_new_thread(const std::function<void()>& body) {
    std::thread{body}.join();
}

EVLOOM_BACKEND_SUITE(ThreadTest, BackendTest);

TEST_P(ThreadTest, ALoopMovesOnAfterItsThreadHasEnded) {
    const SocketPair pair;
    std::optional<Loop> loop;
    on_a_new_thread([&] { loop = open(); });
    Recorded<Io> input{*loop};
    Recorded<Timer> timer{*loop};
    Recorded<Signal> signal{*loop};
    input->start(pair.near.get(), Events::read);
    signal->start(SIGUSR1);
    const auto take_a_turn = [&] {
        put(pair.far);
        EXPECT_EQ(next_calls(*loop, input), Calls{Events::read});
        drain(pair.near);
        raise(SIGUSR1);
        EXPECT_EQ(next_calls(*loop, signal), Calls{Events::signal});
        timer->start(1ms);
        EXPECT_EQ(next_calls(*loop, timer), Calls{Events::timer});
        const Offload job{*loop, [] { std::this_thread::sleep_for(1ms); }, [](auto) {}};
        EXPECT_TRUE(run_until(*loop, [&] { return !job.active(); }));
    };
    for (int round = 0; round < 3; ++round) {
        on_a_new_thread(take_a_turn);
        on_a_new_thread(take_a_turn);
        take_a_turn();
    }
    EXPECT_TRUE(sleeps(*loop));
    on_a_new_thread([&] { loop.reset(); });
}

TEST_P(ThreadTest, ASocketThatIsStoppedAndClosedOnTheNextThreadIsLetGo) {
    Loop loop = open();
    SocketPair closed;
    const SocketPair kept;
    Recorded<Io> first{loop};
    Recorded<Io> second{loop};
    first->start(closed.near.get(), Events::read);
    second->start(kept.near.get(), Events::read);
    loop.run_nowait();
    on_a_new_thread([&] {
        first->stop();
        closed.near.reset();
    });
    EXPECT_TRUE(wait_for(closed.far.get(), POLLIN));
    put(kept.far);
    EXPECT_EQ(next_calls(loop, second), Calls{Events::read});
}

TEST_P(ThreadTest, ALoopMayMoveManyTimesBetweenTwoRuns) {
    Loop loop = open();
    const SocketPair pair;
    Recorded<Io> input{loop};
    for (int round = 0; round < 20; ++round) {
        on_a_new_thread([&] {
            input->start(pair.near.get(), Events::read);
            switch_backend(loop, GetParam().wishes());
        });
        input->stop();
    }
    EXPECT_TRUE(sleeps(loop));
}

TEST_P(ThreadTest, ADebugBuildCatchesUseFromTheWrongThread) {
#ifdef NDEBUG
    GTEST_SKIP() << "the check is only in debug builds";
#endif
    Loop loop = open();
    Timer timer{loop, [] {}};
    const std::function<void()> misuses[] = {
        [&] { timer.start(1s); },
        [&] { timer.feed(); },
        [&] { loop.run_nowait(); },
        [&] { loop.invoke_pending(); },
        [&] { loop.pollable_fd(); },
        [&] { switch_backend(loop, GetParam().wishes()); },
        [&] { Poster{loop}.post([] {}); },
        [&] {
            Offload{loop, [] {}, [](auto) {}}.detach();
        },
        [&] { loop.on_log({}); },
        [&] { loop.on_slow_callback(1s, {}); },
        [&] {
            Loop outer = open();
            Embed{outer}.start(loop);
        },
    };
    Timer running{loop, [&] {
                      for (const auto& misuse : misuses) {
                          on_a_new_thread([&] { EXPECT_THROW(misuse(), std::logic_error); });
                      }
                  }};
    running.start(0s);
    EXPECT_FALSE(loop.run());
    EXPECT_EQ(loop.counters().events, 1U);
}

TEST_P(ThreadTest, ADebugBuildEndsTheProgramWhereItCannotThrow) {
#ifdef NDEBUG
    GTEST_SKIP() << "the check is only in debug builds";
#endif
    Loop loop = open();
    Timer timer{loop, [] {}};
    timer.start(1s);
    const auto misuse = [&](const std::function<void()>& action) {
        Timer running{loop, [&] { on_a_new_thread(action); }};
        running.feed();
        loop.run_nowait();
    };
    EXPECT_DEATH(misuse([&] { timer.stop(); }), "another thread");
    EXPECT_DEATH(misuse([&] { loop.stop(); }), "another thread");
    EXPECT_DEATH(misuse([&] { loop.time_to_next_deadline(); }), "another thread");
    EXPECT_DEATH(misuse([&] { loop.set_io_collect_interval(1s); }), "another thread");
    EXPECT_DEATH(misuse([&] { loop.set_timer_collect_interval(1s); }), "another thread");
    EXPECT_DEATH(misuse([&] { const Loop taken = std::move(loop); }), "another thread");
}

TEST_P(ThreadTest, ASendShowsWhatWasWrittenBeforeIt) {
    Loop loop = open();
    int written = 0;
    std::atomic<int> seen = 0;
    Async async{loop, [&] {
                    seen = written;
                    seen.notify_one();
                }};
    async.start();
    const std::jthread sender{[&] {
        for (int number = 1; number <= 300; ++number) {
            written = number;
            async.send();
            seen.wait(number - 1);
        }
    }};
    EXPECT_TRUE(run_until(loop, [&] { return seen == 300; }));
}

EVLOOM_BACKEND_SUITE(SharedSignalTest, BackendTest);

TEST_P(SharedSignalTest, ReachesEveryLoopOnItsOwnThread) {
    constexpr int loops = 3;
    std::latch watching{loops};
    std::vector<std::jthread> threads;
    threads.reserve(loops);
    for (int made = 0; made < loops; ++made) {
        threads.emplace_back([&] {
            Loop loop = open();
            std::thread::id called_on;
            Signal signal{loop, [&] { called_on = std::this_thread::get_id(); }};
            signal.start(SIGUSR1);
            watching.count_down();
            EXPECT_TRUE(run_until(loop, [&] { return called_on != std::thread::id{}; }));
            EXPECT_EQ(called_on, std::this_thread::get_id());
        });
    }
    watching.wait();
    raise(SIGUSR1);
}

std::atomic<int> host_handler_calls;

TEST_P(SharedSignalTest, TheHostsHandlerIsBackAfterTheLastWatcher) {
    struct sigaction hosts {};
    struct sigaction original {};
    hosts.sa_sigaction = [](int, siginfo_t*, void*) { ++host_handler_calls; };
    hosts.sa_flags = SA_SIGINFO;
    sigaddset(&hosts.sa_mask, SIGHUP);
    sigaction(SIGUSR2, &hosts, &original);
    host_handler_calls = 0;

    Loop first = open();
    std::optional<Loop> second = open();
    const Footprint before;
    Recorded<Signal> on_first{first};
    Recorded<Signal> on_second{*second};
    on_first->start(SIGUSR2);
    on_second->start(SIGUSR2);
    on_first->stop();
    raise(SIGUSR2);
    EXPECT_EQ(next_calls(*second, on_second), Calls{Events::signal});
    EXPECT_EQ(host_handler_calls, 0);

    on_second->stop();
    EXPECT_TRUE(before.unchanged());
    on_second->start(SIGUSR2);
    second.reset();
    raise(SIGUSR2);
    EXPECT_EQ(host_handler_calls, 1);
    sigaction(SIGUSR2, &original, &hosts);
    EXPECT_NE(hosts.sa_flags & SA_SIGINFO, 0);
    EXPECT_EQ(sigismember(&hosts.sa_mask, SIGHUP), 1);
}

TEST_P(SharedSignalTest, ThatTheLoopsThreadBlocksStaysBlockedAndArrivesByAnother) {
    Loop loop = open();
    Recorded<Signal> signal{loop};
    std::latch watching{1};
    const std::jthread runner{[&] {
        sigset_t mask;
        sigemptyset(&mask);
        sigaddset(&mask, SIGUSR1);
        pthread_sigmask(SIG_BLOCK, &mask, nullptr);
        signal->start(SIGUSR1);
        watching.count_down();
        EXPECT_EQ(next_calls(loop, signal), Calls{Events::signal});
        signal->stop();
        pthread_sigmask(SIG_BLOCK, nullptr, &mask);
        EXPECT_EQ(sigismember(&mask, SIGUSR1), 1);
    }};
    watching.wait();
    raise(SIGUSR1);
}

TEST_P(SharedSignalTest, MayStormWhileLoopsComeAndGo) {
    Loop steady = open();
    Recorded<Signal> keeps_the_handler{steady};
    keeps_the_handler->start(SIGUSR1);
    const std::jthread storm{[](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            errno = EDOM;
            raise(SIGUSR1);
            ASSERT_EQ(errno, EDOM);
            std::this_thread::sleep_for(20us);
        }
    }};
    const auto come_and_go = [] {
        for (int round = 0; round < 30; ++round) {
            std::optional<Loop> loop = open();
            Recorded<Signal> signal{*loop};
            signal->start(SIGUSR1);
            EXPECT_EQ(next_calls(*loop, signal), Calls{Events::signal});
            if (round % 2 == 0) {
                loop.reset();
            }
        }
    };
    const std::jthread other{come_and_go};
    come_and_go();
}

} // namespace
} // namespace evloom::test
