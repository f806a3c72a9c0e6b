// Events from signals, children, files, threads, forks and other loops.

#include "tests/support/backends.hpp"
#include "tests/support/checked.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/fake_clock.hpp"
#include "tests/support/forked_child.hpp"
#include "tests/support/process.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/evloom.hpp>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <thread>

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

class WithFacilities : public BackendTest {
protected:
    /// Tries a promise with a Linux facility, and then with the portable way that replaces it.
    static void with_and_without(bool Facilities::*facility,
                                 const std::function<void(Loop&)>& promise) {
        for (const bool enabled : {true, false}) {
            SCOPED_TRACE(enabled ? "with the facility" : "without the facility");
            LoopOptions options;
            options.facilities.*facility = enabled;
            Loop loop = open(options);
            promise(loop);
            loop.verify();
        }
    }
};

EVLOOM_BACKEND_SUITE(SignalTest, WithFacilities);

TEST_P(SignalTest, ReachesEachOfItsWatchersFromTheLoop) {
    with_and_without(&Facilities::eventfd, [](Loop& loop) {
        Recorded<Signal> first{loop};
        Recorded<Signal> second{loop};
        Recorded<Signal> other{loop};
        first->start(SIGUSR1);
        second->start(SIGUSR1);
        other->start(SIGUSR2);
        EXPECT_EQ(other->number(), SIGUSR2);
        for (int round = 0; round < 2; ++round) {
            raise(SIGUSR1);
            raise(SIGUSR1);
            EXPECT_FALSE(first.called());
            EXPECT_EQ(next_calls(loop, first), Calls{Events::signal});
            EXPECT_EQ(second.take(), Calls{Events::signal});
        }
        EXPECT_TRUE(sleeps(loop));
        EXPECT_FALSE(other.called());
    });
}

TEST_P(SignalTest, ReachesTwoLoops) {
    Loop first_loop = open();
    Loop second_loop = open();
    Recorded<Signal> first{first_loop};
    Recorded<Signal> second{second_loop};
    first->start(SIGUSR1);
    second->start(SIGUSR1);
    raise(SIGUSR1);
    EXPECT_EQ(next_calls(first_loop, first), Calls{Events::signal});
    EXPECT_EQ(next_calls(second_loop, second), Calls{Events::signal});
}

TEST_P(SignalTest, ThatCannotBeCaughtIsRefused) {
    Loop loop = open();
    Recorded<Signal> signal{loop};
    for (const int number : {-1, 0, SIGKILL, SIGSTOP, 100'000}) {
        EXPECT_THROW(signal->start(number), std::system_error) << number;
    }
    EXPECT_FALSE(loop.run());
}

EVLOOM_BACKEND_SUITE(AsyncTest, WithFacilities);

TEST_P(AsyncTest, SendsAreMergedAndReachOnlyTheirWatcher) {
    with_and_without(&Facilities::eventfd, [](Loop& loop) {
        Recorded<Async> sent{loop};
        Recorded<Async> other{loop};
        other->start();
        sent->start();
        for (int i = 0; i < 100'000; ++i) {
            sent->send();
        }
        EXPECT_TRUE(sent->sent());
        EXPECT_EQ(next_calls(loop, sent), Calls{Events::async});
        EXPECT_FALSE(sent->sent());
        EXPECT_TRUE(sleeps(loop));
        EXPECT_FALSE(sent.called() || other.called());
    });
}

TEST_P(AsyncTest, ASendToAStoppedWatcherReachesNobody) {
    Loop loop = open();
    Recorded<Async> stopped{loop};
    Recorded<Async> successor{loop};
    stopped->start();
    stopped->send();
    stopped->stop();
    successor->start();
    stopped->send();
    loop.run_nowait();
    stopped->start();
    loop.run_nowait();
    EXPECT_FALSE(stopped.called() || successor.called());
}

TEST_P(AsyncTest, WakesTheLoopFromAnotherThread) {
    with_and_without(&Facilities::eventfd, [](Loop& loop) {
        Recorded<Async> async{loop};
        async->start();
        for (int round = 0; round < 20; ++round) {
            std::thread sender{[&] { async->send(); }};
            EXPECT_EQ(next_calls(loop, async), Calls{Events::async});
            sender.join();
        }
    });
}

EVLOOM_BACKEND_SUITE(ChildTest, WithFacilities);

TEST_P(ChildTest, ReportsAnExitAndReapsTheChild) {
    with_and_without(&Facilities::pidfd, [](Loop& loop) {
        Process process{[] { return std::getchar() == EOF ? 7 : 0; }, 60s};
        Recorded<Child> child{loop};
        child->start(process.pid());
        EXPECT_TRUE(sleeps(loop));
        process.input().reset();
        EXPECT_EQ(next_calls(loop, child), Calls{Events::child});
        EXPECT_EQ(child->pid(), process.pid());
        EXPECT_EQ(child->status(), W_EXITCODE(7, 0));
        EXPECT_FALSE(child->active());
        EXPECT_THROW(child->start(process.pid()), std::system_error);
    });
}

TEST_P(ChildTest, ReportsAChildThatHadEndedBeforeToEachWatcher) {
    with_and_without(&Facilities::pidfd, [](Loop& loop) {
        const Process process{pause, 60s};
        process.signal(SIGKILL);
        siginfo_t info{};
        checked(waitid(P_PID, process.pid(), &info, WEXITED | WNOWAIT), "waitid");
        Recorded<Child> first{loop};
        Recorded<Child> second{loop};
        first->start(process.pid());
        second->start(process.pid());
        for (Recorded<Child>* child : {&first, &second}) {
            EXPECT_EQ(next_calls(loop, *child), Calls{Events::child});
            EXPECT_EQ((*child)->status(), W_EXITCODE(0, SIGKILL));
        }
    });
}

TEST_P(ChildTest, ReportsStopsAndContinuesOnRequest) {
    with_and_without(&Facilities::pidfd, [](Loop& loop) {
        const Process process{pause, 60s};
        Recorded<Child> tracer{loop};
        Recorded<Child> plain{loop};
        tracer->start(process.pid(), Child::Report::all_changes);
        plain->start(process.pid());
        const auto status_after = [&](int signal_number) {
            process.signal(signal_number);
            EXPECT_EQ(next_calls(loop, tracer), Calls{Events::child});
            return tracer->status();
        };
        EXPECT_TRUE(WIFSTOPPED(status_after(SIGSTOP)));
        EXPECT_TRUE(WIFCONTINUED(status_after(SIGCONT)));
        EXPECT_FALSE(plain.called());
        EXPECT_EQ(status_after(SIGKILL), W_EXITCODE(0, SIGKILL));
        EXPECT_EQ(next_calls(loop, plain), Calls{Events::child});
        EXPECT_FALSE(loop.run());
    });
}

TEST_P(ChildTest, AnyReportsEachOfSeveralThatEndTogether) {
    Loop loop = open();
    std::map<pid_t, int> codes;
    Child child{loop, [&] { codes[child.pid()] = WEXITSTATUS(child.status()); }};
    const Process a{[] { return 1; }, 60s};
    const Process b{[] { return 2; }, 60s};
    EXPECT_THROW(child.start(0), std::invalid_argument);
    child.start_any();
    const Process c{[] { return 3; }, 60s};
    EXPECT_TRUE(run_until(loop, [&] { return codes.size() == 3; }));
    EXPECT_EQ(codes, (std::map<pid_t, int>{{a.pid(), 1}, {b.pid(), 2}, {c.pid(), 3}}));
    EXPECT_TRUE(child.active());
}

TEST_P(ChildTest, AnyAlsoReportsOneThatHasAWatcherOfItsOwn) {
    with_and_without(&Facilities::pidfd, [](Loop& loop) {
        const Process watched{pause, 60s};
        const Process other{pause, 60s};
        std::vector<pid_t> seen;
        Child any{loop, [&] { seen.push_back(any.pid()); }};
        Recorded<Child> own{loop};
        any.start_any();
        own->start(watched.pid());
        loop.run_nowait();
        for (const Process* process : {&watched, &other}) {
            process->signal(SIGKILL);
            siginfo_t info{};
            checked(waitid(P_PID, process->pid(), &info, WEXITED | WNOWAIT), "waitid");
        }
        EXPECT_EQ(next_calls(loop, own), Calls{Events::child});
        EXPECT_TRUE(run_until(loop, [&] { return seen.size() == 2; }));
        EXPECT_TRUE(std::ranges::is_permutation(seen, std::array{watched.pid(), other.pid()}));
    });
}

TEST_P(ChildTest, GetsAnErrorIfSomethingElseReapsIt) {
    with_and_without(&Facilities::pidfd, [](Loop& loop) {
        Process process{pause, 60s};
        Recorded<Child> child{loop};
        child->start(process.pid());
        process.signal(SIGKILL);
        process.wait();
        const Calls calls = next_calls(loop, child);
        ASSERT_EQ(calls.size(), 1U);
        EXPECT_TRUE(has(calls[0], Events::error));
        EXPECT_EQ(child->error(), std::errc::no_child_process);
        EXPECT_FALSE(child->active());
    });
}

TEST_P(ChildTest, RefusesAProcessThatIsNoChild) {
    with_and_without(&Facilities::pidfd, [](Loop& loop) {
        Recorded<Child> child{loop};
        EXPECT_THROW(child->start(getpid()), std::system_error);
        EXPECT_THROW(child->start(-1), std::invalid_argument);
        EXPECT_FALSE(loop.run());
    });
}

class Files : public BackendTest {
protected:
    /// Applies each change in turn, and expects one report of it by the next poll.
    static void expect_reports(const std::string& path,
                               const std::function<void(const TempFolder&)>& prepare,
                               const std::vector<std::function<void(const TempFolder&)>>& changes) {
        for (const bool inotify : {true, false}) {
            FakeClock clock;
            Loop loop = open({.clock = &clock, .facilities = {.inotify = inotify}});
            const TempFolder folder;
            Recorded<Stat> stat{loop};
            prepare(folder);
            stat->start(folder / path, 1s);
            for (const auto& change : changes) {
                change(folder);
                for (int poll = 0; poll < 3; ++poll) {
                    clock.advance(1s);
                    loop.run_nowait();
                    EXPECT_EQ(stat.take(), poll == 0 ? Calls{Events::stat} : Calls{})
                        << "change " << &change - changes.data() << ", inotify " << inotify;
                }
                EXPECT_EQ(stat->exists(), access((folder / path).c_str(), F_OK) == 0);
            }
        }
    }

    static void write_file(const TempFolder& folder) { folder.write("in/file", "same"); }

    static void move(const TempFolder& folder, const char* from, const char* to) {
        checked(std::rename((folder / from).c_str(), (folder / to).c_str()), "rename");
    }

    static void set_time(const TempFolder& folder, const char* name, long nanoseconds) {
        const std::array<timespec, 2> times{{{1000, nanoseconds}, {1000, nanoseconds}}};
        checked(utimensat(AT_FDCWD, (folder / name).c_str(), times.data(), 0), "utimensat");
    }
};

EVLOOM_BACKEND_SUITE(StatTest, Files);

TEST_P(StatTest, ReportsAFileThatAppearsChangesAndVanishes) {
    expect_reports("in/file", [](const TempFolder&) {},
                   {write_file, [](const TempFolder& f) { f.write("in/file", "longer"); },
                    [](const TempFolder& f) { chmod((f / "in/file").c_str(), 0700); },
                    [](const TempFolder& f) { move(f, "in", "away"); }, write_file,
                    [](const TempFolder& f) { unlink((f / "in/file").c_str()); }});
}

TEST_P(StatTest, ReportsAReplacementOfTheSameSizeAndTime) {
    const auto replace = [](const TempFolder& folder) {
        folder.write("new", "same");
        set_time(folder, "new", 0);
        move(folder, "new", "file");
    };
    expect_reports("file", replace, {replace, replace});
}

TEST_P(StatTest, ReportsASwapOfALinkAboveTheFile) {
    const auto point_at = [](const char* target) {
        return [target](const TempFolder& folder) {
            folder.write(std::string{target} + "/file", "same");
            checked(symlink(target, (folder / "next").c_str()), "symlink");
            move(folder, "next", "current");
        };
    };
    expect_reports("current/file", point_at("v1"),
                   {point_at("v2"), [](const TempFolder& f) { f.write("v2/file", "edited"); }});
}

TEST_P(StatTest, ReportsEditsThatAreOneNanosecondApart) {
    expect_reports("in/file", write_file,
                   {[](const TempFolder& f) { set_time(f, "in/file", 1); },
                    [](const TempFolder& f) { set_time(f, "in/file", 2); }});
}

TEST_P(StatTest, KeepsBothAttributesAndIgnoresReadsAndRefreshedChanges) {
    FakeClock clock;
    Loop loop = open({.clock = &clock});
    const TempFolder folder;
    Recorded<Stat> stat{loop};
    const auto poll = [&] {
        clock.advance(5s);
        loop.run_nowait();
        return stat.take();
    };
    stat->start(folder.write("file", "1"));
    EXPECT_EQ(drain(Descriptor{::open(stat->path().c_str(), O_RDONLY)}), "1");
    EXPECT_EQ(poll(), Calls{});
    folder.write("file", "22");
    stat->refresh();
    EXPECT_EQ(poll(), Calls{});
    folder.write("file", "333");
    EXPECT_EQ(poll(), Calls{Events::stat});
    EXPECT_EQ(stat->previous().st_size, 2);
    EXPECT_EQ(stat->current().st_size, 3);
}

TEST_P(StatTest, PollsEveryFiveSecondsByDefaultAndAtMostTenTimesASecond) {
    FakeClock clock;
    Loop loop = open({.clock = &clock, .facilities = {.inotify = false}});
    for (const auto& [asked, used] : {std::pair{0ms, 5000ms}, {1ms, 100ms}, {700ms, 700ms}}) {
        const TempFolder folder;
        Recorded<Stat> stat{loop};
        stat->start(folder / "file", asked);
        folder.write("file", "");
        for (const Duration step : {used - 1ns, 1ns}) {
            EXPECT_FALSE(stat.called());
            clock.advance(step);
            loop.run_nowait();
        }
        EXPECT_TRUE(stat.called());
    }
}

#ifdef __linux__
TEST_P(StatTest, InotifyBringsReportsForwardAlsoAfterASiblingStops) {
    Loop loop = open();
    const TempFolder folder;
    Recorded<Stat> stat{loop};
    Recorded<Stat> sibling{loop};
    stat->start(folder / "file", 1h);
    sibling->start(folder / "file", 1h);
    folder.write("file", "");
    EXPECT_EQ(next_calls(loop, stat), Calls{Events::stat});
    sibling->stop();
    folder.write("file", "edited");
    EXPECT_EQ(next_calls(loop, stat), Calls{Events::stat});
    folder.write("new", "replaced");
    move(folder, "new", "file");
    EXPECT_EQ(next_calls(loop, stat), Calls{Events::stat});
    folder.write("file", "edited after that");
    EXPECT_EQ(next_calls(loop, stat), Calls{Events::stat});
}
#endif

TEST_P(StatTest, ResolvesARelativePathAtOnceAndRefusesABadOne) {
    const TempFolder folder;
    EXPECT_TRUE(passes_in_child([&] {
        Loop loop = open();
        Recorded<Stat> stat{loop};
        EXPECT_THROW(stat->start(""), std::invalid_argument);
        EXPECT_THROW(stat->start(std::string{"a\0b", 3}), std::invalid_argument);
        checked(chdir(folder.path().c_str()), "chdir");
        stat->start("file");
        EXPECT_EQ(stat->path(), folder / "file");
    }));
}

EVLOOM_BACKEND_SUITE(ForkTest, BackendTest);

TEST_P(ForkTest, RunsOnceInTheChildAndNeverInTheParent) {
    Loop loop = open();
    const Pipe pipe;
    Recorded<Fork> fork{loop};
    Recorded<Io> io{loop};
    fork->start();
    io->start(pipe.reader.get(), Events::read);
    loop.run_nowait();
    EXPECT_TRUE(passes_in_child([&] {
        put(pipe.writer);
        EXPECT_EQ(next_calls(loop, io), Calls{Events::read});
        io->stop();
        EXPECT_TRUE(sleeps(loop));
        EXPECT_EQ(fork.take(), Calls{Events::fork});
    }));
    EXPECT_EQ(next_calls(loop, io), Calls{Events::read});
    EXPECT_FALSE(fork.called());
}

EVLOOM_BACKEND_SUITE(EmbedTest, BackendTest);

TEST_P(EmbedTest, ServesTheInnerLoopOrIsRefused) {
    Loop outer = open();
    Loop inner = open();
    Embed embed{outer};
    EXPECT_THROW(embed.start(outer), std::system_error);
    if (!has(inner.capabilities(), Capabilities::embeddable)) {
        EXPECT_THROW(embed.start(inner), std::system_error);
        inner = open_loop({.backend = "auto", .required = Capabilities::embeddable});
    }
    embed.start(inner);
    const Pipe pipe;
    Recorded<Io> io{inner};
    Recorded<Timer> timer{inner};
    io->start(pipe.reader.get(), Events::read);
    timer->start(2ms);
    EXPECT_EQ(next_calls(outer, timer), Calls{Events::timer});
    EXPECT_TRUE(sleeps(outer));
    put(pipe.writer);
    EXPECT_EQ(next_calls(outer, io), Calls{Events::read});
    inner = open();
    EXPECT_FALSE(embed.active());
}

} // namespace
} // namespace evloom::test
