// Seeded random use of the timer and periodic queues, held to simple models.

#include "tests/core/seeded.hpp"
#include "tests/support/failing_memory.hpp"
#include "tests/support/fake_clock.hpp"

#include <evloom/evloom.hpp>

#include <algorithm>
#include <deque>
#include <map>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

constexpr Duration century = 24h * 36500;

TimePoint saturating_sum(TimePoint time, Duration length) {
    return length > 0ns && time > TimePoint::max() - length ? TimePoint::max() : time + length;
}

/// The first of `origin` plus a whole number of intervals that is later than `now`.
template <typename Time>
Time next_on_grid(Time origin, Duration interval, Time now) {
    return now + interval - ((now - origin) % interval + interval) % interval;
}

struct Scenario {
    int timers;
    int rounds;
    int changes_per_round;
    /// Delays and steps of the clock are below 2 to these powers, in nanoseconds.
    int delay_bits;
    int step_bits;
    /// Delays and steps are multiples of this. A coarse one makes for ties.
    Duration grain = 1ns;
    bool memory_fails_in_runs = false;
};

/// Real timers beside a sorted map of what they should do.
class TimerModel {
public:
    TimerModel(const Backend& backend, const Scenario& scenario, const std::string& seed)
        : scenario_{scenario}, random_{seed},
          loop_{open_loop(backend.wishes(), {.clock = &clock_, .memory = &memory_})},
          expected_(scenario.timers) {
        for (int id = 0; id < scenario.timers; ++id) {
            timers_.emplace_back(loop_, [this, id] { fired(id); });
            start(id);
        }
    }

    void run() {
        for (int round = 0; round < scenario_.rounds && !testing::Test::HasFailure(); ++round) {
            SCOPED_TRACE("round " + std::to_string(round));
            for (int i = random_.below(2 * scenario_.changes_per_round); i > 0; --i) {
                change(random_.below(timers_.size()));
            }
            if (random_.one_in(20)) {
                suspend();
            }
            check_time_to_next_deadline();
            iterate(next_step());
            if (round % (1 + scenario_.timers / 1000) == 0) {
                loop_.verify();
            }
        }
        if (testing::Test::HasFailure()) {
            return;
        }
        iterate(century / 2);
        loop_.verify();
        EXPECT_EQ(loop_.active_watchers()[WatcherKind::timer], queue_.size());
        EXPECT_GT(firings_, 0);
    }

private:
    /// The deadline, and a number that grows each time that one is set.
    using Key = std::pair<TimePoint, std::uint64_t>;

    struct Expected {
        Key key{};
        Duration repeat{};
        bool pending = false;
    };

    Duration pick(int bits) { return random_.length(bits) / scenario_.grain * scenario_.grain; }
    /// At most 36 years, so that the model's own sums cannot overflow.
    Duration pick_short() { return pick(std::min(scenario_.delay_bits, 60)); }
    Duration pick_delay() {
        return random_.one_in(16) ? -pick_short() : pick(scenario_.delay_bits);
    }
    Duration pick_repeat() { return random_.one_in(4) ? pick_short() : 0ns; }

    /// Often right up to a deadline or just short of it, and never so far that a clock overflows.
    Duration next_step() {
        Duration step = pick(scenario_.step_bits);
        if (!queue_.empty() && random_.one_in(3)) {
            const TimePoint next = std::max(queue_.begin()->first.first, clock_.now());
            step = std::max(next - clock_.now() - Duration{random_.below(2)}, 0ns);
        }
        return step < TimePoint{century / 2} - clock_.now() ? step : 0ns;
    }

    void expect_at(int id, TimePoint deadline) {
        queue_.erase(expected_[id].key);
        expected_[id].key = {deadline, ++sequence_};
        expected_[id].pending = false;
        queue_.emplace(expected_[id].key, id);
    }

    void expect_stopped(int id) {
        queue_.erase(expected_[id].key);
        expected_[id].pending = false;
    }

    void start(int id) {
        const Duration delay = pick_delay();
        expected_[id].repeat = pick_repeat();
        timers_[id].start(delay, expected_[id].repeat);
        expect_at(id, saturating_sum(clock_.now(), delay));
    }

    void change(int id) {
        Timer& timer = timers_[id];
        Duration& repeat = expected_[id].repeat;
        const Duration delay = pick_delay();
        const TimePoint from_loop_time = saturating_sum(loop_.now(), delay);
        switch (random_.below(9)) {
        case 0:
            start(id);
            break;
        case 1: {
            const TimePoint tie = expected_[random_.below(timers_.size())].key.first;
            timer.start_at(tie, repeat);
            expect_at(id, tie);
            break;
        }
        case 2:
            timer.stop();
            timer.start_at(from_loop_time, repeat);
            expect_at(id, from_loop_time);
            break;
        case 3:
            timer.again();
            repeat > 0ns ? expect_at(id, loop_.now() + repeat) : expect_stopped(id);
            break;
        case 4:
            repeat = pick_repeat();
            timer.set_repeat(repeat);
            break;
        case 5:
            timer.stop();
            expect_stopped(id);
            break;
        default:
            timer.postpone(delay);
            expect_at(id, from_loop_time);
        }
        check(id);
        check(random_.below(timers_.size()));
    }

    void suspend() {
        const Duration length = next_step();
        loop_.suspend();
        clock_.advance(length);
        loop_.resume();
        for (const auto& [key, id] : std::exchange(queue_, {})) {
            expected_[id].key.first = saturating_sum(key.first, length);
            queue_.emplace(expected_[id].key, id);
        }
    }

    void iterate(Duration step) {
        clock_.advance(step);
        const TimePoint now = clock_.now();
        while (!queue_.empty() && queue_.begin()->first.first <= now) {
            const auto [key, id] = *queue_.begin();
            const Duration repeat = expected_[id].repeat;
            repeat > 0ns ? expect_at(id, next_on_grid(key.first, repeat, now)) : expect_stopped(id);
            expected_[id].pending = true;
            due_.push_back(id);
        }
        if (scenario_.memory_fails_in_runs) {
            memory_.fail_after(random_.below(3));
        }
        const bool alive = loop_.run_nowait();
        memory_.recover();
        EXPECT_EQ(alive, !queue_.empty());
        EXPECT_EQ(pop_due(), -1) << "this timer did not fire";
    }

    int pop_due() {
        while (!due_.empty()) {
            const int id = due_.front();
            due_.pop_front();
            if (std::exchange(expected_[id].pending, false)) {
                return id;
            }
        }
        return -1;
    }

    void fired(int id) {
        if (testing::Test::HasFailure()) {
            return;
        }
        ++firings_;
        ASSERT_EQ(id, pop_due());
        check(id);
        if (!scenario_.memory_fails_in_runs && random_.one_in(3)) {
            change(random_.one_in(2) ? id : random_.below(timers_.size()));
        }
    }

    void check(int id) {
        const Expected& expected = expected_[id];
        const bool active = queue_.contains(expected.key);
        const TimePoint now = loop_.now();
        const Duration remaining = active ? std::max(expected.key.first, now) - now : 0ns;
        ASSERT_EQ(timers_[id].active(), active);
        ASSERT_EQ(timers_[id].pending(), expected.pending);
        // Where exactly a deadline saturates is not promised.
        ASSERT_EQ(std::min(timers_[id].remaining(), century).count(),
                  std::min(remaining, century).count());
    }

    void check_time_to_next_deadline() {
        const std::optional<Duration> promised = loop_.time_to_next_deadline();
        if (!queue_.empty()) {
            const TimePoint next = std::max(queue_.begin()->first.first, clock_.now());
            ASSERT_LE(std::min(promised.value_or(Duration::max()), century).count(),
                      (next - clock_.now()).count());
        }
    }

    Scenario scenario_;
    Random random_;
    FakeClock clock_;
    FailingMemory memory_;
    Loop loop_;
    std::deque<Timer> timers_;
    std::vector<Expected> expected_;
    std::map<Key, int> queue_;
    std::deque<int> due_;
    std::uint64_t sequence_ = 0;
    int firings_ = 0;
};

class Timers : public Seeded {
protected:
    static void check_timers(int seeds, const Scenario& scenario) {
        for_seeds(seeds, [&](const auto& seed) { TimerModel{GetParam(), scenario, seed}.run(); });
    }
};

EVLOOM_BACKEND_SUITE(TimerModelTest, Timers);

TEST_P(TimerModelTest, HoldsForAFewTimersAtEveryScale) {
    for (const int timers : {1, 2, 9, 70}) {
        check_timers(5, {timers, 150, 3, 63, 58});
    }
}

TEST_P(TimerModelTest, HoldsWhileTheClockCreeps) {
    check_timers(2, {300, 1500, 3, 30, 22});
}

TEST_P(TimerModelTest, HoldsUnderHeavyRestarts) {
    check_timers(1, {200, 60, 500, 38, 30});
}

TEST_P(TimerModelTest, HoldsForMassesOfEqualDeadlines) {
    check_timers(1, {3000, 40, 200, 34, 33, 1s});
}

TEST_P(TimerModelTest, HoldsForFiftyThousandTimers) {
    check_timers(1, {50'000, 8, 1000, 52, 40});
}

TEST_P(TimerModelTest, HoldsWhenMemoryRunsOutDuringRuns) {
    check_timers(3, {2000, 60, 50, 44, 40, 1ns, true});
    check_timers(1, {2000, 30, 50, 36, 34, 1s, true});
}

/// Real periodics beside a list of when each should fire.
class PeriodicModel {
public:
    PeriodicModel(const Backend& backend, const std::string& seed)
        : random_{seed}, loop_{open_loop(backend.wishes(), {.clock = &clock_})} {
        for (Expected& expected : expected_) {
            periodics_.emplace_back(loop_, [&] { fired_.push_back(&expected); });
        }
    }

    void run() {
        for (int round = 0; round < 400 && !testing::Test::HasFailure(); ++round) {
            SCOPED_TRACE("round " + std::to_string(round));
            for (int i = random_.below(4); i > 0; --i) {
                change(random_.below(periodics_.size()));
            }
            check();
            if (random_.one_in(8)) {
                step_back();
            } else {
                clock_.advance(random_.length(44));
            }
            iterate();
        }
    }

private:
    struct Expected {
        bool active = false;
        WallTime at{};
        Duration interval{};
    };

    void change(int id) {
        const WallTime now = clock_.wall_now();
        const WallTime when = now + random_.length(48) - random_.length(30);
        const Duration interval = random_.length(46) + 1ns;
        if (random_.one_in(5)) {
            periodics_[id].stop();
            expected_[id] = {};
        } else if (random_.one_in(2)) {
            periodics_[id].start_at(when);
            expected_[id] = {true, when};
        } else {
            periodics_[id].start_every(interval, when.time_since_epoch());
            expected_[id] = {true, next_on_grid(when, interval, now), interval};
        }
    }

    void step_back() {
        clock_.step_wall(-2s - random_.length(48));
        for (Expected& expected : expected_) {
            if (expected.interval > 0ns) {
                expected.at = next_on_grid(expected.at, expected.interval, clock_.wall_now());
            }
        }
    }

    void iterate() {
        const WallTime now = clock_.wall_now();
        loop_.run_nowait();
        loop_.verify();
        EXPECT_TRUE(std::ranges::is_sorted(fired_, {}, &Expected::at));
        for (Expected& expected : expected_) {
            const bool due = expected.active && expected.at <= now;
            EXPECT_EQ(std::ranges::count(fired_, &expected), due ? 1 : 0);
            if (due && expected.interval > 0ns) {
                expected.at = next_on_grid(expected.at, expected.interval, now);
            } else if (due) {
                expected.active = false;
            }
        }
        fired_.clear();
    }

    void check() {
        const Duration promised = loop_.time_to_next_deadline().value_or(Duration::max());
        for (std::size_t id = 0; id < periodics_.size(); ++id) {
            ASSERT_EQ(periodics_[id].active(), expected_[id].active);
            if (expected_[id].active) {
                ASSERT_EQ(periodics_[id].at(), expected_[id].at);
                ASSERT_LE(promised, std::max(expected_[id].at - clock_.wall_now(), 0ns));
            }
        }
    }

    Random random_;
    FakeClock clock_;
    Loop loop_;
    std::vector<Expected> expected_ = std::vector<Expected>(40);
    std::deque<Periodic> periodics_;
    std::vector<const Expected*> fired_;
};

EVLOOM_BACKEND_SUITE(PeriodicModelTest, Seeded);

TEST_P(PeriodicModelTest, HoldsWhileTheWallClockRunsAndIsSetBack) {
    for_seeds(3, [](const std::string& seed) { PeriodicModel{GetParam(), seed}.run(); });
}

} // namespace
} // namespace evloom::test
