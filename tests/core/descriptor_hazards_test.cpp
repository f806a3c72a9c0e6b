// Descriptors that are closed while watched, reused, or there by the thousand.

#include "tests/support/backends.hpp"
#include "tests/support/checked.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/failing_memory.hpp"
#include "tests/support/loopback.hpp"
#include "tests/support/process.hpp"

#include <evloom/evloom.hpp>

#include <algorithm>
#include <climits>
#include <deque>

#include <fcntl.h>
#include <unistd.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

constexpr Events read_error = Events::read | Events::error;

EVLOOM_BACKEND_SUITE(ClosedFdTest, BackendTest);

TEST_P(ClosedFdTest, GivesOneErrorAndHarmsNoOtherWatcher) {
    Loop loop = open();
    for (const Events events : {Events::read, Events::write}) {
        const SocketPair sockets;
        Descriptor doomed = duplicate(sockets.near, 100);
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
    Descriptor watched = duplicate(sockets.near, 100);
    Recorded<Io> io{loop};
    io->start(watched.get(), Events::read);
    loop.run_nowait();
    watched.reset();
    put(sockets.far);
    if (GetParam().name == "kqueue") {
        // Closing has removed the registration, so the duplicate keeps nothing ready.
        EXPECT_TRUE(sleeps(loop));
        EXPECT_FALSE(io.called());
        return;
    }
    ASSERT_TRUE(run_until(loop, [&] { return !io->active() || loop.iteration() > 600; }));
    const Calls calls = io.take();
    ASSERT_FALSE(calls.empty());
    EXPECT_EQ(calls.back(), read_error);
    EXPECT_TRUE(sleeps(loop));
}

TEST_P(ClosedFdTest, AStoppedOneThatADupKeepsReadyCausesNoSpin) {
    Loop loop = open();
    const SocketPair sockets;
    Descriptor watched = duplicate(sockets.near, 100);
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
    Descriptor listener = listen_on_loopback();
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
    const Descriptor keeper = keep_old ? duplicate(old_pair.near) : Descriptor{};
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
    const Descriptor file{checked(::open("/dev/null", O_RDONLY), "open")};
    const Descriptor number = duplicate(file);
    Recorded<Io> io{loop};
    for (const Descriptor* next : {&file, &sockets.near, &file, &sockets.near}) {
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
    std::vector<Descriptor> copies;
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
        const Descriptor high = duplicate(sockets.near, number);
        Recorded<Io> io{loop};
        io->start(high.get(), Events::read);
        loop.run_nowait();
        EXPECT_FALSE(io.called());
        put(sockets.far);
        EXPECT_EQ(next_calls(loop, io), Calls{Events::read});
    }
}

} // namespace
} // namespace evloom::test
