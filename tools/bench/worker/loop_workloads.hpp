#pragma once

// Workloads for a loop's own life, and for its rarer watchers. Of an adapter they need, each only
// for its own workload:
//
//   Loop                            close() frees it, unless its destructor does
//   Signal(loop, callback, number)  is active from the start, as are the next three
//   Periodic(loop, callback, interval, offset)
//   Phases(loop, callback)          an idle, a prepare and a check watcher
//   Sleeper(loop, tally, delay)     counts and sleeps, again and again; or else it has a Timer
//   Stat(loop, callback)            start(loop, path), stop(loop)
//   Child(loop, callback)           start(loop, pid), stop(loop); on a loop of the type MainLoop

#include "worker/harness.hpp"
#include "worker/processes.hpp"

#include <csignal>
#include <deque>

namespace bench {

/// Reports the cost of one call of `step`.
template <typename Step>
void measure_each(const Job& job, Step step, const std::string& metric = "time") {
    const auto batch = [&] {
        constexpr std::size_t steps = 20;
        for (std::size_t done = 0; done < steps; ++done) {
            step();
        }
        return steps;
    };
    measure(job, batch, metric);
}

template <typename Library>
void loop_life(const Job& job) {
    measure_each(job, [&] {
        typename Library::Loop loop{job.backend};
        loop.run_nowait();
        if constexpr (requires { loop.close(); }) {
            loop.close();
        }
    });
}

template <typename Library>
void signal_delivery(const Job& job) {
    Tally fired;
    typename Library::Loop loop{job.backend};
    typename Library::Signal watcher{loop, fired.callback(), SIGUSR1};
    loop.run_nowait();
    measure_each(job, [&] {
        std::raise(SIGUSR1);
        await_events(loop, fired.count, 1);
    });
}

/// The parent's processor time for a child that ends at once, from its start to the callback.
template <typename Library>
void child_exit(const Job& job) {
    share_this_processor();
    Tally fired;
    typename Library::MainLoop loop{job.backend};
    typename Library::Child watcher{loop, fired.callback()};
    CpuMeter meter;
    meter.measure(job, [&] {
        meter.time([&] {
            watcher.start(loop, start_brief_child());
            await_events(loop, fired.count, 1);
            watcher.stop(loop);
        });
        return 1;
    });
}

template <typename Library>
void stat_watcher(const Job& job) {
    ScratchFile file;
    Tally fired;
    typename Library::Loop loop{job.backend};
    typename Library::Stat watcher{loop, fired.callback()};
    const auto start_and_stop = [&] {
        watcher.start(loop, file.path());
        watcher.stop(loop);
        loop.run_nowait();
    };
    const auto change = [&] {
        file.grow();
        await_events(loop, fired.count, 1);
    };
    measure_each(job, start_and_stop, "start");
    watcher.start(loop, file.path());
    measure_each(job, change, "change");
}

/// Reports the cost of a firing, for watchers that each fire once in `period` of virtual time.
template <typename Loop>
void measure_firings(const Job& job, Loop& loop, Tally& fired, Nanos period) {
    constexpr int steps = 10;
    measure(job, [&] {
        fired.count = 0;
        for (int step = 0; fired.count < job.size; ++step) {
            require(step < 2 * steps, "each watcher fires in its period");
            advance_clock(period / steps);
            loop.run_nowait();
        }
        return fired.count;
    });
}

template <typename Library>
void periodics(const Job& job) {
    constexpr Nanos period = std::chrono::seconds{1};
    freeze_clock();
    Tally fired;
    typename Library::Loop loop{job.backend};
    std::deque<typename Library::Periodic> watchers;
    for (std::size_t index = 0; index < job.size; ++index) {
        watchers.emplace_back(loop, fired.callback(), period,
                              period * (index * 7919 % job.size) / job.size);
    }
    measure_firings(job, loop, fired, period);
}

/// What a task that sleeps in a loop is in callbacks.
template <typename Library>
struct TimerSleeper {
    TimerSleeper(typename Library::Loop& owner, Tally& tally, Nanos length)
        : loop{owner}, woken{tally}, delay{length}, timer{owner, bound<&TimerSleeper::wake>(this)} {
        timer.start_from_now(loop, delay);
    }

    void wake() {
        woken.add();
        timer.start_from_now(loop, delay);
    }

    typename Library::Loop& loop;
    Tally& woken;
    Nanos delay;
    typename Library::Timer timer;
};

template <typename Library, typename Sleeper>
void sleepers(const Job& job) {
    constexpr Nanos longest = std::chrono::seconds{1};
    freeze_clock();
    Tally woken;
    typename Library::Loop loop{job.backend};
    std::deque<Sleeper> all;
    for (std::size_t index = 0; index < job.size; ++index) {
        all.emplace_back(loop, woken, longest - longest / 2 * (index * 7919 % job.size) / job.size);
    }
    measure_firings(job, loop, woken, longest);
}

/// The figure is for an iteration.
template <typename Library>
void phases(const Job& job) {
    Tally fired;
    typename Library::Loop loop{job.backend};
    const Array<typename Library::Phases> watchers{job.size, loop, fired.callback()};
    measure_each(job, [&] { await_events(loop, fired.count, 3 * job.size); });
}

/// Calls `offer(name, workload)` for each of these that the library can do.
template <typename Library>
void offer_loop_workloads(auto offer) {
    if constexpr (requires { typename Library::Signal; }) {
        offer("signal", signal_delivery<Library>);
    }
    if constexpr (requires { typename Library::Timer; }) {
        offer("loop_life", loop_life<Library>);
        offer("sleepers", sleepers<Library, TimerSleeper<Library>>);
    } else if constexpr (requires { typename Library::Sleeper; }) {
        offer("sleepers", sleepers<Library, typename Library::Sleeper>);
    }
    if constexpr (requires { typename Library::Phases; }) {
        offer("phases", phases<Library>);
    }
    if constexpr (requires { typename Library::Child; }) {
        offer("child", child_exit<Library>);
        offer("stat", stat_watcher<Library>);
        offer("periodics", periodics<Library>);
    }
}

} // namespace bench
