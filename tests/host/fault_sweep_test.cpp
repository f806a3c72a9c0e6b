// Fails each allocation and each call that makes something in the kernel, one after the other.

#include "tests/host/faults.hpp"
#include "tests/host/footprint.hpp"
#include "tests/host/waiting_child.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/forked_child.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/evloom.hpp>

#include <deque>
#include <thread>

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

/// A watcher whose callback allocates nothing.
template <typename W>
struct Probe : std::optional<W> {
    explicit Probe(Loop& loop) {
        this->emplace(loop, [this](Events events) { seen |= events; });
    }

    bool failed() const { return has(seen, Events::error); }

    Events seen = Events::none;
};

/// One pass through a scenario, with one fault.
class Trial {
public:
    explicit Trial(const FaultPlan& plan) : plan_{plan} {}

    bool struck() const { return plan_.refusals > 0; }

    /// Runs `step` under the fault. If it gives up, it must succeed without the fault.
    template <typename Step>
    void attempt(Step step) {
        if (!survives(step)) {
            step();
        }
    }

    template <typename Step>
    bool survives(Step step) {
        const std::size_t refusals = plan_.refusals;
        try {
            const Faults faults{plan_};
            step();
            return true;
        } catch (const std::bad_alloc&) {
        } catch (const std::system_error&) {
        }
        EXPECT_GT(plan_.refusals, refusals) << "an error came without a fault";
        return false;
    }

    /// Starts a watcher and lets the backend hear of it. A failure must be told, one way or the
    /// other, and starting again must work.
    template <typename W, typename Start>
    void start(Loop& loop, Probe<W>& probe, Start start) {
        if (!survives(start)) {
            EXPECT_FALSE(probe->active());
            loop.verify();
            start();
        }
        attempt([&] { loop.run_nowait(); });
        revive(probe, start);
    }

    template <typename W, typename Start>
    static void revive(Probe<W>& probe, Start start) {
        if (probe.failed()) {
            EXPECT_FALSE(probe->active());
            probe.seen = Events::none;
            start();
        }
    }

private:
    FaultPlan plan_;
};

template <typename W>
testing::AssertionResult gets(Loop& loop, Probe<W>& probe, Events events) {
    auto result = run_until(loop, [&] { return probe.seen != Events::none; });
    EXPECT_EQ(std::exchange(probe.seen, Events::none), events);
    return result;
}

/// Checks that I/O arrives, and that another thread can end the loop's sleep.
void expect_working(Loop& loop) {
    loop.verify();
    const Pipe pipe;
    Probe<Io> output{loop};
    output->start(pipe.writer.get(), Events::write);
    EXPECT_TRUE(gets(loop, output, Events::write));
    output->stop();

    Probe<Async> async{loop};
    async->start();
    const std::jthread sender{[&] {
        std::this_thread::sleep_for(300us);
        async->send();
    }};
    EXPECT_TRUE(gets(loop, async, Events::async));
}

class FaultSweep : public BackendTest {
protected:
    using Scenario = std::function<void(Trial&)>;

    /// Calls `try_plan` with a later fault each time, until that is past the scenario's end.
    static void for_each_plan(const std::function<bool(const FaultPlan&)>& try_plan) {
        int faults = 0;
        for (const Resource resource : {Resource::memory, Resource::kernel}) {
            for (const bool lasting : {false, true}) {
                for (FaultPlan plan{resource, 0, lasting}; !HasFailure(); ++plan.granted) {
                    SCOPED_TRACE(testing::Message{}
                                 << (resource == Resource::memory ? "allocation " : "system call ")
                                 << plan.granted << (lasting ? " and all later ones" : ""));
                    if (!try_plan(plan)) {
                        break;
                    }
                    ++faults;
                }
            }
        }
        EXPECT_GT(faults, 0);
        RecordProperty("faults", faults);
    }

    static void sweep(const Scenario& scenario) {
        const auto run = [&](const FaultPlan& plan) {
            Trial trial{plan};
            scenario(trial);
            return trial.struck();
        };
        // The first use loads plugins and fills the C library's caches, which all stay.
        run({.granted = SIZE_MAX});
        const Footprint before;
        for_each_plan([&](const FaultPlan& plan) {
            const std::ptrdiff_t live = live_allocations();
            const bool struck = run(plan);
            EXPECT_LE(live_allocations(), live);
            EXPECT_TRUE(before.unchanged());
            return struck;
        });
    }

    static void sweep_on_loop(const std::function<void(Trial&, Loop&)>& scenario,
                              const LoopOptions& options = {}) {
        sweep([&](Trial& trial) {
            std::optional<Loop> loop = open(options);
            scenario(trial, *loop);
            expect_working(*loop);
            EXPECT_FALSE(loop->run_nowait());
            EXPECT_TRUE(trial.survives([&] { loop.reset(); }));
        });
    }

    static void open_and_use(Trial& trial) {
        const Wishes wishes = GetParam().wishes();
        std::optional<Loop> loop;
        trial.attempt([&] { loop = open_loop(wishes); });
        expect_working(*loop);
    }
};

EVLOOM_BACKEND_SUITE(FaultTest, FaultSweep);

TEST_P(FaultTest, OpeningALoop) {
    sweep(open_and_use);
}

// Each trial has a process of its own, so that it lists the folder, and loads and probes the
// plugin.
TEST_P(FaultTest, OpeningTheFirstLoop) {
    const Pipe verdict;
    for_each_plan([&](const FaultPlan& plan) {
        EXPECT_TRUE(passes_in_child([&] {
            const Footprint before;
            Trial trial{plan};
            open_and_use(trial);
            EXPECT_TRUE(before.unchanged());
            put(verdict.writer, trial.struck() ? "struck" : "past the end");
        }));
        return drain(verdict.reader) == "struck";
    });
}

TEST_P(FaultTest, Io) {
    sweep_on_loop([](Trial& trial, Loop& loop) {
        const SocketPair pair;
        // A high number makes the tables grow, and a third watcher of one descriptor spills.
        const Descriptor high{fcntl(pair.near.get(), F_DUPFD_CLOEXEC, 100)};
        std::deque<Probe<Io>> probes;
        for (const int fd : {pair.near.get(), high.get(), high.get(), high.get()}) {
            Probe<Io>& probe = probes.emplace_back(loop);
            trial.start(loop, probe, [&] { probe->start(fd, Events::read); });
            for (Probe<Io>& other : probes) {
                Trial::revive(other, [&] { other->start(Events::read); });
            }
            loop.run_nowait();
        }
        put(pair.far);
        for (Probe<Io>& probe : probes) {
            EXPECT_TRUE(gets(loop, probe, Events::read));
        }
    });
}

TEST_P(FaultTest, TimersAndPeriodics) {
    sweep_on_loop([](Trial& trial, Loop& loop) {
        std::deque<Probe<Timer>> timers;
        for (int made = 0; made < 40; ++made) {
            Probe<Timer>& timer = timers.emplace_back(loop);
            trial.start(loop, timer, [&] { timer->start(made * 1min); });
        }
        for (Probe<Timer>& timer : timers) {
            trial.attempt([&] { timer->start(0s); });
        }
        Probe<Periodic> periodic{loop};
        trial.start(loop, periodic, [&] { periodic->start_every(200us); });
        EXPECT_TRUE(gets(loop, periodic, Events::periodic));
        for (Probe<Timer>& timer : timers) {
            EXPECT_TRUE(gets(loop, timer, Events::timer));
        }
    });
}

TEST_P(FaultTest, SignalAndAsync) {
    sweep_on_loop([](Trial& trial, Loop& loop) {
        Probe<Signal> signal{loop};
        Probe<Async> async{loop};
        trial.start(loop, signal, [&] { signal->start(SIGUSR1); });
        trial.start(loop, async, [&] { async->start(); });
        EXPECT_TRUE(trial.survives([&] { raise(SIGUSR1), async->send(), loop.run_nowait(); }));
        EXPECT_TRUE(gets(loop, signal, Events::signal));
        EXPECT_TRUE(gets(loop, async, Events::async));
    });
}

TEST_P(FaultTest, Child) {
    for (const bool pidfd : {true, false}) {
        const auto scenario = [](Trial& trial, Loop& loop) {
            const WaitingChild process;
            Probe<Child> child{loop};
            trial.start(loop, child, [&] { child->start(process.pid()); });
            process.end();
            EXPECT_TRUE(gets(loop, child, Events::child));
        };
        sweep_on_loop(scenario, {.facilities = {.pidfd = pidfd}});
    }
}

TEST_P(FaultTest, Stat) {
    const TempFolder folder;
    const std::string path = folder / "file";
    sweep_on_loop([&](Trial& trial, Loop& loop) {
        Probe<Stat> file{loop};
        trial.start(loop, file, [&] { file->start(path, 100ms); });
        folder.write("file", "");
        trial.attempt([&] { loop.run_nowait(); });
        EXPECT_TRUE(gets(loop, file, Events::stat));
        unlink(path.c_str());
    });
}

TEST_P(FaultTest, Phases) {
    sweep_on_loop([](Trial& trial, Loop& loop) {
        Probe<Idle> idle{loop};
        Probe<Prepare> prepare{loop};
        Probe<Check> check{loop};
        Probe<Fork> fork{loop};
        Probe<Cleanup> cleanup{loop};
        trial.start(loop, idle, [&] { idle->start(); });
        trial.start(loop, prepare, [&] { prepare->start(); });
        trial.start(loop, check, [&] { check->start(); });
        trial.start(loop, fork, [&] { fork->start(); });
        trial.start(loop, cleanup, [&] { cleanup->start(); });
        loop.notify_fork();
        EXPECT_TRUE(gets(loop, fork, Events::fork));
        EXPECT_TRUE(gets(loop, idle, Events::idle));
        EXPECT_TRUE(gets(loop, prepare, Events::prepare));
        EXPECT_TRUE(gets(loop, check, Events::check));
    });
}

TEST_P(FaultTest, EmbedAndPollableFd) {
    sweep_on_loop([](Trial& trial, Loop& loop) {
        Loop inner = open_loop({.backend = "epoll"});
        Probe<Embed> embed{loop};
        trial.start(loop, embed, [&] { embed->start(inner); });
        inner.run_nowait();
        Probe<Timer> timer{inner};
        timer->start(0s);
        while (timer->active() && gets(loop, embed, Events::embed)) {
            embed->sweep();
        }
        EXPECT_EQ(timer.seen, Events::timer);
    });
}

TEST_P(FaultTest, PostAndOffload) {
    sweep_on_loop([](Trial& trial, Loop& loop) {
        Poster poster;
        trial.attempt([&] { poster = Poster{loop}; });
        int calls = 0;
        for (int number = 0; number < 5; ++number) {
            trial.attempt([&] { poster.post([&calls, boxed = poster] { ++calls; }); });
        }
        // Nothing finishes before both are queued, so the second asks for a thread of its own.
        std::atomic<bool> go = false;
        Offload jobs[2];
        for (Offload& job : jobs) {
            trial.attempt([&] { job = {loop, [&] { go.wait(false); }, [&](auto) { ++calls; }}; });
        }
        go = true;
        go.notify_all();
        EXPECT_TRUE(trial.survives([&] { loop.run(); }));
        EXPECT_EQ(calls, 7);
    });
}

TEST_P(FaultTest, SwitchingKeepsEveryWatcher) {
    sweep_on_loop([](Trial& trial, Loop& loop) {
        const SocketPair pair;
        const Descriptor high{fcntl(pair.near.get(), F_DUPFD_CLOEXEC, 100)};
        Probe<Io> input{loop};
        input->start(high.get(), Events::read);
        if (has(loop.capabilities(), Capabilities::embeddable)) {
            loop.pollable_fd();
        }
        loop.run_nowait();
        const Wishes wishes = GetParam().wishes();
        const bool switched = trial.survives([&] { switch_backend(loop, wishes); });
        EXPECT_EQ(loop.counters().rebuilds, switched ? 1U : 0U);
        EXPECT_TRUE(trial.survives([&] { loop.run_nowait(); }));
        put(pair.far);
        EXPECT_TRUE(gets(loop, input, Events::read));
    });
}

TEST_P(FaultTest, RebuildingAfterAFork) {
    sweep_on_loop([](Trial& trial, Loop& loop) {
        const WaitingChild process;
        const SocketPair pair;
        Probe<Io> input{loop};
        Probe<Child> child{loop};
        Probe<Periodic> periodic{loop};
        const auto start_input = [&] { input->start(pair.near.get(), Events::read); };
        const auto start_child = [&] { child->start(process.pid()); };
        start_input();
        start_child();
        periodic->start_every(1h);
        loop.run_nowait();
        loop.notify_fork();
        trial.attempt([&] { loop.run_nowait(); });
        Trial::revive(input, start_input);
        Trial::revive(child, start_child);
        process.end();
        EXPECT_TRUE(gets(loop, child, Events::child));
        put(pair.far);
        EXPECT_TRUE(gets(loop, input, Events::read));
    });
}

// The kernel's own refusal, which also reaches the calls that the C library makes by itself.
TEST_P(FaultTest, RunningOutOfDescriptorsAtEachNumber) {
    const TempFolder folder;
    const WaitingChild process;
    const auto use_all = [&] {
        Loop loop = open();
        Loop inner = open_loop({.backend = "epoll"});
        Probe<Embed> embed{loop};
        Probe<Child> child{loop};
        Probe<Periodic> periodic{loop};
        Probe<Stat> file{loop};
        embed->start(inner);
        child->start(process.pid());
        periodic->start_every(1h);
        file->start(folder.path());
        switch_backend(loop, GetParam().wishes());
        loop.run_nowait();
    };
    const Footprint before;
    rlimit original{};
    getrlimit(RLIMIT_NOFILE, &original);
    // A sanitizer needs descriptors to check the type of an object that it has not met yet.
    use_all();
    {
        FaultPlan plan{.resource = Resource::kernel, .lasting = true};
        const Faults faults{plan};
        EXPECT_THROW(use_all(), std::system_error);
    }
    int refusals = 0;
    for (rlimit limit{3, original.rlim_max};; ++limit.rlim_cur, ++refusals) {
        ASSERT_LT(limit.rlim_cur, 100U);
        std::error_code code;
        setrlimit(RLIMIT_NOFILE, &limit);
        try {
            use_all();
        } catch (const std::system_error& error) {
            setrlimit(RLIMIT_NOFILE, &original);
            code = error.code();
        }
        setrlimit(RLIMIT_NOFILE, &original);
        EXPECT_TRUE(before.unchanged());
        if (!code) {
            break;
        }
        EXPECT_EQ(code, std::errc::too_many_files_open) << "with a limit of " << limit.rlim_cur;
    }
    EXPECT_GT(refusals, 5);
}

} // namespace
} // namespace evloom::test
