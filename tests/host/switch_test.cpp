// Changing the backend of a running loop.

#include "tests/host/footprint.hpp"
#include "tests/host/waiting_child.hpp"
#include "tests/loader/mentions.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/evloom.hpp>

#include <algorithm>
#include <array>
#include <deque>
#include <fstream>
#include <random>

#include <fcntl.h>
#include <poll.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

EVLOOM_BACKEND_SUITE(SwitchTest, BackendTest);

std::vector<Backend> usable_backends() {
    std::vector<Backend> backends = built_backends();
    std::erase_if(backends, [](const Backend& backend) { return backend.refused_by_system(); });
    return backends;
}

TEST_P(SwitchTest, KeepsEveryWatcherAndWhatHappenedBefore) {
    for (const Backend& target : usable_backends()) {
        SCOPED_TRACE(target.name);
        const WaitingChild process;
        const SocketPair pair;
        const TempFolder folder;
        const Footprint before;
        {
            Loop loop = open();
            int events = 0;
            const auto count = [&] { ++events; };
            Io input{loop, [&] { count(), drain(pair.near); }};
            Timer timer{loop, count};
            Periodic periodic{loop, count};
            Signal signal{loop, count};
            Child child{loop, count};
            Stat file{loop, count};
            Async async{loop, count};
            input.start(pair.near.get(), Events::read);
            signal.start(SIGUSR1);
            child.start(process.pid());
            file.start(folder / "file", 1h);
            async.start();
            loop.run_nowait();

            timer.start(1ms);
            periodic.start_at(loop.wall_now() + 1ms);
            put(pair.far);
            raise(SIGUSR1);
            process.end();
            folder.write("file", "");
            async.send();
            Poster{loop}.post(count);
            const Offload job{loop, [] {}, [&](auto) { count(); }};
            switch_backend(loop, target.wishes());

            EXPECT_EQ(loop.backend_name(), target.name);
            EXPECT_TRUE(run_until(loop, [&] { return events >= 9; }));
            EXPECT_TRUE(sleeps(loop));
            EXPECT_EQ(events, 9);
            loop.verify();
        }
        EXPECT_TRUE(before.unchanged());
    }
}

TEST_P(SwitchTest, KeepsFilesReadyAndTellsOfAClosedDescriptor) {
    const TempFolder folder;
    const Descriptor file{::open(folder.write("file", "x").c_str(), O_RDONLY)};
    for (const Backend& target : usable_backends()) {
        SCOPED_TRACE(target.name);
        Loop loop = open();
        SocketPair pair;
        Recorded<Io> always{loop};
        Recorded<Io> closed{loop};
        always->start(file.get(), Events::read);
        closed->start(pair.near.get(), Events::read);
        loop.run_nowait();
        always.take();
        // The new backend's own descriptor takes this number.
        pair.near.reset();
        switch_backend(loop, target.wishes());
        EXPECT_EQ(next_calls(loop, always), Calls{Events::read});
        EXPECT_EQ(next_calls(loop, closed), Calls{Events::error | Events::read});
        always->stop();
        EXPECT_TRUE(sleeps(loop));
    }
}

TEST_P(SwitchTest, LetsGoOfSocketsInTheOldBackend) {
    for (const Backend& target : usable_backends()) {
        Loop loop = open();
        SocketPair pair;
        Recorded<Io> input{loop};
        input->start(pair.near.get(), Events::read);
        loop.run_nowait();
        switch_backend(loop, target.wishes());
        input->stop();
        pair.near.reset();
        EXPECT_TRUE(wait_for(pair.far.get(), POLLIN, 0)) << target.name;
    }
}

/// Sends numbered bytes one at a time, and insists that each callback finds one.
struct Channel {
    Channel(Loop& loop, const std::function<void()>& after_event)
        : reader{loop,
                 [this, &after_event] {
                     char byte = 0;
                     EXPECT_EQ(read(pair.near.get(), &byte, 1), 1) << "an event came twice";
                     EXPECT_EQ(byte, static_cast<char>(received++));
                     after_event();
                 }},
          writer{loop, [this, &after_event] {
                     writer.stop();
                     put(pair.far, std::string(1, static_cast<char>(sent++)));
                     after_event();
                 }} {
        reader.start(pair.near.get(), Events::read);
    }

    SocketPair pair;
    Io reader;
    Io writer;
    int sent = 0;
    int received = 0;
};

TEST_P(SwitchTest, LosesAndDoublesNothingUnderTraffic) {
    const std::vector<Backend> backends = usable_backends();
    std::minstd_rand random{4};
    Loop loop = open();
    const std::function<void()> perhaps_switch = [&] {
        if (random() % 16 == 0) {
            switch_backend(loop, backends[random() % backends.size()].wishes());
        }
    };
    std::deque<Channel> channels;
    for (int made = 0; made < 40; ++made) {
        channels.emplace_back(loop, perhaps_switch);
    }
    Prepare prepare{loop, perhaps_switch};
    prepare.start();
    int signals = 0;
    Signal signal{loop, [&] { ++signals, perhaps_switch(); }};
    signal.start(SIGUSR1);

    for (int round = 1; round <= 50; ++round) {
        for (Channel& channel : channels) {
            channel.writer.start(channel.pair.far.get(), Events::write);
        }
        raise(SIGUSR1);
        perhaps_switch();
        const auto arrived = [&](const Channel& channel) { return channel.received == round; };
        ASSERT_TRUE(run_until(loop, [&] { return std::ranges::all_of(channels, arrived); }));
        ASSERT_EQ(signals, round);
        loop.verify();
    }
    EXPECT_GT(loop.counters().rebuilds, 200U);
}

TEST_P(SwitchTest, ThatWouldLoseACapabilityIsRefusedAndChangesNothing) {
    const std::array features{std::tuple{Events::edge, Capabilities::edge_triggered, "edge"},
                              std::tuple{Events::closed, Capabilities::peer_close, "peer-close"}};
    int refusals = 0;
    for (const auto& [events, capability, name] : features) {
        Loop loop = open();
        if (!has(loop.capabilities(), capability)) {
            continue;
        }
        const SocketPair pair;
        Recorded<Io> input{loop};
        input->start(pair.near.get(), Events::read | events);
        const Footprint before;
        try {
            switch_backend(loop, {.backend = "select"});
            ADD_FAILURE() << "it went through";
        } catch (const BackendError& error) {
            EXPECT_TRUE(mentions(error.what(), name));
            ++refusals;
        }
        const BackendReport report = inspect_backends({.backend = "select"});
        EXPECT_THROW(loop.switch_backend(*report.selected()->table), std::system_error);

        EXPECT_TRUE(before.unchanged());
        EXPECT_EQ(loop.backend_name(), GetParam().name);
        EXPECT_EQ(loop.counters().rebuilds, 0U);
        put(pair.far);
        EXPECT_EQ(next_calls(loop, input), Calls{Events::read});

        input->stop();
        switch_backend(loop, {.backend = "select"});
        EXPECT_EQ(loop.backend_name(), "select");
    }
    if (refusals == 0) {
        GTEST_SKIP() << "this backend has no capability to lose";
    }
}

TEST_P(SwitchTest, ToABackendThatCannotTakeOverChangesNothing) {
    const evloom_backend good = *inspect_backends(GetParam().wishes()).selected()->table;
    evloom_backend unwilling = good;
    unwilling.create = [](void**) { return -EPERM; };
    evloom_backend full = good;
    full.apply = [](void*, evloom_change* changes, size_t count) {
        std::for_each_n(changes, count, [](evloom_change& change) { change.result = -ENOSPC; });
        return 0;
    };

    Loop loop = open();
    const SocketPair pair;
    Recorded<Io> input{loop};
    input->start(pair.near.get(), Events::read);
    loop.run_nowait();
    const Footprint before;
    EXPECT_THROW(switch_backend(loop, {.backend = "unheard-of"}), BackendError);
    EXPECT_THROW(loop.switch_backend(unwilling), std::system_error);
    ASSERT_THROW(loop.switch_backend(full), std::system_error);
    EXPECT_TRUE(before.unchanged());
    EXPECT_EQ(loop.counters().rebuilds, 0U);
    put(pair.far);
    EXPECT_EQ(next_calls(loop, input), Calls{Events::read});
}

TEST_P(SwitchTest, TakesUpAPluginThatAppearedWhileTheLoopRan) {
    const TempFolder folder;
    const Wishes wishes{.backend = "poll", .plugin_path = {folder.path()}};
    Loop loop = open();
    const SocketPair pair;
    Recorded<Io> input{loop};
    input->start(pair.near.get(), Events::read);
    preload_backends(wishes);

    const auto poll = std::ranges::find(built_backends(), "poll", &Backend::name);
    std::ofstream{folder / "poll.so"} << std::ifstream{poll->folder + "/poll.so"}.rdbuf();
    EXPECT_NE(inspect_backends(wishes).selected()->path, folder / "poll.so");
    rescan_backends();
    EXPECT_EQ(inspect_backends(wishes).selected()->path, folder / "poll.so");
    switch_backend(loop, wishes);
    put(pair.far);
    EXPECT_EQ(next_calls(loop, input), Calls{Events::read});
}

} // namespace
} // namespace evloom::test
