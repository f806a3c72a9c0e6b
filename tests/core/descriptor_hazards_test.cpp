// Descriptors that are closed, reused, scarce or plentiful, the loop's own among them.

#include "tests/support/backends.hpp"
#include "tests/support/checked.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/failing_memory.hpp"
#include "tests/support/forked_child.hpp"
#include "tests/support/loopback.hpp"
#include "tests/support/process.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/evloom.hpp>

#include <algorithm>
#include <climits>
#include <csignal>
#include <deque>

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

constexpr Events read_error = Events::read | Events::error;

Fd duplicate(const Fd& fd, int lowest = 0) {
    return Fd{checked(fcntl(fd.get(), F_DUPFD_CLOEXEC, lowest), "fcntl")};
}

/// Closes the file behind `number`, and puts the other one there.
void reuse(const Fd& number, const Fd& file) {
    checked(dup2(file.get(), number.get()), "dup2");
}

std::vector<int> opened_since(const std::vector<int>& before) {
    std::vector<int> opened = open_descriptors();
    std::erase_if(opened, [&](int fd) { return std::ranges::binary_search(before, fd); });
    return opened;
}

bool set_descriptor_limit(rlim_t count) {
    rlimit limit{};
    checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    limit.rlim_cur = count;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

EVLOOM_BACKEND_SUITE(ClosedFdTest, BackendTest);

TEST_P(ClosedFdTest, GivesOneErrorAndHarmsNoOtherWatcher) {
    Loop loop = open();
    for (const Events events : {Events::read, Events::write}) {
        const SocketPair sockets;
        Fd doomed = duplicate(sockets.near, 100);
        Recorded<Io> first{loop};
        Recorded<Io> second{loop};
        Recorded<Io> healthy{loop};
        first->start(doomed.get(), events);
        healthy->start(sockets.near.get(), Events::read);
        second->start(doomed.get(), events);
        doomed.reset();
        EXPECT_TRUE(sleeps(loop));
        for (Recorded<Io>* broken : {&first, &second}) {
            EXPECT_EQ(broken->take(), Calls{events | Events::error});
            EXPECT_EQ((*broken)->error(), std::errc::bad_file_descriptor);
            EXPECT_FALSE((*broken)->active());
        }
        put(sockets.far);
        EXPECT_EQ(next_calls(loop, healthy), Calls{Events::read});
        loop.verify();
    }
}

TEST_P(ClosedFdTest, ANumberThatNoFileCanHaveGivesAnErrorCheaply) {
    FailingMemory memory;
    Loop loop = open({.memory = &memory});
    memory.fail_after(100);
    for (const int number : {-1, INT_MIN, 50'000'000, INT_MAX}) {
        Recorded<Io> io{loop};
        io->start(number, Events::read);
        ASSERT_LT(memory.bytes_in_use(), 10'000'000U);
        EXPECT_FALSE(loop.run());
        EXPECT_EQ(io.take(), Calls{read_error}) << number;
        EXPECT_EQ(io->error(), std::errc::bad_file_descriptor);
    }
}

// Not every kernel interface tells of this close, so the error may be missing.
TEST_P(ClosedFdTest, ClosingWhileWatchedCausesNoSpinAndNoFalseEvent) {
    Loop loop = open();
    SocketPair sockets;
    Recorded<Io> io{loop};
    io->start(sockets.near.get(), Events::read);
    loop.run_nowait();
    sockets.near.reset();
    EXPECT_TRUE(sleeps(loop));
    EXPECT_EQ(io.take(), io->active() ? Calls{} : Calls{read_error});
}

TEST_P(ClosedFdTest, ClosingWhileWatchedAndKeptReadyByADupEndsInAnError) {
    Loop loop = open();
    const SocketPair sockets;
    Fd watched = duplicate(sockets.near, 100);
    Recorded<Io> io{loop};
    io->start(watched.get(), Events::read);
    loop.run_nowait();
    watched.reset();
    put(sockets.far);
    ASSERT_TRUE(run_until(loop, [&] { return !io->active() || loop.iteration() > 600; }));
    const Calls calls = io.take();
    ASSERT_FALSE(calls.empty());
    EXPECT_EQ(calls.back(), read_error);
    EXPECT_TRUE(sleeps(loop));
}

TEST_P(ClosedFdTest, AStoppedOneThatADupKeepsReadyCausesNoSpin) {
    Loop loop = open();
    const SocketPair sockets;
    Fd watched = duplicate(sockets.near, 100);
    Recorded<Io> io{loop};
    io->start(watched.get(), Events::read);
    loop.run_nowait();
    io->stop();
    watched.reset();
    put(sockets.far);
    EXPECT_TRUE(sleeps(loop));
    EXPECT_FALSE(io.called());
}

TEST_P(ClosedFdTest, AStoppedOneThatAChildKeepsReadyCausesNoSpin) {
    Loop loop = open();
    SocketPair sockets;
    Recorded<Io> io{loop};
    io->start(sockets.near.get(), Events::read);
    loop.run_nowait();
    const Process holder{pause, 60s};
    io->stop();
    sockets.near.reset();
    put(sockets.far);
    EXPECT_TRUE(sleeps(loop));
    EXPECT_FALSE(io.called());
}

TEST_P(ClosedFdTest, AfterStopAndCloseThePeerSeesTheEndAtOnce) {
    Loop loop = open();
    SocketPair sockets;
    Recorded<Io> io{loop};
    io->start(sockets.near.get(), Events::read);
    loop.run_nowait();
    io->stop();
    sockets.near.reset();
    char byte = 0;
    EXPECT_EQ(read(sockets.far.get(), &byte, 1), 0);
}

TEST_P(ClosedFdTest, AfterStopAndCloseThePortCanBeBoundAtOnce) {
    Loop loop = open();
    Fd listener = listen_on_loopback();
    const std::uint16_t port = port_of(listener);
    Recorded<Io> io{loop};
    io->start(listener.get(), Events::read);
    loop.run_nowait();
    io->stop();
    listener.reset();
    EXPECT_NO_THROW(listen_on_loopback(port));
}

EVLOOM_BACKEND_SUITE(ReusedFdTest, BackendTest);

/// Watches a socket, puts a quiet one on its number, and expects to hear of the new one only.
void expect_only_the_new_file(Loop& loop, Events events, int iterations, bool stop, bool keep_old) {
    SCOPED_TRACE(testing::Message{} << "events " << testing::PrintToString(events) << ", "
                                    << iterations << " iterations, stop " << stop << ", dup "
                                    << keep_old);
    const SocketPair old_pair;
    const SocketPair new_pair;
    const Fd keeper = keep_old ? duplicate(old_pair.near) : Fd{};
    Recorded<Io> io{loop};
    put(old_pair.far);
    io->start(old_pair.near.get(), events);
    for (int i = 0; i < iterations; ++i) {
        loop.run_nowait();
    }
    io.take();
    if (stop) {
        io->stop();
    }
    fill(new_pair.near);
    reuse(old_pair.near, new_pair.near);
    io->start(old_pair.near.get(), events);
    EXPECT_TRUE(sleeps(loop));
    EXPECT_FALSE(io.called());
    put(new_pair.far);
    drain(new_pair.far);
    EXPECT_EQ(next_calls(loop, io), Calls{events});
    loop.verify();
}

TEST_P(ReusedFdTest, OnlyTheNewFileIsReported) {
    for (const Events events : {Events::read, Events::write}) {
        for (const int iterations : {1, 2}) {
            for (const bool stop : {true, false}) {
                for (const bool keep_old : {false, true}) {
                    Loop loop = open();
                    expect_only_the_new_file(loop, events, iterations, stop, keep_old);
                }
            }
        }
    }
}

TEST_P(ReusedFdTest, AnEventAlreadyCollectedForTheOldFileIsDropped) {
    Loop loop = open();
    const SocketPair old_pair;
    const SocketPair new_pair;
    Recorded<Io> io{loop};
    Check swapper{loop, [&] {
                      EXPECT_TRUE(io->pending());
                      reuse(old_pair.near, new_pair.near);
                      io->start(old_pair.near.get(), Events::read);
                      swapper.stop();
                  }};
    put(old_pair.far);
    io->start(old_pair.near.get(), Events::read);
    swapper.start();
    EXPECT_TRUE(sleeps(loop));
    EXPECT_FALSE(io.called());
}

TEST_P(ReusedFdTest, ANumberMayChangeBetweenAFileAndASocket) {
    Loop loop = open();
    const SocketPair sockets;
    const Fd file{checked(::open("/dev/null", O_RDONLY), "open")};
    const Fd number = duplicate(file);
    Recorded<Io> io{loop};
    for (const Fd* next : {&file, &sockets.near, &file, &sockets.near}) {
        io->stop();
        reuse(number, *next);
        io->start(number.get(), Events::read);
        loop.run_nowait();
        loop.run_nowait();
        EXPECT_EQ(io.take().size(), next == &file ? 2U : 0U);
    }
}

EVLOOM_BACKEND_SUITE(ManyFdsTest, BackendTest);

TEST_P(ManyFdsTest, ThousandsReadyAtOnceAreAllServedInEachIteration) {
    constexpr int count = 5000;
    if (!set_descriptor_limit(count + 1000)) {
        GTEST_SKIP() << "the hard limit on descriptors is too low";
    }
    Loop loop = open();
    const SocketPair sockets;
    std::vector<Fd> copies;
    std::deque<Recorded<Io>> watchers;
    for (int i = 0; i < count; ++i) {
        copies.push_back(duplicate(sockets.near));
        watchers.emplace_back(loop)->start(copies.back().get(), Events::read);
    }
    loop.run_nowait();
    put(sockets.far);
    for (int round = 0; round < 3; ++round) {
        loop.run_once();
        const auto served = [](Recorded<Io>& io) { return io.take() == Calls{Events::read}; };
        EXPECT_EQ(std::ranges::count_if(watchers, served), count);
    }
    drain(sockets.near);
    EXPECT_TRUE(sleeps(loop));
    loop.verify();
}

TEST_P(ManyFdsTest, NumbersBeyondTheSizeOfAnFdSetWork) {
    if (!set_descriptor_limit(4096)) {
        GTEST_SKIP() << "the hard limit on descriptors is too low";
    }
    Loop loop = open();
    for (const int number : {1023, 1024, 4095}) {
        const SocketPair sockets;
        const Fd high = duplicate(sockets.near, number);
        Recorded<Io> io{loop};
        io->start(high.get(), Events::read);
        loop.run_nowait();
        EXPECT_FALSE(io.called());
        put(sockets.far);
        EXPECT_EQ(next_calls(loop, io), Calls{Events::read});
    }
}

/// Watchers that make a loop open every descriptor that it can have.
struct Facilitated {
    explicit Facilitated(Loop& loop) : async{loop}, signal{loop}, stat{loop}, periodic{loop} {}

    void start(const TempFolder& folder) {
        async->start();
        signal->start(SIGUSR1);
        stat->start(folder / "file", 100ms);
        periodic->start_every(24h);
    }

    void expect_to_work(Loop& loop, const TempFolder& folder) {
        async->send();
        EXPECT_EQ(next_calls(loop, async), Calls{Events::async});
        raise(SIGUSR1);
        EXPECT_EQ(next_calls(loop, signal), Calls{Events::signal});
        checked(mkdir((folder / "file").c_str(), 0700), "mkdir");
        EXPECT_EQ(next_calls(loop, stat), Calls{Events::stat});
        EXPECT_TRUE(sleeps(loop));
        loop.verify();
    }

    Recorded<Async> async;
    Recorded<Signal> signal;
    Recorded<Stat> stat;
    Recorded<Periodic> periodic;
};

class OwnFds : public BackendTest {
protected:
    /// Closes all that the loop opened, as a daemon does, and perhaps opens sockets in their place.
    static void expect_to_survive_a_daemon(bool fork_first, bool reuse_numbers) {
        const TempFolder folder;
        const SocketPair sockets;
        const SocketPair intruder;
        const std::vector<int> before = open_descriptors();
        auto loop = std::make_unique<Loop>(open());
        Facilitated watchers{*loop};
        Recorded<Io> io{*loop};
        watchers.start(folder);
        io->start(sockets.near.get(), Events::read);
        loop->run_nowait();

        const auto daemon = [&] {
            std::vector<Fd> reused;
            for (const int fd : opened_since(before)) {
                if (reuse_numbers) {
                    reuse(reused.emplace_back(fd), intruder.near);
                } else {
                    close(fd);
                }
            }
            put(intruder.far, "not for the loop");
            put(sockets.far);
            EXPECT_EQ(next_calls(*loop, io), Calls{Events::read});
            drain(sockets.near);
            watchers.expect_to_work(*loop, folder);
            loop.reset();
            EXPECT_EQ(drain(intruder.near), "not for the loop");
            EXPECT_EQ(drain(intruder.far), "") << "the loop wrote to a stranger's file";
            EXPECT_EQ(opened_since(before).size(), reused.size());
        };
        if (fork_first) {
            EXPECT_TRUE(passes_in_child(daemon));
        } else {
            daemon();
        }
    }
};

EVLOOM_BACKEND_SUITE(OwnFdsTest, OwnFds);

TEST_P(OwnFdsTest, StayAboveTheStandardStreamsAndCloseOnExec) {
    const TempFolder folder;
    const Process sleeper{pause, 60s};
    const std::vector<Fd> saved = [] {
        std::vector<Fd> copies;
        for (const int stream : {0, 1, 2}) {
            copies.emplace_back(fcntl(stream, F_DUPFD_CLOEXEC, 3));
        }
        return copies;
    }();
    for (const bool portable : {false, true}) {
        for (const int stream : {0, 1, 2}) {
            close(stream);
        }
        const std::vector<int> before = open_descriptors();
        std::vector<int> misplaced;
        {
            Loop loop = open({.facilities = {.eventfd = !portable, .pidfd = !portable}});
            Facilitated watchers{loop};
            Recorded<Child> child{loop};
            watchers.start(folder);
            child->start(sleeper.pid());
            if (has(loop.capabilities(), Capabilities::embeddable)) {
                loop.pollable_fd();
            }
            loop.notify_fork();
            loop.run_nowait();
            misplaced = opened_since(before);
            std::erase_if(misplaced,
                          [](int fd) { return fd > 2 && fcntl(fd, F_GETFD) == FD_CLOEXEC; });
        }
        const std::vector<int> leaked = opened_since(before);
        for (const int stream : {0, 1, 2}) {
            dup2(saved[stream].get(), stream);
        }
        EXPECT_EQ(misplaced, std::vector<int>{});
        EXPECT_EQ(leaked, std::vector<int>{});
    }
}

TEST_P(OwnFdsTest, AreRebuiltWhenADaemonClosesThem) {
    expect_to_survive_a_daemon(false, false);
}

TEST_P(OwnFdsTest, AreRebuiltWhenADaemonReusesTheirNumbers) {
    expect_to_survive_a_daemon(false, true);
}

TEST_P(OwnFdsTest, AreRebuiltWhenAForkedDaemonClosesThem) {
    expect_to_survive_a_daemon(true, false);
}

TEST_P(OwnFdsTest, AreRebuiltWhenAForkedDaemonReusesTheirNumbers) {
    expect_to_survive_a_daemon(true, true);
}

EVLOOM_BACKEND_SUITE(ShortageTest, BackendTest);

/// Takes all but `spare` of the descriptors that the process may open.
std::vector<Fd> hoard_descriptors(std::size_t spare) {
    set_descriptor_limit(64);
    std::vector<Fd> hoard;
    for (int fd = 0; (fd = ::open("/dev/null", O_RDONLY)) >= 0;) {
        hoard.emplace_back(fd);
    }
    hoard.resize(hoard.size() - spare);
    return hoard;
}

TEST_P(ShortageTest, OpeningWithoutDescriptorsFailsCleanly) {
    // Loads the plugin, and lets UBSan, which needs a pipe for that, see the types involved.
    EXPECT_THROW(open_loop({.backend = "unknown"}), std::system_error);
    open();
    EXPECT_TRUE(passes_in_child([] {
        bool opened = false;
        for (std::size_t spare = 0; spare < 10 && !opened; ++spare) {
            const std::vector<int> before = open_descriptors();
            try {
                const std::vector<Fd> hoard = hoard_descriptors(spare);
                open().run();
                opened = true;
            } catch (const std::system_error& error) {
                EXPECT_NE(std::string{error.what()}.find("open files"), std::string::npos)
                    << error.what();
            }
            EXPECT_EQ(open_descriptors(), before);
        }
        EXPECT_TRUE(opened);
    }));
}

TEST_P(ShortageTest, AnOpenLoopNeedsNoMoreDescriptors) {
    EXPECT_TRUE(passes_in_child([] {
        const TempFolder folder;
        const Process quitter{[] { return 0; }, 60s};
        Loop loop = open();
        Facilitated watchers{loop};
        Recorded<Child> child{loop};
        const std::vector<Fd> hoard = hoard_descriptors(0);
        watchers.start(folder);
        child->start(quitter.pid());
        watchers.expect_to_work(loop, folder);
        EXPECT_EQ(next_calls(loop, child), Calls{Events::child});
    }));
}

TEST_P(ShortageTest, OpeningWithoutMemoryFailsCleanly) {
    const std::vector<int> before = open_descriptors();
    for (std::size_t allowance = 0, refusals = 1; refusals != 0; ++allowance) {
        FailingMemory memory;
        memory.fail_after(allowance);
        try {
            open({.memory = &memory});
        } catch (const std::bad_alloc&) {
            EXPECT_NE(memory.refusals(), 0U);
        }
        EXPECT_EQ(memory.bytes_in_use(), 0U);
        EXPECT_EQ(open_descriptors(), before);
        refusals = memory.refusals();
    }
}

TEST_P(ShortageTest, WatchersStartedBeforeMemoryRanOutAreAllServed) {
    FailingMemory memory;
    Loop loop = open({.memory = &memory});
    const SocketPair sockets;
    std::vector<Fd> copies;
    std::deque<Recorded<Io>> watchers;
    const auto add_watchers = [&](int count) {
        for (int i = 0; i < count; ++i) {
            copies.push_back(duplicate(sockets.near));
            watchers.emplace_back(loop)->set_priority(i % 5 - 2);
            watchers.back()->start(copies.back().get(), Events::write);
        }
    };
    add_watchers(100);
    memory.fail_after(0);
    EXPECT_THROW(add_watchers(800), std::bad_alloc);
    EXPECT_FALSE(watchers.back()->active());
    watchers.pop_back();
    loop.run_once();
    loop.run_once();
    for (Recorded<Io>& io : watchers) {
        EXPECT_EQ(io.take(), (Calls{Events::write, Events::write}));
    }
    memory.recover();
    loop.verify();
}

} // namespace
} // namespace evloom::test
