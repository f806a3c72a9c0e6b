// What an Io watcher reports about descriptors that are used properly.

#include "tests/support/backends.hpp"
#include "tests/support/checked.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/loopback.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/evloom.hpp>

#include <deque>
#include <random>

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

namespace evloom::test {
namespace {

constexpr Events both = Events::read | Events::write;

/// Runs one iteration, and returns what the watcher was told.
Calls step(Loop& loop, Recorded<Io>& io) {
    loop.run_nowait();
    return io.take();
}

EVLOOM_BACKEND_SUITE(IoTest, BackendTest);

TEST_P(IoTest, ReportsInEveryIterationWhileDataWaits) {
    Loop loop = open();
    const Pipe pipe;
    Recorded<Io> io{loop};
    EXPECT_EQ(io->fd(), -1);
    io->start(pipe.reader.get(), Events::read);
    EXPECT_EQ(io->fd(), pipe.reader.get());
    EXPECT_EQ(io->events(), Events::read);
    EXPECT_EQ(step(loop, io), Calls{});
    put(pipe.writer);
    for (int i = 0; i < 3; ++i) {
        EXPECT_EQ(step(loop, io), Calls{Events::read});
    }
    drain(pipe.reader);
    EXPECT_TRUE(sleeps(loop));
    EXPECT_FALSE(io.called());
}

TEST_P(IoTest, ReportsReadAndWriteInOneCall) {
    Loop loop = open();
    const SocketPair sockets;
    Recorded<Io> io{loop};
    put(sockets.far);
    io->start(sockets.near.get(), both);
    EXPECT_EQ(step(loop, io), Calls{both});
    EXPECT_EQ(step(loop, io), Calls{both});
}

TEST_P(IoTest, ManyWatchersShareADescriptor) {
    Loop loop = open();
    const SocketPair sockets;
    put(sockets.far);
    std::deque<Recorded<Io>> watchers;
    for (int i = 0; i < 9; ++i) {
        watchers.emplace_back(loop)->start(sockets.near.get(), static_cast<Events>(i % 3 + 1));
    }
    for (const int victim : {0, 8, 4, 1, 7, 2, 3, 6, 5}) {
        watchers[victim]->stop();
        loop.run_nowait();
        loop.verify();
        for (Recorded<Io>& io : watchers) {
            EXPECT_EQ(io.take(), io->active() ? Calls{io->events()} : Calls{});
        }
    }
}

TEST_P(IoTest, RestartingLeavesTheOldDescriptor) {
    Loop loop = open();
    const Pipe old_pipe;
    const Pipe new_pipe;
    Recorded<Io> io{loop};
    put(old_pipe.writer);
    io->start(old_pipe.reader.get(), Events::read);
    EXPECT_EQ(step(loop, io), Calls{Events::read});
    io->start(new_pipe.reader.get(), Events::read);
    EXPECT_TRUE(sleeps(loop));
    EXPECT_FALSE(io.called());
    put(new_pipe.writer);
    EXPECT_EQ(step(loop, io), Calls{Events::read});
}

TEST_P(IoTest, RegularFilesAndDevNullAreAlwaysReady) {
    Loop loop = open();
    const TempFolder folder;
    for (const std::string& path : {folder.write("empty", ""), std::string{"/dev/null"}}) {
        const Descriptor file{checked(::open(path.c_str(), O_RDWR), "open")};
        Recorded<Io> io{loop};
        for (const Events events : {Events::read, Events::write, both}) {
            io->start(file.get(), events);
            for (int i = 0; i < 3; ++i) {
                EXPECT_EQ(next_calls(loop, io), Calls{events}) << path;
            }
        }
        io->stop();
        EXPECT_TRUE(sleeps(loop));
    }
}

TEST_P(IoTest, AHangUpWakesAReader) {
    Loop loop = open();
    Pipe pipe;
    Recorded<Io> io{loop};
    io->start(pipe.reader.get(), Events::read);
    EXPECT_EQ(step(loop, io), Calls{});
    pipe.writer.reset();
    EXPECT_EQ(next_calls(loop, io), Calls{Events::read});
    EXPECT_EQ(next_calls(loop, io), Calls{Events::read});
}

TEST_P(IoTest, AnErrorWakesAWriterThatHasNoRoom) {
    Loop loop = open();
    Pipe pipe;
    Recorded<Io> io{loop};
    fill(pipe.writer);
    io->start(pipe.writer.get(), Events::write);
    EXPECT_EQ(step(loop, io), Calls{});
    pipe.reader.reset();
    EXPECT_EQ(next_calls(loop, io), Calls{Events::write});
    EXPECT_TRUE(io->active());
}

TEST_P(IoTest, AResetConnectionWakesReadersAndWriters) {
    Loop loop = open();
    const Descriptor listener = listen_on_loopback();
    const Descriptor client = connect_to_loopback(port_of(listener));
    Descriptor server{checked(accept(listener.get(), nullptr, nullptr), "accept")};
    Recorded<Io> io{loop};
    put(client, "closing with this unread sends a reset");
    ASSERT_TRUE(wait_for(server.get(), POLLIN));
    server.reset();
    ASSERT_TRUE(wait_for(client.get(), POLLIN));
    io->start(client.get(), both);
    EXPECT_EQ(next_calls(loop, io), Calls{both});
}

TEST_P(IoTest, AHangUpThatNobodyWaitsForWakesNothing) {
    Loop loop = open();
    SocketPair sockets;
    Recorded<Io> stopped{loop};
    Recorded<Io> uninterested{loop};
    stopped->start(sockets.near.get(), Events::read);
    uninterested->start(sockets.near.get(), Events::none);
    loop.run_nowait();
    stopped->stop();
    sockets.far.reset();
    EXPECT_TRUE(sleeps(loop));
    EXPECT_FALSE(stopped.called());
    EXPECT_FALSE(uninterested.called());
}

TEST_P(IoTest, WriteInterestLastsUntilTheSocketIsFullAndResumes) {
    Loop loop = open();
    const SocketPair sockets;
    Recorded<Io> io{loop};
    io->start(sockets.near.get(), Events::write);
    for (int writable_iterations = 1; writable_iterations <= 3; ++writable_iterations) {
        for (int i = 0; i < writable_iterations; ++i) {
            EXPECT_EQ(next_calls(loop, io), Calls{Events::write});
        }
        fill(sockets.near);
        EXPECT_TRUE(sleeps(loop));
        EXPECT_FALSE(io.called());
        drain(sockets.far);
    }
}

TEST_P(IoTest, WriteInterestInAFullSocketWaitsForRoom) {
    Loop loop = open();
    const SocketPair sockets;
    Recorded<Io> io{loop};
    fill(sockets.near);
    io->start(sockets.near.get(), Events::write);
    EXPECT_TRUE(sleeps(loop));
    EXPECT_FALSE(io.called());
    drain(sockets.far);
    EXPECT_EQ(next_calls(loop, io), Calls{Events::write});
}

TEST_P(IoTest, AWriterThatRestartsItselfStarvesNoReader) {
    Loop loop = open();
    const SocketPair sockets;
    Recorded<Io> reader{loop};
    Io writer{loop, [&] { writer.start(Events::write); }};
    reader->start(sockets.near.get(), Events::read);
    writer.start(sockets.near.get(), Events::write);
    loop.run_once();
    put(sockets.far);
    EXPECT_EQ(step(loop, reader), Calls{Events::read});
}

/// Sockets, and watchers of them, that are changed at random.
class Churn {
public:
    Churn(Loop& loop, unsigned seed) : random_{seed} {
        while (watchers_.size() < 3 * pairs_.size()) {
            watchers_.emplace_back(loop);
        }
    }

    void change() {
        SocketPair& pair = pairs_.at(random_() % pairs_.size());
        Recorded<Io>& io = watchers_[random_() % watchers_.size()];
        const auto events = static_cast<Events>(random_() % 3 + 1);
        switch (random_() % 10) {
        case 0:
            return put(pair.far);
        case 1:
            return static_cast<void>(drain(pair.near));
        case 2:
            return static_cast<void>(fill(pair.near));
        case 3:
            return static_cast<void>(drain(pair.far));
        case 4:
            return reopen(pair);
        case 5:
            return io->start(pair.near.get(), events);
        case 6:
            return io->active() ? io->start(events) : io->start(pair.near.get(), Events::write);
        default:
            return io->stop();
        }
    }

    std::deque<Recorded<Io>>& watchers() { return watchers_; }

private:
    void reopen(SocketPair& pair) {
        for (Recorded<Io>& io : watchers_) {
            if (io->fd() == pair.near.get()) {
                io->stop();
            }
        }
        pair.near.reset();
        pair.far.reset();
        pair = SocketPair{};
    }

    std::mt19937 random_;
    std::array<SocketPair, 3> pairs_;
    std::deque<Recorded<Io>> watchers_;
};

Calls calls_due_to(Recorded<Io>& io) {
    if (!io->active()) {
        return {};
    }
    const Events ready = (wait_for(io->fd(), POLLIN, 0) ? Events::read : Events::none) |
                         (wait_for(io->fd(), POLLOUT, 0) ? Events::write : Events::none);
    const Events due = ready & io->events();
    return due == Events::none ? Calls{} : Calls{due};
}

TEST_P(IoTest, EveryIterationAgreesWithPollWhateverChanges) {
    for (unsigned seed = 1; seed <= 4; ++seed) {
        Loop loop = open();
        Churn churn{loop, seed};
        for (int round = 0; round < 500; ++round) {
            for (unsigned i = 0; i < seed; ++i) {
                churn.change();
            }
            loop.run_nowait();
            loop.verify();
            for (Recorded<Io>& io : churn.watchers()) {
                ASSERT_EQ(io.take(), calls_due_to(io)) << "seed " << seed << ", round " << round;
            }
        }
    }
}

TEST_P(IoTest, WhatTheBackendCannotDoIsRefused) {
    Loop loop = open();
    const SocketPair sockets;
    for (const auto& [events, capability] : {std::pair{Events::edge, Capabilities::edge_triggered},
                                             std::pair{Events::closed, Capabilities::peer_close}}) {
        Recorded<Io> io{loop};
        if (!has(loop.capabilities(), capability)) {
            EXPECT_THROW(io->start(sockets.near.get(), Events::read | events), std::system_error);
        } else {
            io->start(sockets.near.get(), Events::read | events);
        }
        EXPECT_EQ(io->active(), has(loop.capabilities(), capability));
    }
}

TEST_P(IoTest, AnEdgeIsReportedOnce) {
    Loop loop = open();
    if (!has(loop.capabilities(), Capabilities::edge_triggered)) {
        GTEST_SKIP() << "not edge-triggered";
    }
    const SocketPair sockets;
    Recorded<Io> io{loop};
    put(sockets.far);
    io->start(sockets.near.get(), Events::read | Events::edge);
    for (int i = 0; i < 2; ++i) {
        EXPECT_EQ(next_calls(loop, io), Calls{Events::read});
        EXPECT_TRUE(sleeps(loop));
        EXPECT_FALSE(io.called());
        put(sockets.far);
    }
}

TEST_P(IoTest, EdgeAndLevelShareADescriptorOnlyInTurn) {
    Loop loop = open();
    if (!has(loop.capabilities(), Capabilities::edge_triggered)) {
        GTEST_SKIP() << "not edge-triggered";
    }
    const SocketPair sockets;
    Recorded<Io> edge{loop};
    Recorded<Io> level{loop};
    edge->start(sockets.near.get(), Events::write | Events::edge);
    EXPECT_THROW(level->start(sockets.near.get(), Events::write), std::system_error);
    EXPECT_EQ(step(loop, edge), Calls{Events::write});
    EXPECT_EQ(step(loop, edge), Calls{});

    edge->start(Events::write | Events::edge);
    EXPECT_EQ(step(loop, edge), Calls{Events::write}) << "a restart reports the present state";

    edge->start(Events::write);
    level->start(sockets.near.get(), Events::write);
    EXPECT_EQ(step(loop, level), Calls{Events::write});
    EXPECT_EQ(step(loop, level), Calls{Events::write});
}

TEST_P(IoTest, ClosedIsReportedForAShutdownAndNotForData) {
    Loop loop = open();
    if (!has(loop.capabilities(), Capabilities::peer_close)) {
        GTEST_SKIP() << "cannot see a peer close";
    }
    const SocketPair sockets;
    Recorded<Io> io{loop};
    io->start(sockets.near.get(), Events::closed);
    put(sockets.far);
    EXPECT_TRUE(sleeps(loop));
    EXPECT_FALSE(io.called());
    checked(shutdown(sockets.far.get(), SHUT_WR), "shutdown");
    EXPECT_EQ(next_calls(loop, io), Calls{Events::closed});
    io->start(Events::read | Events::closed);
    EXPECT_EQ(next_calls(loop, io), Calls{Events::read | Events::closed});
}

} // namespace
} // namespace evloom::test
