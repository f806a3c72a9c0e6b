// A loop inside the host's own loop.

#include "tests/host/footprint.hpp"
#include "tests/host/waiting_child.hpp"
#include "tests/loader/mentions.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/fake_clock.hpp"
#include "tests/support/forked_child.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/evloom.hpp>

#include <thread>

#include <fcntl.h>
#include <sys/epoll.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

/// A host that registers the loop's descriptor with its own epoll, once, and knows nothing else.
class Host {
public:
    explicit Host(Loop& loop) : loop_{loop} {
        epoll_event event{.events = EPOLLIN};
        checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, loop.pollable_fd(), &event), "epoll_ctl");
    }

    bool woken(int milliseconds) const {
        epoll_event event{};
        int count = 0;
        while ((count = epoll_wait(epoll_.get(), &event, 1, milliseconds)) < 0 && errno == EINTR) {
        }
        return count > 0;
    }

    /// Steps the loop until the descriptor is quiet.
    testing::AssertionResult settles() {
        for (int steps = 0; woken(0); ++steps) {
            if (steps == 20) {
                return testing::AssertionFailure() << "the descriptor stays readable";
            }
            loop_.run_nowait();
        }
        return testing::AssertionSuccess();
    }

    testing::AssertionResult drives_until(const std::function<bool()>& done) {
        for (int steps = 0; !done(); ++steps) {
            if (steps == 100 || !woken(4000)) {
                return testing::AssertionFailure() << "no result after " << steps << " steps";
            }
            loop_.run_nowait();
        }
        return testing::AssertionSuccess();
    }

    template <typename W>
    testing::AssertionResult delivers(Recorded<W>& recorded) {
        const auto result = drives_until([&] { return recorded.called(); });
        recorded.take();
        return result;
    }

private:
    Loop& loop_;
    Descriptor epoll_{checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")};
};

std::vector<Backend> backends_that_embed(bool embed) {
    std::vector<Backend> found;
    for (const Backend& backend : built_backends()) {
        if ((backend.name == "epoll" || backend.name == "kqueue") == embed) {
            found.push_back(backend);
        }
    }
    return found;
}

class DrivenTest : public BackendTest {
protected:
    void SetUp() override { ASSERT_TRUE(host.settles()); }

    Loop loop = open();
    Host host{loop};
    SocketPair pair;
};

INSTANTIATE_TEST_SUITE_P(, DrivenTest, testing::ValuesIn(backends_that_embed(true)),
                         testing::PrintToStringParamName{});

TEST_P(DrivenTest, WakesForIoAndStaysReadableWhileItLasts) {
    Recorded<Io> input{loop};
    input->start(pair.near.get(), Events::read);
    ASSERT_TRUE(host.settles());
    put(pair.far);
    EXPECT_TRUE(host.delivers(input));
    EXPECT_TRUE(host.delivers(input));
    drain(pair.near);
    EXPECT_TRUE(host.settles());
}

TEST_P(DrivenTest, WakesForANewWatcherOfAReadyDescriptor) {
    const TempFolder folder;
    const Descriptor file{::open(folder.write("file", "x").c_str(), O_RDONLY)};
    put(pair.far);
    for (const auto& [fd, events] :
         {std::pair{pair.near.get(), Events::read}, std::pair{pair.near.get(), Events::write},
          std::pair{file.get(), Events::read}, std::pair{999, Events::read}}) {
        Recorded<Io> io{loop};
        io->start(fd, events);
        EXPECT_TRUE(host.delivers(io)) << fd;
        EXPECT_TRUE(!io->active() || host.delivers(io)) << fd;
        io->stop();
        EXPECT_TRUE(host.settles()) << fd;
    }
}

TEST_P(DrivenTest, WakesForTimersButNeverEarly) {
    Recorded<Timer> timer{loop};
    for (const Duration delay : {Duration{0}, Duration{100us}, Duration{3ms}, Duration{80ms}}) {
        const auto began = std::chrono::steady_clock::now();
        timer->start(delay);
        EXPECT_TRUE(host.delivers(timer));
        EXPECT_GE(std::chrono::steady_clock::now() - began, delay);
        EXPECT_TRUE(host.settles());
    }
}

TEST_P(DrivenTest, WakesForARepeatingTimerAndOneThatIsBroughtForward) {
    Recorded<Timer> timer{loop};
    timer->start(1h, 1ms);
    ASSERT_TRUE(host.settles());
    timer->postpone(1ms);
    for (int round = 0; round < 3; ++round) {
        EXPECT_TRUE(host.delivers(timer));
    }
}

TEST_P(DrivenTest, WakesForPeriodics) {
    Recorded<Periodic> periodic{loop};
    periodic->start_every(2ms);
    EXPECT_TRUE(host.delivers(periodic));
    EXPECT_TRUE(host.delivers(periodic));
    periodic->stop();
    EXPECT_TRUE(host.settles());
}

TEST_P(DrivenTest, WakesForSignalsAndSends) {
    Recorded<Signal> signal{loop};
    Recorded<Async> async{loop};
    signal->start(SIGUSR1);
    async->start();
    for (int round = 0; round < 3; ++round) {
        ASSERT_TRUE(host.settles());
        raise(SIGUSR1);
        EXPECT_TRUE(host.delivers(signal));
        ASSERT_TRUE(host.settles());
        async->send();
        EXPECT_TRUE(host.delivers(async));
    }
}

TEST_P(DrivenTest, WakesForPostsAndOffloadedWork) {
    const Poster poster{loop};
    ASSERT_TRUE(host.settles());
    int done = 0;
    const std::jthread sender{[&] { poster.post([&] { poster.post([&] { ++done; }); }); }};
    EXPECT_TRUE(host.drives_until([&] { return done == 1; }));
    const Offload job{loop, [] { std::this_thread::sleep_for(2ms); }, [&](auto) { ++done; }};
    EXPECT_TRUE(host.drives_until([&] { return done == 2; }));
    EXPECT_TRUE(host.settles());
}

TEST_P(DrivenTest, WakesForFedEvents) {
    Recorded<Timer> inactive{loop};
    Recorded<Io> input{loop};
    Recorded<Signal> signal{loop};
    input->start(pair.near.get(), Events::read);
    signal->start(SIGUSR1);

    ASSERT_TRUE(host.settles());
    inactive->feed();
    EXPECT_TRUE(host.delivers(inactive));
    ASSERT_TRUE(host.settles());
    loop.feed_fd(pair.near.get(), Events::read);
    EXPECT_TRUE(host.delivers(input));
    ASSERT_TRUE(host.settles());
    loop.feed_signal(SIGUSR1);
    EXPECT_TRUE(host.delivers(signal));
}

TEST_P(DrivenTest, WakesForFilesAndChildren) {
    const TempFolder folder;
    const WaitingChild process;
    Recorded<Stat> file{loop};
    Recorded<Child> child{loop};
    file->start(folder / "file", 1h);
    child->start(process.pid());
    ASSERT_TRUE(host.settles());
    folder.write("file", "x");
    EXPECT_TRUE(host.delivers(file));
    process.end();
    EXPECT_TRUE(host.delivers(child));
    EXPECT_TRUE(host.settles());
}

TEST_P(DrivenTest, StaysReadableForAnIdleWatcherOnly) {
    Recorded<Idle> idle{loop};
    idle->start();
    EXPECT_TRUE(host.delivers(idle));
    EXPECT_TRUE(host.delivers(idle));
    idle->stop();
    EXPECT_TRUE(host.settles());
}

TEST_P(DrivenTest, IsQuietWhileEveryKindOfWatcherWaits) {
    const TempFolder folder;
    Recorded<Io> input{loop};
    Recorded<Timer> timer{loop};
    Recorded<Periodic> periodic{loop};
    Recorded<Stat> file{loop};
    Recorded<Prepare> prepare{loop};
    Recorded<Check> check{loop};
    input->start(pair.near.get(), Events::read);
    timer->start(1h);
    periodic->start_at(loop.wall_now() + 1h);
    file->start(folder / "file", 1h);
    prepare->start();
    check->start();
    ASSERT_TRUE(host.settles());
    EXPECT_FALSE(host.woken(30));
}

TEST_P(DrivenTest, RunsPrepareWatchersBeforeTheHostSleeps) {
    bool unflushed = false;
    int flushes = 0;
    Prepare flush{loop, [&] { flushes += std::exchange(unflushed, false) ? 1 : 0; }};
    Timer timer{loop, [&] { unflushed = true; }};
    flush.start();
    timer.start(1ms);
    EXPECT_TRUE(host.drives_until([&] { return flushes == 1; }));
    EXPECT_TRUE(host.settles());
}

TEST_P(DrivenTest, StaysReadableWhenACallbackThrowsOrStops) {
    Timer thrower{loop, [] { throw std::runtime_error{"from a callback"}; }};
    Recorded<Timer> next{loop};
    thrower.feed();
    next->feed();
    EXPECT_THROW(loop.run_nowait(), std::runtime_error);
    EXPECT_TRUE(host.delivers(next));

    Timer stopper{loop, [&] { loop.stop(); }};
    stopper.feed();
    next->start(0s);
    loop.run_nowait();
    EXPECT_TRUE(host.delivers(next));
}

TEST_P(DrivenTest, SurvivesASwitchOfBackend) {
    const int fd = loop.pollable_fd();
    Recorded<Io> input{loop};
    Recorded<Timer> timer{loop};
    Timer switcher{loop, [&] { switch_backend(loop, GetParam().wishes()); }};
    input->start(pair.near.get(), Events::read);
    for (const bool in_callback : {false, true}) {
        timer->start(5ms);
        if (in_callback) {
            switcher.feed();
        } else {
            switch_backend(loop, GetParam().wishes());
        }
        EXPECT_TRUE(host.delivers(timer));
        ASSERT_TRUE(host.settles());
        put(pair.far);
        EXPECT_TRUE(host.delivers(input));
        drain(pair.near);
    }
    EXPECT_EQ(loop.counters().rebuilds, 2U);
    EXPECT_EQ(loop.pollable_fd(), fd);
}

TEST_P(DrivenTest, SurvivesTheRebuildForAStaleRegistration) {
    Recorded<Io> input{loop};
    input->start(pair.near.get(), Events::read);
    SocketPair doomed;
    const Descriptor duplicate{dup(doomed.near.get())};
    {
        Recorded<Io> stale{loop};
        stale->start(doomed.near.get(), Events::read);
        ASSERT_TRUE(host.settles());
    }
    doomed.near.reset();
    put(doomed.far);
    EXPECT_TRUE(host.settles());
    if (GetParam().name == "epoll") {
        EXPECT_EQ(loop.counters().rebuilds, 1U);
    }
    put(pair.far);
    EXPECT_TRUE(host.delivers(input));
}

TEST_P(DrivenTest, GivesAForkedChildADescriptorOfItsOwn) {
    Recorded<Async> async{loop};
    Recorded<Timer> timer{loop};
    async->start();
    ASSERT_TRUE(host.settles());
    EXPECT_TRUE(passes_in_child([&] {
        timer->start(1ms);
        Host own{loop};
        EXPECT_TRUE(own.delivers(timer));
        EXPECT_TRUE(own.settles());
        async->send();
        EXPECT_TRUE(own.woken(0));
    }));
    EXPECT_FALSE(host.woken(0));
    async->send();
    EXPECT_TRUE(host.delivers(async));
}

TEST_P(DrivenTest, HasACloseOnExecDescriptorThatGoesWithTheLoop) {
    const Footprint before;
    {
        Loop other = open();
        EXPECT_EQ(fcntl(other.pollable_fd(), F_GETFD), FD_CLOEXEC);
    }
    EXPECT_TRUE(before.unchanged());
}

using NotEmbeddableTest = BackendTest;
INSTANTIATE_TEST_SUITE_P(, NotEmbeddableTest, testing::ValuesIn(backends_that_embed(false)),
                         testing::PrintToStringParamName{});

std::string refusal_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const std::system_error& error) {
        EXPECT_EQ(error.code(), std::errc::not_supported);
        return error.what();
    }
    return "no refusal";
}

TEST_P(NotEmbeddableTest, IsRefusedWithTheReason) {
    Wishes wishes = GetParam().wishes();
    wishes.required = Capabilities::embeddable;
    Loop loop = open();
    Loop driven = open_loop({.backend = "auto", .required = Capabilities::embeddable});
    driven.pollable_fd();
    for (const std::string& reason :
         {refusal_of([&] { open_loop(wishes); }), refusal_of([&] { loop.pollable_fd(); }),
          refusal_of([&] { switch_backend(driven, GetParam().wishes()); })}) {
        EXPECT_TRUE(mentions(reason, GetParam().name));
        EXPECT_TRUE(mentions(reason, "embeddable"));
    }
    EXPECT_EQ(loop.capabilities_in_use(), Capabilities::none);
}

EVLOOM_BACKEND_SUITE(DeadlineTest, BackendTest);

TEST_P(DeadlineTest, IsAbsentWithoutTimersAndZeroWithWork) {
    Loop loop = open();
    const Poster poster{loop};
    Recorded<Idle> idle{loop};
    const auto reports_work = [&] {
        const bool zero = loop.time_to_next_deadline() == 0s;
        idle->stop();
        loop.run_nowait();
        return zero && loop.time_to_next_deadline() == std::nullopt;
    };
    idle->feed();
    EXPECT_TRUE(reports_work());
    idle->start();
    EXPECT_TRUE(reports_work());
    poster.post([] {});
    EXPECT_TRUE(reports_work());
}

TEST_P(DeadlineTest, LeadsAHostToEachTimerInAFewSteps) {
    FakeClock clock;
    Loop loop = open({.clock = &clock});
    Recorded<Timer> timer{loop};
    for (const Duration delay : {Duration{1}, Duration{900us}, Duration{7s}, Duration{100h}}) {
        const TimePoint deadline = clock.now() + delay;
        timer->start(delay);
        for (int steps = 0; timer->active(); ++steps) {
            ASSERT_LT(steps, 20);
            clock.advance(loop.time_to_next_deadline().value_or(1000h));
            loop.run_nowait();
        }
        EXPECT_GE(clock.now(), deadline);
        EXPECT_LE(clock.now(), deadline + 1ms);
    }
}

} // namespace
} // namespace evloom::test
