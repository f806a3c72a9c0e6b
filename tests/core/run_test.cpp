// Running and stopping a loop, watcher states, priorities and the phases of an iteration.

#include "tests/support/backends.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"

#include <evloom/evloom.hpp>

#include <csignal>
#include <deque>
#include <string>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

EVLOOM_BACKEND_SUITE(RunTest, BackendTest);

TEST_P(RunTest, UsesTheBackendThatWasAskedFor) {
    EXPECT_EQ(open().backend_name(), GetParam().name);
}

TEST_P(RunTest, RefusesANullMemoryResource) {
    EXPECT_THROW(open({.memory = nullptr}), std::invalid_argument);
}

TEST_P(RunTest, DoesNotBlockWithNothingActive) {
    Loop loop = open();
    EXPECT_FALSE(loop.run());
    EXPECT_FALSE(loop.run_once());
    EXPECT_FALSE(loop.run_nowait());
    EXPECT_EQ(loop.iteration(), 3U);
}

TEST_P(RunTest, EndsWhenTheLastWatcherHasStopped) {
    Loop loop = open();
    Recorded<Timer> first{loop};
    Recorded<Timer> last{loop};
    first->start(0ms);
    last->start(3ms);
    EXPECT_FALSE(loop.run());
    EXPECT_TRUE(first.called());
    EXPECT_TRUE(last.called());
}

TEST_P(RunTest, OnceBlocksUntilThereIsAnEvent) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    timer->start(5ms, 1h);
    EXPECT_TRUE(loop.run_once());
    EXPECT_EQ(timer.take(), Calls{Events::timer});
}

TEST_P(RunTest, OnceDoesNotBlockAfterAnEventThatWasPending) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    timer->start(1h);
    timer->feed();
    EXPECT_TRUE(loop.run_once());
    EXPECT_EQ(timer.take(), Calls{Events::custom});
}

TEST_P(RunTest, NowaitIsOneIterationThatDoesNotBlock) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    timer->start(1h);
    EXPECT_EQ(loop.iteration(), 0U);
    EXPECT_TRUE(loop.run_nowait());
    EXPECT_EQ(loop.iteration(), 1U);
    EXPECT_FALSE(timer.called());
}

TEST_P(RunTest, StopLetsThePendingCallbacksFinish) {
    Loop loop = open();
    Idle stopper{loop, [&] { loop.stop(); }};
    Recorded<Timer> later{loop};
    stopper.set_priority(1);
    stopper.start();
    later->start(0s);
    EXPECT_TRUE(loop.run());
    EXPECT_TRUE(later.called());
    EXPECT_EQ(loop.iteration(), 1U);
}

TEST_P(RunTest, StopOutsideARunHasNoEffect) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    timer->start(2ms);
    loop.stop();
    loop.stop_all();
    EXPECT_FALSE(loop.run());
    EXPECT_TRUE(timer.called());
}

TEST_P(RunTest, StopEndsOnlyTheInnermostRun) {
    Loop loop = open();
    std::vector<unsigned> depths;
    Timer afterwards{loop, [&] { depths.push_back(loop.depth()); }};
    Timer inner{loop, [&] {
                    depths.push_back(loop.depth());
                    loop.stop();
                }};
    Timer outer{loop, [&] {
                    depths.push_back(loop.depth());
                    inner.start(0s, 1h);
                    EXPECT_TRUE(loop.run());
                    inner.stop();
                    afterwards.start(0s);
                }};
    outer.start(0s);
    EXPECT_FALSE(loop.run());
    EXPECT_EQ(depths, (std::vector<unsigned>{1, 2, 1}));
    EXPECT_EQ(loop.depth(), 0U);
}

TEST_P(RunTest, StopAllEndsEveryRunAndNoLaterOne) {
    Loop loop = open();
    int calls = 0;
    Idle nester{loop, [&] {
                    if (++calls < 4) {
                        loop.run();
                    } else {
                        EXPECT_EQ(loop.depth(), 4U);
                        loop.stop_all();
                    }
                }};
    nester.start();
    EXPECT_TRUE(loop.run());
    EXPECT_EQ(calls, 4);

    nester.stop();
    Recorded<Timer> timer{loop};
    timer->start(2ms);
    EXPECT_FALSE(loop.run());
}

TEST_P(RunTest, ANestedRunWithdrawsAStop) {
    Loop loop = open();
    Recorded<Timer> inner{loop};
    Timer outer{loop, [&] {
                    inner->start(2ms);
                    loop.stop();
                    EXPECT_FALSE(loop.run());
                }};
    outer.start(0s);
    loop.run();
    EXPECT_TRUE(inner.called());
}

TEST_P(RunTest, ANestedRunDeliversWhatTheOuterOneCollectedOnce) {
    Loop loop = open();
    Recorded<Timer> second{loop};
    Timer first{loop, [&] {
                    loop.run_nowait();
                    EXPECT_EQ(second.take(), Calls{Events::timer});
                }};
    first.start(0s);
    second->start(0s);
    loop.run();
    EXPECT_FALSE(second.called());
    EXPECT_EQ(loop.iteration(), 2U);
}

TEST_P(RunTest, ABackgroundWatcherIsServedButKeepsNothingAlive) {
    Loop loop = open();
    Recorded<Timer> background{loop};
    Recorded<Timer> foreground{loop};
    background->set_keeps_loop_alive(false);
    background->start(0s, 1h);
    foreground->start(2ms);
    EXPECT_FALSE(loop.run());
    EXPECT_TRUE(background.called());
    EXPECT_TRUE(background->active());
}

TEST_P(RunTest, KeepingAliveCanChangeInAnyState) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    timer->start(1h);
    for (const bool keeps : {false, false, true, true, false}) {
        timer->set_keeps_loop_alive(keeps);
        EXPECT_EQ(timer->keeps_loop_alive(), keeps);
        EXPECT_EQ(loop.run_nowait(), keeps);
    }
    timer->stop();
    timer->set_keeps_loop_alive(true);
    EXPECT_FALSE(loop.run_nowait());
    timer->start(1h);
    EXPECT_TRUE(loop.run_nowait());
}

EVLOOM_BACKEND_SUITE(WatcherTest, BackendTest);

TEST_P(WatcherTest, GoesFromInitialisedThroughActiveAndPendingToStopped) {
    Loop loop = open();
    std::string states;
    Timer timer{loop, [&] { states += timer.active() || timer.pending() ? "?" : "called "; }};
    const auto note = [&] {
        states += timer.active() ? "active " : "";
        states += timer.pending() ? "pending " : "";
    };
    Check check{loop, note};
    check.start();
    note();
    timer.start(0s);
    note();
    loop.run_nowait();
    note();
    EXPECT_EQ(states, "active pending called ");
}

TEST_P(WatcherTest, FedEventsAreMergedAndNeedNoStart) {
    Loop loop = open();
    Recorded<Io> io{loop};
    io->feed();
    io->feed(Events::read);
    EXPECT_TRUE(io->pending());
    EXPECT_FALSE(io->active());
    EXPECT_EQ(loop.pending_count(), 1U);
    EXPECT_FALSE(loop.run());
    EXPECT_EQ(io.take(), Calls{Events::custom | Events::read});
}

TEST_P(WatcherTest, ClearingReturnsTheEventsAndLeavesItActive) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    timer->start(1h);
    timer->feed();
    EXPECT_EQ(timer->clear_pending(), Events::custom);
    EXPECT_EQ(timer->clear_pending(), Events::none);
    EXPECT_EQ(loop.pending_count(), 0U);
    EXPECT_TRUE(loop.run_nowait());
    EXPECT_FALSE(timer.called());
}

TEST_P(WatcherTest, AFedDescriptorReachesOnlyWatchersOfThoseEvents) {
    Loop loop = open();
    const SocketPair sockets;
    Recorded<Io> reader{loop};
    Recorded<Io> writer{loop};
    reader->start(sockets.near.get(), Events::read);
    writer->start(sockets.near.get(), Events::write);
    loop.feed_fd(sockets.near.get(), Events::read);
    for (const int unwatched : {-1, sockets.far.get(), 1'000'000}) {
        loop.feed_fd(unwatched, Events::read | Events::write);
    }
    loop.invoke_pending();
    EXPECT_EQ(reader.take(), Calls{Events::read});
    EXPECT_FALSE(writer.called());
    EXPECT_EQ(loop.iteration(), 0U);
}

TEST_P(WatcherTest, AFedSignalReachesOnlyItsWatchers) {
    Loop loop = open();
    Recorded<Signal> fed{loop};
    Recorded<Signal> other{loop};
    fed->start(SIGUSR1);
    other->start(SIGUSR2);
    for (const int number : {SIGUSR1, SIGHUP, 0, -1, 1'000'000}) {
        loop.feed_signal(number);
    }
    loop.invoke_pending();
    EXPECT_EQ(fed.take(), Calls{Events::signal});
    EXPECT_FALSE(other.called());
}

TEST_P(WatcherTest, PrioritiesAreClamped) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    EXPECT_EQ(timer->priority(), 0);
    timer->set_priority(1000);
    EXPECT_EQ(timer->priority(), Watcher::highest_priority);
    timer->set_priority(-1000);
    EXPECT_EQ(timer->priority(), Watcher::lowest_priority);
}

TEST_P(WatcherTest, PrioritiesOrderCallbacksAndLockNoneOut) {
    Loop loop = open();
    const SocketPair sockets;
    std::vector<int> order;
    std::deque<Io> writers;
    for (const int priority : {0, -2, 2, -1, 1}) {
        Io& writer = writers.emplace_back(loop, [&order, priority] { order.push_back(priority); });
        writer.set_priority(priority);
        writer.start(sockets.near.get(), Events::write);
    }
    loop.run_nowait();
    loop.run_nowait();
    EXPECT_EQ(order, (std::vector{2, 1, 0, -1, -2, 2, 1, 0, -1, -2}));
}

EVLOOM_BACKEND_SUITE(PhaseTest, BackendTest);

TEST_P(PhaseTest, AnIterationFollowsTheDocumentedOrder) {
    Loop loop = open();
    const SocketPair sockets;
    std::string order;
    const auto note = [&](const char* name) {
        return [&, name] { order += name + std::to_string(loop.iteration()) + ' '; };
    };
    Periodic periodic{loop, note("periodic")};
    Timer timer{loop, note("timer")};
    Io io{loop, note("io")};
    Check check{loop, note("check")};
    Prepare prepare{loop, note("prepare")};
    Async fed{loop, note("fed")};
    periodic.start_at(loop.wall_now() - 1s);
    timer.start(0s);
    io.start(sockets.near.get(), Events::write);
    check.start();
    prepare.start();
    fed.feed();
    loop.run_once();
    EXPECT_EQ(order, "fed0 prepare0 check1 io1 timer1 periodic1 ");
}

TEST_P(PhaseTest, StartingTwiceCallsOnce) {
    Loop loop = open();
    Recorded<Prepare> prepare{loop};
    Recorded<Check> check{loop};
    Recorded<Idle> idle{loop};
    for (int i = 0; i < 2; ++i) {
        prepare->start();
        check->start();
        idle->start();
    }
    loop.run_once();
    EXPECT_EQ(prepare.take(), Calls{Events::prepare});
    EXPECT_EQ(check.take(), Calls{Events::check});
    EXPECT_EQ(idle.take(), Calls{Events::idle});
}

TEST_P(PhaseTest, WhatPrepareStartsCountsInTheSameIteration) {
    Loop loop = open();
    const SocketPair sockets;
    Recorded<Io> reader{loop};
    Prepare prepare{loop, [&] { reader->start(sockets.near.get(), Events::read); }};
    prepare.start();
    put(sockets.far);
    loop.run_once();
    EXPECT_EQ(reader.take(), Calls{Events::read});
}

TEST_P(PhaseTest, StopInPrepareLeavesBeforeTheWait) {
    Loop loop = open();
    Prepare prepare{loop, [&] { loop.stop(); }};
    prepare.start();
    EXPECT_TRUE(loop.run());
    EXPECT_EQ(loop.iteration(), 0U);
}

TEST_P(PhaseTest, PrepareAndCheckLetTheLoopSleep) {
    Loop loop = open();
    Recorded<Prepare> prepare{loop};
    Recorded<Check> check{loop};
    prepare->start();
    check->start();
    EXPECT_TRUE(sleeps(loop));
    EXPECT_EQ(prepare.take().size(), loop.iteration());
    EXPECT_EQ(check.take().size(), loop.iteration());
}

TEST_P(PhaseTest, IdleIsLockedOutByEventsOfItsPriorityOrHigher) {
    Loop loop = open();
    const SocketPair sockets;
    Recorded<Io> busy{loop};
    Recorded<Idle> idle{loop};
    busy->start(sockets.near.get(), Events::write);
    idle->start();
    for (int busy_level = -2; busy_level <= 2; ++busy_level) {
        for (int idle_level = -2; idle_level <= 2; ++idle_level) {
            busy->set_priority(busy_level);
            idle->set_priority(idle_level);
            loop.run_once();
            EXPECT_EQ(idle.take().size(), idle_level > busy_level ? 1U : 0U)
                << "idle at " << idle_level << ", busy at " << busy_level;
        }
    }
}

TEST_P(PhaseTest, IdleIsNotLockedOutByPrepareCheckOrIdle) {
    Loop loop = open();
    Recorded<Prepare> prepare{loop};
    Recorded<Check> check{loop};
    Recorded<Idle> high{loop};
    Recorded<Idle> low{loop};
    high->set_priority(2);
    low->set_priority(-2);
    prepare->start();
    check->start();
    high->start();
    low->start();
    loop.run_once();
    EXPECT_TRUE(high.called());
    EXPECT_TRUE(low.called());
}

} // namespace
} // namespace evloom::test
