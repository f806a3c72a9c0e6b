// Watchers and loops that are stopped, restarted or destroyed at awkward moments, and exceptions.

#include "tests/support/backends.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/failing_memory.hpp"
#include "tests/support/process.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/evloom.hpp>

#include <csignal>
#include <deque>
#include <memory>
#include <optional>

#include <unistd.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

/// A watcher of any kind.
struct Specimen {
    std::shared_ptr<Watcher> watcher;
    /// Starts it, and sees to it that its event comes.
    std::function<void()> provoke;
    std::function<void()> stop;
};

/// Tries a promise on each kind of watcher.
class EveryKind : public BackendTest {
protected:
    using Make = std::function<Specimen(Loop&, std::function<void()> callback)>;

    /// Cleanup is left out, since no run calls it.
    void for_each_kind(const std::function<void(const Make&)>& promise) {
        const auto with = [&]<typename W>(const char* name, void (*provoke)(W&, EveryKind&)) {
            SCOPED_TRACE(name);
            promise([&](Loop& loop, std::function<void()> callback) {
                loop_ = &loop;
                const auto owner = std::make_shared<W>(loop, std::move(callback));
                return Specimen{owner, [=, this, w = owner.get()] { provoke(*w, *this); },
                                [w = owner.get()] { w->stop(); }};
            });
        };
        with(
            "io", +[](Io& w, EveryKind& t) { w.start(t.sockets_.near.get(), Events::write); });
        with(
            "timer", +[](Timer& w, EveryKind&) { w.start(0s, 1h); });
        with(
            "periodic", +[](Periodic& w, EveryKind&) { w.start_every(1ms); });
        with(
            "idle", +[](Idle& w, EveryKind&) { w.start(); });
        with(
            "prepare", +[](Prepare& w, EveryKind& t) { t.start_and_wake(w); });
        with(
            "check", +[](Check& w, EveryKind& t) { t.start_and_wake(w); });
        with(
            "fork", +[](Fork& w, EveryKind& t) {
                t.start_and_wake(w);
                t.loop_->notify_fork();
            });
        with(
            "signal", +[](Signal& w, EveryKind&) {
                w.start(SIGUSR1);
                raise(SIGUSR1);
            });
        with(
            "async", +[](Async& w, EveryKind&) {
                w.start();
                w.send();
            });
        with(
            "child", +[](Child& w, EveryKind& t) {
                w.start(t.children_.emplace_back([] { return 0; }, 10s).pid());
            });
        with(
            "stat", +[](Stat& w, EveryKind& t) {
                const std::string name = std::to_string(++t.files_);
                w.start(t.folder_ / name, 100ms);
                t.folder_.write(name, "");
            });
        if (has(open().capabilities(), Capabilities::embeddable)) {
            with(
                "embed", +[](Embed& w, EveryKind& t) {
                    Loop& inner = t.inner_loops_.emplace_back(open());
                    t.inner_work_.emplace_back(inner, [] {}).start();
                    w.start(inner);
                });
        }
    }

private:
    // These watchers do not end a wait by themselves.
    template <typename W>
    void start_and_wake(W& watcher) {
        watcher.start();
        alarms_.emplace_back(*loop_, [] {}).start(0s);
    }

    Loop* loop_ = nullptr;
    SocketPair sockets_;
    TempFolder folder_;
    int files_ = 0;
    std::deque<Process> children_;
    std::deque<Loop> inner_loops_;
    std::deque<Idle> inner_work_;
    std::deque<Timer> alarms_;
};

EVLOOM_BACKEND_SUITE(EveryKindTest, EveryKind);

TEST_P(EveryKindTest, MayStopItselfInItsCallback) {
    for_each_kind([](const Make& make) {
        Loop loop = open();
        int calls = 0;
        Specimen specimen;
        specimen = make(loop, [&] {
            ++calls;
            specimen.stop();
        });
        specimen.provoke();
        EXPECT_FALSE(loop.run());
        EXPECT_EQ(calls, 1);
        loop.verify();
    });
}

TEST_P(EveryKindTest, MayRestartItselfInItsCallback) {
    for_each_kind([](const Make& make) {
        Loop loop = open();
        int calls = 0;
        Specimen specimen;
        specimen = make(loop, [&] { ++calls < 3 ? specimen.provoke() : specimen.stop(); });
        specimen.provoke();
        EXPECT_FALSE(loop.run());
        EXPECT_EQ(calls, 3);
        loop.verify();
    });
}

TEST_P(EveryKindTest, MayDestroyItselfAndStillUseItsCaptures) {
    for_each_kind([](const Make& make) {
        Loop loop = open();
        auto capture = std::make_shared<int>();
        const std::weak_ptr<int> observer = capture;
        bool captured_to_the_end = false;
        Specimen specimen;
        specimen = make(loop, [&, capture = std::move(capture)] {
            specimen.watcher.reset();
            captured_to_the_end = observer.lock() == capture;
        });
        specimen.provoke();
        EXPECT_FALSE(loop.run());
        EXPECT_TRUE(captured_to_the_end);
        EXPECT_TRUE(observer.expired());
        loop.verify();
    });
}

TEST_P(EveryKindTest, MayDestroyItsSiblings) {
    for_each_kind([](const Make& make) {
        Loop loop = open();
        int calls = 0;
        std::vector<Specimen> siblings(5);
        for (Specimen& sibling : siblings) {
            sibling = make(loop, [&] {
                ++calls;
                siblings.clear();
            });
            sibling.provoke();
        }
        EXPECT_FALSE(loop.run());
        EXPECT_EQ(calls, 1);
        loop.verify();
    });
}

TEST_P(EveryKindTest, DropsPendingEventsWhenStoppedActiveOrNot) {
    for_each_kind([](const Make& make) {
        Loop loop = open();
        const Specimen specimen = make(loop, [] { ADD_FAILURE() << "called after stop()"; });
        for (const bool active : {false, true}) {
            if (active) {
                specimen.provoke();
            }
            specimen.watcher->feed();
            specimen.stop();
            EXPECT_FALSE(specimen.watcher->active());
            EXPECT_FALSE(specimen.watcher->pending());
            EXPECT_FALSE(loop.run());
        }
    });
}

TEST_P(EveryKindTest, NeedNotKeepTheLoopAlive) {
    for_each_kind([](const Make& make) {
        Loop loop = open();
        const Specimen specimen = make(loop, [] {});
        specimen.watcher->set_keeps_loop_alive(false);
        specimen.provoke();
        EXPECT_FALSE(loop.run_nowait());
    });
}

TEST_P(EveryKindTest, MayOutliveItsLoop) {
    for_each_kind([](const Make& make) {
        std::optional<Loop> loop = open();
        const auto never = [] { ADD_FAILURE() << "called by a dying loop"; };
        const Specimen unused = make(*loop, never);
        const Specimen busy = make(*loop, never);
        busy.provoke();
        busy.watcher->feed();
        loop.reset();
        for (const Specimen* orphan : {&unused, &busy}) {
            EXPECT_FALSE(orphan->watcher->active());
            EXPECT_FALSE(orphan->watcher->pending());
            EXPECT_THROW(orphan->provoke(), std::logic_error);
            EXPECT_THROW(orphan->watcher->feed(), std::logic_error);
            orphan->watcher->set_priority(1);
            orphan->watcher->set_keeps_loop_alive(false);
            orphan->stop();
        }
    });
}

TEST_P(EveryKindTest, MayDestroyTheLoopInItsCallback) {
    for_each_kind([](const Make& make) {
        FailingMemory memory;
        {
            std::optional<Loop> loop = open({.memory = &memory});
            int calls = 0;
            std::vector<Specimen> siblings(2);
            for (Specimen& sibling : siblings) {
                sibling = make(*loop, [&] {
                    ++calls;
                    loop.reset();
                });
                sibling.provoke();
            }
            EXPECT_FALSE(loop->run());
            EXPECT_EQ(calls, 1);
        }
        EXPECT_EQ(memory.bytes_in_use(), 0U);
    });
}

TEST_P(EveryKindTest, LosesNoEventToAnException) {
    for_each_kind([](const Make& make) {
        Loop loop = open();
        std::vector<int> calls(3);
        std::vector<Specimen> siblings(calls.size());
        for (std::size_t i = 0; i < siblings.size(); ++i) {
            siblings[i] = make(loop, [&, i] {
                ++calls[i];
                siblings[i].stop();
                throw std::range_error{"from a callback"};
            });
            siblings[i].provoke();
        }
        for (std::size_t i = 0; i < siblings.size(); ++i) {
            EXPECT_THROW(loop.run(), std::range_error);
            EXPECT_EQ(loop.depth(), 0U);
            loop.verify();
        }
        EXPECT_FALSE(loop.run());
        EXPECT_EQ(calls, (std::vector{1, 1, 1}));
    });
}

TEST_P(EveryKindTest, SurvivesRunningOutOfMemoryAtAnyPointOfItsStart) {
    for_each_kind([](const Make& make) {
        for (std::size_t allowance = 0, refusals = 1; refusals != 0; ++allowance) {
            FailingMemory memory;
            {
                Loop loop = open({.memory = &memory});
                bool called = false;
                const Specimen specimen = make(loop, [&] { called = true; });
                memory.fail_after(allowance);
                try {
                    specimen.provoke();
                    memory.recover();
                } catch (const std::bad_alloc&) {
                    memory.recover();
                    loop.verify();
                    specimen.provoke();
                }
                EXPECT_TRUE(run_until(loop, [&] { return called; })) << allowance;
                specimen.stop();
                EXPECT_FALSE(loop.run());
            }
            EXPECT_EQ(memory.bytes_in_use(), 0U);
            refusals = memory.refusals();
        }
    });
}

EVLOOM_BACKEND_SUITE(LifetimeTest, BackendTest);

TEST_P(LifetimeTest, ASmallCallbackKeepsItsCapturesWhenItsWatcherIsReplaced) {
    Loop loop = open();
    std::optional<Timer> timer;
    struct {
        Loop& loop;
        std::optional<Timer>& timer;
        int seen = 0;
    } state{loop, timer};
    timer.emplace(loop, [&state, mark = 42] {
        state.timer.emplace(state.loop, [a = -1L, b = -1L] { ADD_FAILURE() << a << b; });
        state.seen = mark;
    });
    timer->start(0s);
    loop.run();
    EXPECT_EQ(state.seen, 42);
}

TEST_P(LifetimeTest, AMutableCallbackKeepsItsState) {
    Loop loop = open();
    int last = 0;
    Idle idle{loop, [&last, count = 0]() mutable { last = ++count; }};
    idle.start();
    loop.run_once();
    loop.run_once();
    EXPECT_EQ(last, 2);
}

TEST_P(LifetimeTest, AMovedLoopKeepsItsWatchersAndEndsTheOneItReplaces) {
    Loop source = open();
    Loop target = open();
    Recorded<Timer> kept{source};
    Recorded<Timer> dropped{target};
    kept->start(0s);
    dropped->start(0s);
    Loop between = std::move(source);
    target = std::move(between);
    EXPECT_FALSE(dropped->active());
    EXPECT_FALSE(target.run());
    EXPECT_TRUE(kept.called());
    EXPECT_FALSE(dropped.called());
}

TEST_P(LifetimeTest, DestroyingTheLoopEndsNestedRuns) {
    auto loop = std::make_unique<Loop>(open());
    int calls = 0;
    Idle nester{*loop, [&] {
                    if (++calls < 3) {
                        EXPECT_FALSE(loop->run());
                    } else {
                        loop.reset();
                    }
                }};
    nester.start();
    EXPECT_FALSE(loop->run());
    EXPECT_EQ(calls, 3);
}

TEST_P(LifetimeTest, AnExceptionLeavesNestedRunsWithEventsStillPending) {
    Loop loop = open();
    Timer nester{loop, [&] { loop.run(); }};
    Timer thrower{loop, [] { throw std::range_error{"from a callback"}; }};
    Recorded<Timer> last{loop};
    nester.start(0s);
    thrower.start(0s);
    last->start(0s);
    EXPECT_THROW(loop.run(), std::range_error);
    EXPECT_EQ(loop.depth(), 0U);
    EXPECT_TRUE(last->pending());
    EXPECT_FALSE(loop.run());
    EXPECT_EQ(last.take(), Calls{Events::timer});
}

TEST_P(LifetimeTest, CleanupRunsOnlyWhenTheLoopIsDestroyed) {
    auto loop = std::make_unique<Loop>(open());
    Recorded<Cleanup> started{*loop};
    Recorded<Cleanup> stopped{*loop};
    started->start();
    stopped->start();
    stopped->stop();
    EXPECT_FALSE(loop->run());
    EXPECT_FALSE(started.called());
    loop.reset();
    EXPECT_EQ(started.take(), Calls{Events::cleanup});
    EXPECT_FALSE(stopped.called());
}

TEST_P(LifetimeTest, ALoopThatIsBeingDestroyedTakesNoWork) {
    auto loop = std::make_unique<Loop>(open());
    Recorded<Timer> timer{*loop};
    Cleanup cleanup{*loop, [&, &dying = *loop] {
                        const std::shared_ptr<void> feeds{nullptr, [&](void*) { timer->feed(); }};
                        EXPECT_FALSE(Poster{dying}.post([feeds] {}));
                        EXPECT_THROW(Offload(
                                         dying, [] {}, [](auto) {})
                                         .detach(),
                                     std::logic_error);
                    }};
    cleanup.start();
    loop.reset();
    EXPECT_EQ(timer.take(), Calls{Events::custom});
    EXPECT_FALSE(timer->pending());
}

TEST_P(LifetimeTest, CleanupMayDestroyItselfOrThrow) {
    auto loop = std::make_unique<Loop>(open());
    std::string log;
    loop->on_log([&](std::string_view line) { log += line; });
    Cleanup thrower{*loop, [] { throw std::range_error{"from a cleanup"}; }};
    std::unique_ptr<Cleanup> own;
    own = std::make_unique<Cleanup>(*loop, [&] { own.reset(); });
    thrower.set_priority(1);
    thrower.start();
    own->start();
    loop.reset();
    EXPECT_EQ(own, nullptr);
    EXPECT_NE(log.find("from a cleanup"), std::string::npos) << log;
}

} // namespace
} // namespace evloom::test
