// What a loop leaves alone in its host, and what it lets the host see.

#include "tests/host/footprint.hpp"
#include "tests/host/waiting_child.hpp"
#include "tests/loader/mentions.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/fake_clock.hpp"
#include "tests/support/forked_child.hpp"
#include "tests/support/process.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/evloom.hpp>

#include <semaphore>
#include <thread>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

/// One active watcher of each kind but Embed, none of which fires by itself but the phases.
struct Everything {
    explicit Everything(Loop& on) : loop{on} {
        io->start(pair.near.get(), Events::read);
        timer->start(1h);
        periodic->start_at(loop.wall_now() + 2h);
        signal->start(SIGUSR1);
        child->start(process.pid());
        stat->start(folder / "file");
        idle->start();
        prepare->start();
        check->start();
        fork->start();
        cleanup->start();
        async->start();
    }

    Loop& loop;
    WaitingChild process;
    SocketPair pair;
    TempFolder folder;
    Recorded<Io> io{loop};
    Recorded<Timer> timer{loop};
    Recorded<Periodic> periodic{loop};
    Recorded<Signal> signal{loop};
    Recorded<Child> child{loop};
    Recorded<Stat> stat{loop};
    Recorded<Idle> idle{loop};
    Recorded<Prepare> prepare{loop};
    Recorded<Check> check{loop};
    Recorded<Fork> fork{loop};
    Recorded<Cleanup> cleanup{loop};
    Recorded<Async> async{loop};
};

EVLOOM_BACKEND_SUITE(GuestTest, BackendTest);

TEST_P(GuestTest, ReapsOnlyTheChildrenThatItWatches) {
    for (const bool pidfd : {true, false}) {
        Loop first = open({.facilities = {.pidfd = pidfd}});
        Loop second = open({.facilities = {.pidfd = pidfd}});
        const WaitingChild hosts;
        const WaitingChild early;
        const WaitingChild late;
        Recorded<Child> on_first{first};
        Recorded<Child> on_second{second};
        early.end();
        on_first->start(early.pid());
        on_second->start(late.pid());
        hosts.end();
        EXPECT_EQ(next_calls(first, on_first), Calls{Events::child});
        EXPECT_TRUE(sleeps(second));
        late.end();
        EXPECT_EQ(next_calls(second, on_second), Calls{Events::child});
        EXPECT_EQ(WTERMSIG(on_second->status()), SIGKILL);
        EXPECT_FALSE(early.reap() || late.reap());
        EXPECT_TRUE(hosts.reap());
    }
}

volatile std::sig_atomic_t host_handler_calls = 0;

void install_host_handler(int number) {
    struct sigaction action {};
    action.sa_handler = [](int) { host_handler_calls = host_handler_calls + 1; };
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
}

TEST_P(GuestTest, LeavesTheHostsSigchldHandlerInPlace) {
    EXPECT_TRUE(passes_in_child([] {
        install_host_handler(SIGCHLD);
        Loop loop = open();
        const WaitingChild process;
        Recorded<Child> child{loop};
        child->start(process.pid());
        process.end();
        EXPECT_EQ(next_calls(loop, child), Calls{Events::child});
        EXPECT_TRUE(sleeps(loop));
        EXPECT_EQ(host_handler_calls, 1);
    }));
}

TEST_P(GuestTest, TellsOfAChildThatTheHostReapedFirst) {
    Loop loop = open();
    const WaitingChild process;
    Recorded<Child> child{loop};
    child->start(process.pid());
    process.end();
    ASSERT_TRUE(process.reap());
    EXPECT_EQ(next_calls(loop, child), Calls{Events::error});
    EXPECT_FALSE(loop.run_nowait());
}

TEST_P(GuestTest, LeavesNothingWhenDestroyedWithEverythingActive) {
    for (const bool modern : {true, false}) {
        const Footprint before;
        {
            std::optional<Loop> loop = open({.facilities = {modern, modern, modern, modern}});
            Everything all{*loop};
            const Poster poster{*loop};
            const auto until_stopped = [](const std::stop_token& stop) {
                std::binary_semaphore stopped{0};
                const std::stop_callback callback{stop, [&] { stopped.release(); }};
                stopped.acquire();
            };
            const Offload job{*loop, until_stopped, [](auto) { ADD_FAILURE(); }};
            loop->run_nowait();
            poster.post([] { ADD_FAILURE(); });
            loop.reset();
            EXPECT_EQ(all.cleanup.take(), Calls{Events::cleanup});
            EXPECT_FALSE(all.io->active() || all.signal->active() || job.active());

            // The watchers are still there, and must not be what holds the rest.
            all.pair.near.reset();
            all.pair.far.reset();
            EXPECT_TRUE(before.unchanged());
        }
    }
}

// Not among the thread tests, since ThreadSanitizer loses track of a thread cancelled in a wait.
TEST_P(GuestTest, ACancelledThreadEndsInTheWaitAndNotInACallback) {
    Loop loop = open();
    bool task_ended = false;
    bool run_returned = false;
    const auto cancel_own_thread = [&]() -> Task<> {
        ::pthread_cancel(::pthread_self());
        ::pthread_testcancel();
        task_ended = true;
        co_return;
    };
    std::thread{[&] {
        Timer patience{loop, [] {}};
        patience.start(10s);
        spawn(loop, cancel_own_thread);
        loop.run();
        run_returned = true;
    }}.join();
    EXPECT_TRUE(task_ended);
    EXPECT_FALSE(run_returned);

    bool closed = false;
    std::thread{[&] {
        Pipe pipe;
        ::pthread_cancel(::pthread_self());
        pipe.reader.reset();
        closed = true;
    }}.join();
    EXPECT_TRUE(closed);
}

TEST_P(GuestTest, TheThreadOfALoopThatNeverSleepsCanBeCancelled) {
    Loop loop = open();
    int turns = 0;
    std::thread{[&] {
        Idle busy{loop, [&] {
                      if (++turns == 10) {
                          ::pthread_cancel(::pthread_self());
                      } else if (turns > 10) {
                          loop.stop();
                      }
                  }};
        busy.start();
        loop.run();
    }}.join();
    EXPECT_EQ(turns, 10);
}

TEST_P(GuestTest, AThreadThatIsToBeCancelledMayWatchAChild) {
    Loop loop = open();
    const WaitingChild child;
    Child watcher{loop, [] {}};
    std::thread{[&] {
        ::pthread_cancel(::pthread_self());
        watcher.start(child.pid());
    }}.join();
    EXPECT_TRUE(watcher.active());
}

TEST_P(GuestTest, WritesNothingToTheStandardStreams) {
    const auto troubles = [] {
        std::optional<Loop> loop = open();
        Everything all{*loop};
        loop->run_nowait();
        all.pair.near.reset();
        all.io->start(Events::write);
        loop->run_nowait();
        EXPECT_THROW(open_loop({.backend = "unheard-of"}), BackendError);
        EXPECT_THROW(all.signal->start(SIGKILL), std::system_error);
        loop->notify_fork();
        loop->run_nowait();
        Cleanup thrower{*loop, [] { throw std::runtime_error{"from a callback"}; }};
        thrower.start();
        loop.reset();
        return testing::Test::HasFailure() ? 1 : 0;
    };
    const Outcome outcome = Process{troubles, 60s}.wait();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.out + outcome.err, "");
}

EVLOOM_BACKEND_SUITE(InsideTest, BackendTest);

TEST_P(InsideTest, CountsActiveWatchersByKindAndNoneOfItsOwn) {
    Loop loop = open();
    const Poster poster{loop};
    {
        const Everything all{loop};
        const WatcherCounts counts = loop.active_watchers();
        for (std::size_t index = 0; index < watcher_kind_count; ++index) {
            const auto kind = static_cast<WatcherKind>(index);
            EXPECT_EQ(counts[kind], kind == WatcherKind::embed ? 0U : 1U) << name_of(kind);
        }
    }
    EXPECT_EQ(loop.active_watchers().by_kind, WatcherCounts{}.by_kind);
}

std::string listing(const Loop& loop) {
    std::string text;
    for (const WatcherInfo& info : loop.keeping_alive()) {
        text += std::string{name_of(info.kind)} + ": " + info.detail + '\n';
    }
    return text;
}

TEST_P(InsideTest, ListsWhatKeepsTheLoopAlive) {
    FakeClock clock;
    Loop loop = open({.clock = &clock});
    {
        Everything all{loop};
        const Offload job{loop, [] {}, [](auto) {}};
        Poster{loop}.post([] {});
        for (const std::string& line : std::initializer_list<std::string>{
                 "io: fd " + std::to_string(all.pair.near.get()) + ", read\n",
                 "timer: due in 3600000 ms", "periodic: due in 7200000 ms",
                 "signal: signal " + std::to_string(SIGUSR1),
                 "child: pid " + std::to_string(all.process.pid()), "stat: " + all.folder / "file",
                 "offloaded work", "posted functions"}) {
            EXPECT_TRUE(mentions(listing(loop), line));
        }
        all.timer->set_keeps_loop_alive(false);
        EXPECT_FALSE(mentions(listing(loop), "timer"));
    }
    EXPECT_FALSE(loop.run());
    EXPECT_EQ(listing(loop), "");

    Timer timer{loop, [] {}};
    timer.start(1s);
    EXPECT_EQ(loop.keeping_alive().at(0).address, &timer);
}

TEST_P(InsideTest, CountsIterationsEventsWorkAndLateness) {
    FakeClock clock;
    Loop loop = open({.clock = &clock});
    Timer first{loop, [&] { clock.advance(7ms); }};
    Timer second{loop, [] {}};
    first.start(10ms);
    second.start(12ms);
    Poster{loop}.post([&] { clock.advance(1ms); });
    clock.advance(15ms);
    loop.run_nowait();
    // The host's own time between two steps is neither work nor waiting.
    clock.advance(1s);
    loop.run_nowait();

    const Counters counters = loop.counters();
    EXPECT_EQ(counters.iterations, 2U);
    EXPECT_EQ(counters.events, 3U);
    EXPECT_EQ(counters.timers_fired, 2U);
    EXPECT_EQ(counters.working, 8ms);
    EXPECT_EQ(counters.waiting, 0ms);
    EXPECT_EQ(counters.total_timer_lateness, 8ms);
    EXPECT_EQ(counters.worst_timer_lateness, 5ms);
}

TEST_P(InsideTest, SplitsTheTimeOfARunIntoWaitingAndWorking) {
    Loop loop = open();
    Timer timer{loop, [] { usleep(2000); }};
    const auto began = std::chrono::steady_clock::now();
    // A process that is held up for the whole delay does not wait at all.
    while (loop.counters().waiting < 4ms && std::chrono::steady_clock::now() < began + 10s) {
        timer.start(5ms);
        loop.run();
    }
    const Counters counters = loop.counters();
    EXPECT_GE(counters.waiting, 4ms);
    EXPECT_GE(counters.working, 2ms);
    EXPECT_LE(counters.waiting + counters.working, std::chrono::steady_clock::now() - began);
}

TEST_P(InsideTest, ReportsSlowCallbacks) {
    FakeClock clock;
    Loop loop = open({.clock = &clock});
    std::vector<SlowCallback> reports;
    loop.on_slow_callback(10ms, [&](const SlowCallback& slow) { reports.push_back(slow); });
    Timer quick{loop, [&] { clock.advance(9ms); }};
    std::unique_ptr<Timer> slow;
    slow = std::make_unique<Timer>(loop, [&] {
        clock.advance(10ms);
        slow.reset();
    });
    const void* const address = slow.get();
    quick.start(0s);
    slow->start(0s);
    loop.run();
    ASSERT_EQ(reports.size(), 1U);
    EXPECT_EQ(reports[0].address, address);
    EXPECT_EQ(reports[0].events, Events::timer);
    EXPECT_EQ(reports[0].took, 10ms);

    // Each posted function is timed by itself.
    for (const Duration length : {6ms, 6ms, 20ms}) {
        Poster{loop}.post([&clock, length] { clock.advance(length); });
    }
    loop.run();
    ASSERT_EQ(reports.size(), 2U);
    EXPECT_EQ(reports[1].took, 20ms);
}

TEST_P(InsideTest, TheSlowHookMayRemoveItselfOrDestroyTheLoop) {
    std::optional<Loop> loop = open();
    Recorded<Timer> first{*loop};
    Recorded<Timer> second{*loop};
    for (const bool destroys : {false, true}) {
        int reports = 0;
        loop->on_slow_callback(0s, [&](const SlowCallback&) {
            destroys ? loop.reset() : loop->on_slow_callback(0s, {});
            ++reports;
        });
        first->feed();
        second->feed();
        loop->run();
        EXPECT_EQ(reports, 1);
        EXPECT_EQ(second.take().size(), destroys ? 0U : 1U);
    }
}

TEST_P(InsideTest, LogsWhatItRepairsAndSurvivesAHookThatThrows) {
    Loop loop = open();
    std::string log;
    loop.on_log([&](std::string_view line) {
        log += line;
        throw std::runtime_error{"from the hook"};
    });
    EXPECT_TRUE(sleeps(loop));
    EXPECT_EQ(log, "");
    EXPECT_TRUE(passes_in_child([&] {
        EXPECT_TRUE(sleeps(loop));
        EXPECT_TRUE(mentions(log, "fork"));
    }));
}

} // namespace
} // namespace evloom::test
