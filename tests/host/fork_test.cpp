// fork(), with no call to say so.

#include "tests/host/footprint.hpp"
#include "tests/host/waiting_child.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/forked_child.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/evloom.hpp>

#include <latch>
#include <thread>

#include <poll.h>
#include <sys/syscall.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

EVLOOM_BACKEND_SUITE(ForkTest, BackendTest);

/// Ends a child that went on with the test's own code; in the parent, awaits its verdict.
void join_child(pid_t pid) {
    if (pid == 0) {
        std::fflush(nullptr);
        _exit(testing::Test::HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(pid, &status, 0);
    EXPECT_EQ(status, 0) << "in the child";
}

TEST_P(ForkTest, BothSidesKeepTheirWatchers) {
    Loop loop = open();
    const SocketPair pair;
    Recorded<Io> input{loop};
    Recorded<Timer> timer{loop};
    Recorded<Periodic> periodic{loop};
    Recorded<Fork> forked{loop};
    input->start(pair.near.get(), Events::read);
    forked->start();
    loop.run_nowait();
    timer->start(1ms);
    periodic->start_at(loop.wall_now() + 1ms);

    const auto everything_arrives = [&] {
        EXPECT_EQ(next_calls(loop, timer), Calls{Events::timer});
        EXPECT_EQ(next_calls(loop, periodic), Calls{Events::periodic});
        put(pair.far);
        EXPECT_EQ(next_calls(loop, input), Calls{Events::read});
        drain(pair.near);
        EXPECT_TRUE(sleeps(loop));
    };
    EXPECT_TRUE(passes_in_child([&] {
        everything_arrives();
        EXPECT_EQ(forked.take(), Calls{Events::fork});
        EXPECT_EQ(loop.counters().rebuilds, 1U);
    }));
    everything_arrives();
    EXPECT_FALSE(forked.called());
    EXPECT_EQ(loop.counters().rebuilds, 0U);
}

TEST_P(ForkTest, NothingThatTheChildDoesCostsTheParentAnEvent) {
    std::optional<Loop> loop = open();
    const SocketPair pair;
    const TempFolder folder;
    Recorded<Io> input{*loop};
    Recorded<Stat> file{*loop};
    input->start(pair.near.get(), Events::read);
    file->start(folder / "file", 1h);
    loop->run_nowait();

    const auto stop_both = [&] {
        input->stop();
        file->stop();
    };
    const std::function<void()> deeds[] = {
        stop_both,
        [&] { loop.reset(); },
        [&] { stop_both(), loop->run_nowait(); },
        [&] { input->start(Events::write), loop->run_nowait(); },
        [&] { switch_backend(*loop, GetParam().wishes()), stop_both(), loop->run_nowait(); },
    };
    for (std::string content; const auto& deed : deeds) {
        EXPECT_TRUE(passes_in_child(deed));
        put(pair.far);
        EXPECT_EQ(next_calls(*loop, input), Calls{Events::read});
        drain(pair.near);
        folder.write("file", content += 'x');
        EXPECT_EQ(next_calls(*loop, file), Calls{Events::stat});
    }
}

TEST_P(ForkTest, AChildThatOnlyHoldsTheLoopKeepsNoSocketOpen) {
    Loop loop = open();
    const WaitingChild holder;
    SocketPair pair;
    Recorded<Io> input{loop};
    input->start(pair.near.get(), Events::read);
    loop.run_nowait();
    input->stop();
    pair.near.reset();
    EXPECT_TRUE(wait_for(pair.far.get(), POLLIN, 0));
}

TEST_P(ForkTest, BothSidesGetAFileChangeFromBeforeTheFork) {
    Loop loop = open();
    const TempFolder folder;
    Recorded<Stat> file{loop};
    file->start(folder / "file", 1h);
    loop.run_nowait();
    folder.write("file", "x");
    EXPECT_TRUE(passes_in_child([&] {
        EXPECT_EQ(next_calls(loop, file), Calls{Events::stat});
        folder.write("file", "longer");
        EXPECT_EQ(next_calls(loop, file), Calls{Events::stat});
    }));
    EXPECT_EQ(next_calls(loop, file), Calls{Events::stat});
}

TEST_P(ForkTest, EachSideGetsItsOwnSignalsAndSends) {
    for (const bool eventfd : {true, false}) {
        Loop loop = open({.facilities = {.eventfd = eventfd}});
        Recorded<Signal> for_parent{loop};
        Recorded<Signal> for_child{loop};
        Recorded<Async> async{loop};
        for_parent->start(SIGUSR1);
        for_child->start(SIGUSR2);
        async->start();
        raise(SIGUSR1);
        EXPECT_TRUE(passes_in_child([&] {
            raise(SIGUSR2);
            EXPECT_EQ(next_calls(loop, for_child), Calls{Events::signal});
            const std::jthread sender{[&] {
                std::this_thread::sleep_for(2ms);
                async->send();
            }};
            EXPECT_EQ(next_calls(loop, async), Calls{Events::async});
            EXPECT_FALSE(for_parent.called());
        }));
        EXPECT_EQ(next_calls(loop, for_parent), Calls{Events::signal});
        EXPECT_TRUE(sleeps(loop));
        EXPECT_FALSE(for_child.called() || async.called());
    }
}

template <typename Forker>
void fork_inside(Loop& loop, const std::function<void(Forker&)>& start) {
    const SocketPair pair;
    Recorded<Io> input{loop};
    Recorded<Fork> forked{loop};
    input->start(pair.near.get(), Events::read);
    forked->start();
    loop.run_nowait();

    pid_t pid = -1;
    Forker forker{loop, [&] {
                      forker.stop();
                      pid = fork();
                      if (pid == 0) {
                          input->stop();
                      }
                  }};
    Timer bound{loop, [] {}};
    bound.start(1ms, 1ms);
    start(forker);
    EXPECT_TRUE(run_until(loop, [&] { return pid >= 0; }));
    bound.stop();
    EXPECT_TRUE(sleeps(loop));
    EXPECT_EQ(forked.take().size(), pid == 0 ? 1U : 0U);
    join_child(pid);
    put(pair.far);
    EXPECT_EQ(next_calls(loop, input), Calls{Events::read});
}

TEST_P(ForkTest, MayHappenInsideAnyCallback) {
    Loop loop = open();
    const SocketPair pair;
    const TempFolder folder;
    fork_inside<Timer>(loop, [](Timer& timer) { timer.start(0s); });
    fork_inside<Io>(loop, [&](Io& io) { io.start(pair.near.get(), Events::write); });
    fork_inside<Signal>(loop, [](Signal& signal) { signal.start(SIGUSR1), raise(SIGUSR1); });
    fork_inside<Async>(loop, [](Async& async) { async.start(), async.send(); });
    fork_inside<Stat>(loop, [&](Stat& stat) { stat.start(folder / "a"), folder.write("a", ""); });
    fork_inside<Prepare>(loop, [](Prepare& prepare) { prepare.start(); });
    fork_inside<Check>(loop, [](Check& check) { check.start(); });
}

TEST_P(ForkTest, MayHappenTwiceAsInADaemon) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    Recorded<Fork> forked{loop};
    forked->start();
    timer->start(1ms);
    EXPECT_TRUE(passes_in_child([&] {
        EXPECT_TRUE(passes_in_child([&] {
            EXPECT_EQ(next_calls(loop, timer), Calls{Events::timer});
            EXPECT_EQ(forked.take(), Calls{Events::fork});
        }));
    }));
}

TEST_P(ForkTest, ARawCloneIsReportedByHand) {
    Loop loop = open();
    const SocketPair pair;
    Recorded<Io> input{loop};
    Recorded<Fork> forked{loop};
    input->start(pair.near.get(), Events::read);
    forked->start();
    loop.run_nowait();
    const auto pid = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
    if (pid == 0) {
        loop.notify_fork();
        input->start(Events::write);
        EXPECT_EQ(next_calls(loop, input), Calls{Events::write});
        EXPECT_EQ(forked.take(), Calls{Events::fork});
    }
    join_child(pid);
    put(pair.far);
    EXPECT_EQ(next_calls(loop, input), Calls{Events::read});
}

TEST_P(ForkTest, ARawCloneCanBeReportedInAProcessThatWasForked) {
    Loop loop = open();
    Recorded<Fork> forked{loop};
    forked->start();
    EXPECT_TRUE(passes_in_child([&] {
        loop.run_nowait();
        EXPECT_EQ(forked.take(), Calls{Events::fork});
        const std::uint64_t rebuilds = loop.counters().rebuilds;
        const auto pid = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
        if (pid == 0) {
            loop.notify_fork();
            loop.run_nowait();
            EXPECT_EQ(forked.take(), Calls{Events::fork});
            EXPECT_EQ(loop.counters().rebuilds, rebuilds + 1);
        }
        join_child(pid);
    }));
}

TEST_P(ForkTest, TheParentsChildrenAreAnErrorInTheChild) {
    for (const bool pidfd : {true, false}) {
        Loop loop = open({.facilities = {.pidfd = pidfd}});
        const WaitingChild sibling;
        Recorded<Child> watcher{loop};
        watcher->start(sibling.pid());
        loop.run_nowait();
        EXPECT_TRUE(passes_in_child([&] {
            EXPECT_EQ(next_calls(loop, watcher), Calls{Events::error});
            EXPECT_EQ(watcher->error(), std::errc::no_child_process);
        }));
        sibling.end();
        EXPECT_EQ(next_calls(loop, watcher), Calls{Events::child});
    }
}

TEST_P(ForkTest, TheChildLeaksNothingOfTheParentsKernelState) {
    const TempFolder folder;
    const Footprint before;
    std::optional<Loop> loop = open();
    Recorded<Stat> file{*loop};
    Recorded<Periodic> periodic{*loop};
    file->start(folder.path());
    periodic->start_every(1h);
    loop->run_nowait();
    const pid_t pid = fork();
    loop->run_nowait();
    loop.reset();
    EXPECT_TRUE(before.unchanged());
    join_child(pid);
}

TEST_P(ForkTest, PostedFunctionsRunOnlyInTheProcessThatPostedThem) {
    Loop loop = open();
    const Poster poster{loop};
    std::string calls;
    const auto token = std::make_shared<int>();
    pid_t pid = -1;
    poster.post([&] {
        poster.post([&calls, token] { calls += "queued "; });
        pid = fork();
        poster.post([&] { calls += "own"; });
    });
    poster.post([&calls, token] { calls += "taken "; });
    loop.run();
    EXPECT_EQ(calls, pid == 0 ? "own" : "taken queued own");
    EXPECT_EQ(token.use_count(), 1);
    join_child(pid);
}

TEST_P(ForkTest, MayHappenWhileOtherThreadsPost) {
    Loop loop = open();
    const Poster poster{loop};
    long from_thread = 0;
    // The sender allocates nothing once both queues have grown. A sanitizer's allocator can be left
    // locked by a fork.
    constexpr long backlog = 20'000;
    for (long posts = 1; posts <= 2 * backlog; ++posts) {
        poster.post([] {});
        if (posts % backlog == 0) {
            loop.run();
        }
    }
    std::atomic<long> allowance = 0;
    std::latch started{1};
    const std::jthread sender{[&](const std::stop_token& stop) {
        for (started.count_down(); !stop.stop_requested(); std::this_thread::yield()) {
            for (; allowance > 0; --allowance) {
                poster.post([&] { ++from_thread; });
            }
        }
    }};
    started.wait();
    for (int round = 0; round < 10; ++round) {
        allowance = backlog / 4;
        const pid_t pid = fork();
        const long before = from_thread;
        bool called = false;
        poster.post([&] { called = true; });
        EXPECT_TRUE(run_until(loop, [&] { return called; }));
        EXPECT_TRUE(pid != 0 || from_thread == before);
        join_child(pid);
    }
}

TEST_P(ForkTest, OffloadedWorkIsLeftToTheParentAndThePoolStartsAnew) {
    std::optional<Loop> loop = open({.offload_threads = 1});
    std::latch began{1};
    std::latch released{1};
    std::string results;
    const auto note = [&](WorkResult<std::string> result) {
        try {
            results += result.value();
        } catch (const std::system_error& error) {
            results += error.code() == std::errc::operation_canceled ? "cancelled " : "? ";
        }
    };
    const auto block = [&] {
        began.count_down();
        released.wait();
        return std::string{"running "};
    };
    Offload running{*loop, block, note};
    const Offload waiting{*loop, [] { return std::string{"waiting "}; }, note};
    began.wait();

    EXPECT_TRUE(passes_in_child([&] { loop.reset(); }));
    EXPECT_TRUE(passes_in_child([&] {
        running.cancel();
        loop->run();
        EXPECT_EQ(results, "cancelled ");
    }));
    EXPECT_TRUE(passes_in_child([&] {
        const Offload own{*loop, [] { return std::string{"own"}; }, note};
        loop->run();
        EXPECT_EQ(results, "cancelled cancelled own");
        loop.reset();
    }));
    released.count_down();
    loop->run();
    EXPECT_EQ(results, "running waiting ");

    // Now the parent's thread is waiting for work.
    EXPECT_TRUE(passes_in_child([&] {
        const Offload own{*loop, [] { return std::string{"own"}; }, note};
        loop->run();
        EXPECT_EQ(results, "running waiting own");
        loop.reset();
    }));
}

} // namespace
} // namespace evloom::test
