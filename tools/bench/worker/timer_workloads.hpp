#pragma once

#include "worker/harness.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace bench {

using namespace std::chrono_literals;

/// Names every timer once, in random order, each with a random delay. The seed is fixed, so all
/// libraries get the same plans.
class Plan {
public:
    struct Step {
        std::size_t timer;
        Nanos delay;
    };

    Plan(std::size_t size, Nanos shortest, Nanos longest)
        : steps_(size), delays_{shortest.count(), longest.count()} {
        for (std::size_t timer = 0; timer < size; ++timer) {
            steps_[timer].timer = timer;
        }
    }

    /// Draws anew, because a branch predictor learns a short plan by heart.
    const std::vector<Step>& draw() {
        std::shuffle(steps_.begin(), steps_.end(), random_);
        for (Step& step : steps_) {
            step.delay = Nanos{delays_(random_)};
        }
        return steps_;
    }

private:
    std::vector<Step> steps_;
    std::mt19937_64 random_{1};
    std::uniform_int_distribution<std::int64_t> delays_;
};

/// A loop with timers that count their firings.
template <typename Library>
struct Timers {
    explicit Timers(const Job& job) : loop{job.backend}, all{job.size, loop, fired.callback()} {}

    std::size_t start(const std::vector<Plan::Step>& steps) {
        for (const auto& step : steps) {
            all[step.timer].start(loop, step.delay);
        }
        loop.run_nowait();
        return steps.size();
    }

    std::size_t stop(const std::vector<Plan::Step>& steps) {
        for (const auto& step : steps) {
            all[step.timer].stop(loop);
        }
        return steps.size();
    }

    /// Moves the virtual clock and iterates.
    void pass(Nanos time) {
        advance_clock(time);
        loop.run_nowait();
    }

    Tally fired;
    typename Library::Loop loop;
    Array<typename Library::Timer> all;
};

/// Covers the libraries that round deadlines up to milliseconds.
inline constexpr Nanos rounding = 2ms;

/// The five operations, on timers of 10 to 20 s. Each measurement ends with the iterations in which
/// a lazy queue catches up; moving timers towards the front as they come due counts as expiry.
template <typename Library>
class TimerOperations {
public:
    explicit TimerOperations(const Job& job)
        : size_{job.size}, timers_{job}, plan_{job.size, shortest, longest} {}

    /// Lets the library grow its tables.
    void warm_up() {
        cycle();
        start_ = restart_ = push_ = stop_ = expire_ = Meter{};
    }

    void cycle() {
        time(start_, [&](const auto& steps) { return timers_.start(steps); });
        time(restart_, [&](const auto& steps) { return restart(steps); });
        time(push_, [&](const auto& steps) { return push_later(steps); });
        // Pushing has put the deadlines in the order of its plan. Stopping gets random ones again.
        restart(plan_.draw());
        time(stop_, [&](const auto& steps) {
            timers_.stop(steps);
            timers_.pass(longest + rounding);
            return size_;
        });
        require(timers_.fired.count == 0, "timers that were pushed or stopped do not fire");

        timers_.start(plan_.draw());
        expire_.time([&] { return expire(); });
        require(std::exchange(timers_.fired.count, 0) == size_, "every timer fires once");
    }

    void report() const {
        const double product = start_.report("start") * restart_.report("restart") *
                               stop_.report("stop") * expire_.report("expire") *
                               push_.report("push");
        bench::report("mean", std::pow(product, 1.0 / 5));
    }

private:
    static constexpr Nanos shortest = 10s;
    static constexpr Nanos longest = 20s;
    static constexpr std::size_t expiries_per_iteration = 100;
    static constexpr std::size_t pushes_per_iteration = 250;
    static constexpr int pushes_per_timeout = 4;

    template <typename Work>
    void time(Meter& meter, Work work) {
        const auto& steps = plan_.draw();
        meter.time([&] { return work(steps); });
    }

    std::size_t restart(const std::vector<Plan::Step>& steps) {
        for (const auto& step : steps) {
            auto& timer = timers_.all[step.timer];
            timer.stop(timers_.loop);
            timer.start(timers_.loop, step.delay);
        }
        timers_.loop.run_nowait();
        return size_;
    }

    /// Idle timeouts of busy connections: the clock runs through all of the old deadlines.
    std::size_t push_later(const std::vector<Plan::Step>& steps) {
        const std::size_t batches = (size_ + pushes_per_iteration - 1) / pushes_per_iteration;
        const Nanos tick = longest / pushes_per_timeout / static_cast<std::int64_t>(batches);
        for (int round = 0; round < pushes_per_timeout; ++round) {
            for (std::size_t first = 0; first < size_; first += pushes_per_iteration) {
                const std::size_t last = std::min(first + pushes_per_iteration, size_);
                for (std::size_t index = first; index < last; ++index) {
                    timers_.all[steps[index].timer].push_later(timers_.loop, longest);
                }
                timers_.pass(tick);
            }
        }
        return pushes_per_timeout * size_;
    }

    std::size_t expire() {
        const auto iterations = static_cast<std::int64_t>(size_ / expiries_per_iteration + 1);
        const Nanos tick = (longest + rounding - shortest) / iterations;
        advance_clock(shortest);
        for (std::int64_t iteration = 0; iteration < iterations; ++iteration) {
            timers_.pass(tick);
        }
        return size_;
    }

    std::size_t size_;
    Timers<Library> timers_;
    Plan plan_;
    Meter start_, restart_, push_, stop_, expire_;
};

template <typename Library>
void timer_operations(const Job& job) {
    freeze_clock();
    TimerOperations<Library> operations{job};
    operations.warm_up();
    repeat_for(2 * job.budget, [&] { operations.cycle(); });
    operations.report();
}

/// Starting from the present moment, which costs a reading of the real clock.
template <typename Library>
void timer_start_from_now(const Job& job) {
    Timers<Library> timers{job};
    Plan plan{job.size, 1h, 2h};
    Meter meter;
    repeat_for(job.budget, [&] {
        const auto& steps = plan.draw();
        meter.time([&] {
            for (const auto& step : steps) {
                timers.all[step.timer].start_from_now(timers.loop, step.delay);
            }
            timers.loop.run_nowait();
            return job.size;
        });
        timers.stop(steps);
    });
    require(timers.fired.count == 0, "no timer fires early");
    meter.report("time");
}

/// The expiry of timers that all have one deadline.
template <typename Library>
void equal_deadlines(const Job& job) {
    freeze_clock();
    Timers<Library> timers{job};
    Plan plan{job.size, 10s, 10s};
    const auto cycle = [&](Meter& meter) {
        timers.start(plan.draw());
        meter.time([&] {
            timers.pass(10s + rounding);
            return job.size;
        });
        require(std::exchange(timers.fired.count, 0) == job.size, "every timer fires once");
    };
    Meter warm_up;
    cycle(warm_up);
    Meter meter;
    repeat_for(job.budget, [&] { cycle(meter); });
    meter.report("time");
}

/// A loop's only timer: started and stopped, or started and fired by an iteration of its own.
template <typename Library>
void lone_timer(const Job& job) {
    freeze_clock();
    Timers<Library> timers{job};
    auto& timer = timers.all[0];
    constexpr std::size_t batch = 1000;
    const auto start_and_stop = [&] {
        for (std::size_t done = 0; done < batch; ++done) {
            timer.start(timers.loop, 1s);
            timer.stop(timers.loop);
        }
        timers.pass(1s + rounding);
        require(timers.fired.count == 0, "a stopped timer does not fire");
        return batch;
    };
    const auto start_and_fire = [&] {
        for (std::size_t done = 0; done < batch; ++done) {
            timer.start(timers.loop, 1s);
            timers.pass(1s + rounding);
        }
        require(std::exchange(timers.fired.count, 0) == batch, "the timer fires each time");
        return batch;
    };
    measure(job, start_and_stop, "stop");
    measure(job, start_and_fire, "fire");
}

/// The costliest iteration while timers of 10 to 70 s run out. Time moves in milliseconds, so few
/// are due at once. It counts processor time, which leaves out being preempted.
template <typename Library>
void longest_pause(const Job& job) {
    freeze_clock();
    Timers<Library> timers{job};
    Plan plan{job.size, 10s, 70s};
    for (const auto& step : plan.draw()) {
        timers.all[step.timer].start(timers.loop, step.delay);
    }
    const Nanos tick = job.smoke() ? 100ms : 1ms;
    Nanos longest{};
    Nanos before = cpu_time();
    for (Nanos passed{}; passed < 70s + rounding; passed += tick) {
        timers.pass(tick);
        const Nanos after = cpu_time();
        longest = std::max(longest, after - std::exchange(before, after));
    }
    require(timers.fired.count == job.size, "every timer fires once");
    report("time", static_cast<double>(longest.count()));
}

/// How late a sleeping loop runs a timer of 100 us.
template <typename Library>
void lateness(const Job& job) {
    constexpr Nanos delay = 100us;
    Timers<Library> timers{job};
    std::vector<Nanos> samples;
    repeat_for(job.budget, [&] {
        const Nanos due = real_time() + delay;
        timers.all[0].start_from_now(timers.loop, delay);
        await_events(timers.loop, timers.fired.count, 1);
        samples.push_back(real_time() - due);
    });
    std::sort(samples.begin(), samples.end());
    const auto early = std::lower_bound(samples.begin(), samples.end(), 0ns) - samples.begin();
    report("time", static_cast<double>(samples[samples.size() / 2].count()));
    report("early", static_cast<double>(early));
}

/// The processor time for a firing, wake-ups included, of timers of 1 to 2 s that start themselves
/// again.
template <typename Library>
void sleeping_timers(const Job& job) {
    using Loop = typename Library::Loop;
    struct Sleeper {
        Sleeper(Loop& owner, Tally& tally)
            : loop{owner}, fired{tally}, timer{owner, bound<&Sleeper::wake>(this)} {}
        void wake() {
            fired.add();
            timer.start(loop, period);
        }

        Loop& loop;
        Tally& fired;
        Nanos period{};
        typename Library::Timer timer;
    };

    const Nanos shortest = job.smoke() ? 10ms : 1s;
    Tally fired;
    Loop loop{job.backend};
    Array<Sleeper> sleepers{job.size, loop, fired};
    Plan plan{job.size, shortest, 2 * shortest};
    for (const auto& step : plan.draw()) {
        sleepers[step.timer].period = step.delay;
        sleepers[step.timer].timer.start(loop, step.delay);
    }
    while (fired.count == 0) {
        loop.run_once();
    }
    fired.count = 0;
    const Nanos began = cpu_time();
    while (fired.count < job.size / 2) {
        loop.run_once();
    }
    report("time",
           static_cast<double>((cpu_time() - began).count()) / static_cast<double>(fired.count));
}

/// What the loop keeps for an active timer, beyond the watcher itself.
template <typename Library>
void timer_memory(const Job& job) {
    freeze_clock();
    resident_bytes();
    Timers<Library> timers{job};
    Plan plan{job.size, 10s, 20s};
    const auto& steps = plan.draw();
    const double before = resident_bytes();
    timers.start(steps);
    report("bytes", (resident_bytes() - before) / static_cast<double>(job.size));
    timers.pass(20s + rounding);
    require(timers.fired.count == job.size, "every timer was active");
}

} // namespace bench
