// Timers, periodics and the loop's idea of time.

#include "tests/support/backends.hpp"
#include "tests/support/checked.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/fake_clock.hpp"
#include "tests/support/forked_child.hpp"

#include <evloom/evloom.hpp>

#include <csignal>
#include <limits>

#include <sys/time.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

class FakeTime : public BackendTest {
protected:
    Loop open_faked(Facilities facilities = {}) {
        return open({.clock = &clock_, .facilities = facilities});
    }

    FakeClock& clock() { return clock_; }

    /// Lets time pass, runs one iteration, and returns how often the watcher was called.
    template <typename W>
    int calls_after(Duration length, Loop& loop, Recorded<W>& recorded) {
        clock_.advance(length);
        loop.run_nowait();
        loop.verify();
        return static_cast<int>(recorded.take().size());
    }

    template <typename W>
    testing::AssertionResult fires_in(Duration length, Loop& loop, Recorded<W>& recorded) {
        if (calls_after(length - 1ns, loop, recorded) != 0) {
            return testing::AssertionFailure() << "it fired early";
        }
        const int calls = calls_after(1ns, loop, recorded);
        return testing::AssertionResult{calls == 1} << "it fired " << calls << " times when due";
    }

private:
    FakeClock clock_;
};

EVLOOM_BACKEND_SUITE(TimerTest, FakeTime);

TEST_P(TimerTest, FiresOnceAtItsDeadline) {
    Loop loop = open_faked();
    Recorded<Timer> timer{loop};
    for (const Duration length : std::vector<Duration>{1ns, 1us, 1ms, 1s, 1h, 24h * 36500}) {
        timer->start(length);
        EXPECT_TRUE(fires_in(length, loop, timer));
        EXPECT_FALSE(timer->active());
    }
}

TEST_P(TimerTest, StartCountsFromTheCallAndPostponeFromTheLoopsTime) {
    Loop loop = open_faked();
    Recorded<Timer> timer{loop};
    clock().advance(7s);
    timer->start(10s);
    EXPECT_TRUE(fires_in(10s, loop, timer));
    clock().advance(7s);
    timer->postpone(10s);
    EXPECT_EQ(timer->remaining(), 10s);
    EXPECT_TRUE(fires_in(3s, loop, timer));
}

TEST_P(TimerTest, TheLoopsTimeStandsStillUntilItIsUpdated) {
    Loop loop = open_faked();
    Recorded<Timer> timer{loop};
    const TimePoint before = loop.now();
    const WallTime wall_before = loop.wall_now();
    clock().advance(1s);
    timer->start_at(before + 5s);
    timer->postpone(6s);
    EXPECT_EQ(loop.now(), before);
    EXPECT_EQ(loop.wall_now(), wall_before);
    loop.update_now();
    EXPECT_EQ(loop.now(), before + 1s);
    EXPECT_EQ(loop.wall_now(), wall_before + 1s);
    EXPECT_EQ(timer->remaining(), 5s);
}

TEST_P(TimerTest, RepeatsWithoutDriftAndSkipsWhatItMissed) {
    Loop loop = open_faked();
    Recorded<Timer> timer{loop};
    timer->start(3s, 10s);
    EXPECT_EQ(calls_after(4s, loop, timer), 1);
    EXPECT_TRUE(fires_in(9s, loop, timer));
    EXPECT_EQ(calls_after(1002s, loop, timer), 1);
    EXPECT_TRUE(fires_in(8s, loop, timer));
}

TEST_P(TimerTest, AgainRestartsARepeatingTimerAndStopsAnyOther) {
    Loop loop = open_faked();
    Recorded<Timer> timer{loop};
    timer->start(1s);
    timer->again();
    EXPECT_FALSE(timer->active());
    EXPECT_EQ(timer->remaining(), 0s);
    timer->set_repeat(5s);
    timer->again();
    EXPECT_EQ(calls_after(4s, loop, timer), 0);
    timer->again();
    EXPECT_TRUE(fires_in(5s, loop, timer));
}

TEST_P(TimerTest, ANewRepeatAppliesAfterThePresentDeadline) {
    Loop loop = open_faked();
    Recorded<Timer> timer{loop};
    timer->start(10s);
    timer->set_repeat(2s);
    EXPECT_EQ(timer->repeat(), 2s);
    EXPECT_TRUE(fires_in(10s, loop, timer));
    timer->set_repeat(0s);
    EXPECT_TRUE(fires_in(2s, loop, timer));
    EXPECT_FALSE(timer->active());
}

TEST_P(TimerTest, HugeDurationsSaturateAndNegativeOnesFireNow) {
    Loop loop = open_faked();
    Recorded<Timer> timer{loop};
    constexpr Seconds forever{std::numeric_limits<double>::infinity()};
    for (const Delay huge :
         std::vector<Delay>{Duration::max(), std::chrono::hours::max(), forever}) {
        timer->start(huge);
        EXPECT_EQ(calls_after(24h, loop, timer), 0);
        timer->postpone(huge);
        EXPECT_EQ(calls_after(24h, loop, timer), 0);
        timer->start(0s, huge);
        EXPECT_EQ(calls_after(1s, loop, timer), 1);
        EXPECT_EQ(calls_after(24h, loop, timer), 0);
        EXPECT_GT(timer->remaining(), 24h * 36500);
    }
    for (const Delay negative : std::vector<Delay>{-1ns, Duration::min(), -forever}) {
        timer->start(negative, 1h);
        EXPECT_EQ(timer->remaining(), 0s);
        EXPECT_EQ(calls_after(0s, loop, timer), 1);
        EXPECT_EQ(calls_after(0s, loop, timer), 0);
    }
}

TEST_P(TimerTest, NanAndNegativeRepeatsAreRefusedAndChangeNothing) {
    Loop loop = open_faked();
    Recorded<Timer> timer{loop};
    timer->start(5s);
    EXPECT_THROW(timer->start(Seconds{std::numeric_limits<double>::quiet_NaN()}),
                 std::invalid_argument);
    EXPECT_THROW(timer->start(1s, -1ns), std::invalid_argument);
    EXPECT_THROW(timer->start_at(loop.now(), -1ns), std::invalid_argument);
    EXPECT_THROW(timer->set_repeat(-1ns), std::invalid_argument);
    EXPECT_TRUE(fires_in(5s, loop, timer));
}

TEST_P(TimerTest, OneThatRestartsItselfAtZeroRunsOnceAnIteration) {
    Loop loop = open_faked();
    const SocketPair sockets;
    Recorded<Io> io{loop};
    int calls = 0;
    Timer timer{loop, [&] {
                    ++calls;
                    timer.start(0s);
                }};
    io->start(sockets.near.get(), Events::write);
    timer.start(0s);
    for (int iteration = 1; iteration <= 5; ++iteration) {
        EXPECT_EQ(calls_after(0s, loop, io), 1);
        EXPECT_EQ(calls, iteration);
    }
}

TEST_P(TimerTest, IgnoresStepsOfTheWallClock) {
    Loop loop = open_faked();
    Recorded<Timer> timer{loop};
    for (const Duration step : {24h, -48h}) {
        timer->start(10s);
        clock().step_wall(step);
        EXPECT_TRUE(fires_in(10s, loop, timer));
        EXPECT_EQ(loop.wall_now(), clock().wall_now());
    }
}

TEST_P(TimerTest, SuspendedTimeDoesNotCount) {
    Loop loop = open_faked();
    Recorded<Timer> timer{loop};
    timer->start(10s);
    clock().advance(4s);
    loop.suspend();
    clock().advance(1h);
    loop.resume();
    EXPECT_EQ(loop.now(), clock().now());
    EXPECT_TRUE(fires_in(6s, loop, timer));
}

EVLOOM_BACKEND_SUITE(PeriodicTest, FakeTime);

TEST_P(PeriodicTest, FiresOnceAtAWallTime) {
    Loop loop = open_faked();
    Recorded<Periodic> periodic{loop};
    periodic->start_at(loop.wall_now() + 1h);
    EXPECT_EQ(periodic->at(), loop.wall_now() + 1h);
    EXPECT_TRUE(fires_in(1h, loop, periodic));
    EXPECT_FALSE(periodic->active());
    periodic->again();
    loop.run_nowait();
    EXPECT_EQ(periodic.take(), Calls{Events::periodic});
}

TEST_P(PeriodicTest, KeepsToMultiplesOfItsIntervalPlusItsOffset) {
    Loop loop = open_faked();
    Recorded<Periodic> periodic{loop};
    for (const Duration offset : std::vector<Duration>{15min, -45min, 24h * 36500 + 15min}) {
        periodic->start_every(1h, offset);
        EXPECT_TRUE(fires_in(15min, loop, periodic));
        EXPECT_EQ(calls_after(5h + 1min, loop, periodic), 1);
        EXPECT_TRUE(fires_in(59min, loop, periodic));
        EXPECT_EQ(calls_after(45min, loop, periodic), 0);
    }
}

TEST_P(PeriodicTest, RefusesAnIntervalThatIsNotPositiveAndSaturatesAHugeOne) {
    Loop loop = open_faked();
    Recorded<Periodic> periodic{loop};
    EXPECT_THROW(periodic->start_every(0s), std::invalid_argument);
    EXPECT_THROW(periodic->start_every(-1s), std::invalid_argument);
    EXPECT_FALSE(periodic->active());
    for (const Duration offset : {Duration::min(), 0ns, Duration::max()}) {
        periodic->start_every(Duration::max(), offset);
        EXPECT_EQ(calls_after(24h, loop, periodic), 0);
    }
}

TEST_P(PeriodicTest, FollowsStepsOfTheWallClock) {
    for (const bool timerfd : {true, false}) {
        Loop loop = open_faked({.timerfd = timerfd});
        Recorded<Periodic> hourly{loop};
        Recorded<Periodic> once{loop};
        hourly->start_every(1h);
        once->start_at(loop.wall_now() + 5h);
        clock().step_wall(-24h - 10min);
        EXPECT_TRUE(fires_in(10min, loop, hourly));
        EXPECT_FALSE(once.called());
        clock().step_wall(48h + 40min);
        EXPECT_EQ(calls_after(0s, loop, once), 1);
        hourly.take();
        EXPECT_TRUE(fires_in(20min, loop, hourly));
    }
}

TEST_P(PeriodicTest, WithoutTimerfdLooksAtTheWallClockEverySecond) {
    Loop loop = open_faked({.timerfd = false});
    Recorded<Periodic> periodic{loop};
    periodic->start_every(24h);
    loop.run_nowait();
    EXPECT_LE(loop.time_to_next_deadline().value_or(Duration::max()), 1s);
    periodic->stop();
    loop.run_nowait();
    EXPECT_EQ(loop.time_to_next_deadline(), std::nullopt);
}

TEST_P(PeriodicTest, AsksItsScheduleAfterEachFiringAndEachStep) {
    Loop loop = open_faked();
    Recorded<Periodic> periodic{loop};
    Duration gap = 1min;
    periodic->start([&](WallTime now) { return now + gap; });
    gap = 2min;
    EXPECT_TRUE(fires_in(1min, loop, periodic));
    EXPECT_TRUE(fires_in(2min, loop, periodic));
    gap = 3min;
    clock().step_wall(-1h);
    EXPECT_EQ(calls_after(0s, loop, periodic), 0);
    EXPECT_EQ(periodic->at(), clock().wall_now() + 3min);
    gap = 4min;
    periodic->again();
    EXPECT_TRUE(fires_in(4min, loop, periodic));
}

TEST_P(PeriodicTest, AScheduleThatAnswersThePastFiresOnceAnIteration) {
    Loop loop = open_faked();
    Recorded<Periodic> periodic{loop};
    periodic->start([](WallTime now) { return now - 1h; });
    EXPECT_EQ(calls_after(0s, loop, periodic), 1);
    EXPECT_EQ(calls_after(0s, loop, periodic), 1);
}

TEST_P(PeriodicTest, AScheduleThatThrowsStopsOnlyItsWatcher) {
    Loop loop = open_faked();
    Recorded<Periodic> broken{loop};
    Recorded<Periodic> healthy{loop};
    const WallTime first = loop.wall_now() + 1s;
    broken->start(
        [first](WallTime now) { return now < first ? first : throw std::range_error{""}; });
    healthy->start_every(2s);
    clock().advance(2s);
    EXPECT_THROW(loop.run_nowait(), std::range_error);
    EXPECT_EQ(calls_after(0s, loop, healthy), 1);
    EXPECT_FALSE(broken->active());
    const Calls calls = broken.take();
    ASSERT_EQ(calls.size(), 1U);
    EXPECT_TRUE(has(calls[0], Events::error));
    EXPECT_THROW(broken->again(), std::range_error);
    EXPECT_FALSE(broken->active());
}

TEST_P(PeriodicTest, SkipsWhatFellIntoASuspension) {
    Loop loop = open_faked();
    Recorded<Periodic> periodic{loop};
    periodic->start_every(1h);
    loop.suspend();
    clock().advance(3h + 50min);
    loop.resume();
    EXPECT_TRUE(fires_in(10min, loop, periodic));
}

// These use the system's clocks. They set lower bounds only, which no load can break.
EVLOOM_BACKEND_SUITE(WaitTest, BackendTest);

TEST_P(WaitTest, NeverEndsEarlyAndDoesNotSpinBelowAMillisecond) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    for (Duration length = 1us; length < 4ms; length = length * 3 / 2) {
        const auto start = steady_clock::now();
        const std::uint64_t before = loop.iteration();
        timer->start(length);
        loop.run();
        EXPECT_GE(steady_clock::now() - start, length);
        EXPECT_LE(loop.iteration() - before, 3U) << length.count() << " ns";
    }
}

TEST_P(WaitTest, EndsForAPeriodicButNeverEarly) {
    for (const bool timerfd : {true, false}) {
        Loop loop = open({.facilities = {.timerfd = timerfd}});
        Recorded<Periodic> periodic{loop};
        const WallTime due = std::chrono::system_clock::now() + 5ms;
        periodic->start_at(due);
        EXPECT_EQ(next_calls(loop, periodic), Calls{Events::periodic});
        EXPECT_GE(std::chrono::system_clock::now(), due);
        EXPECT_LE(loop.iteration(), 4U);
    }
}

TEST_P(WaitTest, ForCenturiesIsAcceptedByTheKernel) {
    Loop loop = open();
    const SocketPair sockets;
    Recorded<Io> io{loop};
    Recorded<Timer> timer{loop};
    Recorded<Periodic> periodic{loop};
    timer->start(Duration::max());
    periodic->start_at(WallTime::max());
    io->start(sockets.near.get(), Events::read);
    EXPECT_TRUE(sleeps(loop));
    put(sockets.far);
    loop.run_once();
    EXPECT_TRUE(io.called());
    EXPECT_FALSE(timer.called() || periodic.called());
}

// A wait that began anew after each signal would never end.
TEST_P(WaitTest, KeepsItsDeadlineInAStormOfSignals) {
    EXPECT_TRUE(passes_in_child([] {
        struct sigaction action {};
        action.sa_handler = [](int) {};
        checked(sigaction(SIGALRM, &action, nullptr), "sigaction");
        Loop loop = open();
        Recorded<Timer> timer{loop};
        const itimerval storm{{0, 200}, {0, 200}};
        checked(setitimer(ITIMER_REAL, &storm, nullptr), "setitimer");
        const auto start = steady_clock::now();
        timer->start(30ms);
        EXPECT_FALSE(loop.run());
        EXPECT_GE(steady_clock::now() - start, 30ms);
        EXPECT_EQ(timer.take(), Calls{Events::timer});
    }));
}

TEST_P(WaitTest, TheIoCollectIntervalSpacesOutIo) {
    Loop loop = open();
    const SocketPair sockets;
    Recorded<Io> io{loop};
    loop.set_io_collect_interval(5ms);
    io->start(sockets.near.get(), Events::read);
    put(sockets.far);
    const auto start = steady_clock::now();
    for (int i = 0; i < 5; ++i) {
        EXPECT_EQ(next_calls(loop, io), Calls{Events::read});
    }
    EXPECT_GE(steady_clock::now() - start, 15ms);
}

TEST_P(WaitTest, TheIoCollectIntervalDelaysNeitherTimersNorNowait) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    loop.set_io_collect_interval(1h);
    timer->start(1h);
    loop.run_nowait();
    timer->start(2ms);
    EXPECT_EQ(next_calls(loop, timer), Calls{Events::timer});
}

TEST_P(WaitTest, TheTimerCollectIntervalGathersTimers) {
    Loop loop = open();
    Recorded<Timer> timer{loop};
    loop.set_timer_collect_interval(10ms);
    const auto start = steady_clock::now();
    timer->start(1ms, 1ms);
    for (int i = 0; i < 5; ++i) {
        loop.run_once();
    }
    EXPECT_TRUE(timer.called());
    EXPECT_GE(steady_clock::now() - start, 10ms);
}

TEST_P(WaitTest, TheTimerCollectIntervalDoesNotDelayIo) {
    Loop loop = open();
    const SocketPair sockets;
    Recorded<Io> io{loop};
    loop.set_timer_collect_interval(1h);
    io->start(sockets.near.get(), Events::read);
    put(sockets.far);
    EXPECT_EQ(next_calls(loop, io), Calls{Events::read});
}

} // namespace
} // namespace evloom::test
