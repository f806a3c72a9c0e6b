#pragma once

#include "protocol.hpp"
#include "worker/clock.hpp"
#include "worker/memory.hpp"

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace bench {

/// What the driver asks for.
struct Job {
    std::string workload;
    /// How many timers, watchers or connections.
    std::size_t size = 0;
    std::string backend;
    /// For how long to repeat the work.
    Nanos budget{};

    bool smoke() const { return budget == Nanos::zero(); }
};

/// The library lacks the operation, or cannot use the backend here.
struct Unavailable : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Runs the job on the command line and ends the process.
[[noreturn]] void serve(int argc, char** argv, void (*run)(const Job&));

void report(const std::string& metric, double value);

/// Fails the job unless the workload did what it should.
inline void require(bool holds, const char* what) {
    if (!holds) {
        throw std::runtime_error{std::string{"expected that "} + what};
    }
}

/// Adds up the time and the allocations of pieces of work.
class Meter {
public:
    /// `work` returns how many operations it did.
    template <typename Work>
    void time(Work work) {
        const std::size_t allocations_before = allocation_count();
        const Nanos began = real_time();
        operations_ += work();
        elapsed_ += real_time() - began;
        allocations_ += allocation_count() - allocations_before;
    }

    /// Reports `metric` in nanoseconds and `metric`.allocations, both for one operation, and
    /// returns the first.
    double report(const std::string& metric) const;

private:
    Nanos elapsed_{};
    std::size_t operations_ = 0;
    std::size_t allocations_ = 0;
};

/// Calls `work` once, and again until `budget` is spent.
template <typename Work>
void repeat_for(Nanos budget, Work work) {
    const Nanos end = real_time() + budget;
    do {
        work();
    } while (real_time() < end);
}

/// Warms up, then reports the steady cost of `work`, which returns how many operations it did.
template <typename Work>
void measure(const Job& job, Work work, const std::string& metric = "time") {
    repeat_for(job.budget / 4, work);
    Meter meter;
    repeat_for(job.budget, [&] { meter.time(work); });
    meter.report(metric);
}

/// Adds up the processor time and the allocations of a library's turns, where it takes turns with
/// its peers.
class CpuMeter {
public:
    /// For this thread, or else for another process, whose allocations are not seen.
    explicit CpuMeter(pid_t process = 0) : process_{process} {}

    template <typename Work>
    void time(Work work) {
        const std::size_t allocations_before = allocation_count();
        const Nanos began = cpu_time(process_);
        work();
        spent_ += cpu_time(process_) - began;
        allocations_ += allocation_count() - allocations_before;
    }

    /// Warms up, then reports what time() is given during `round`, which returns how many
    /// operations there were.
    template <typename Round>
    void measure(const Job& job, Round round) {
        repeat_for(job.budget / 4, round);
        *this = CpuMeter{process_};
        double operations = 0;
        repeat_for(job.budget, [&] { operations += static_cast<double>(round()); });
        report("time", static_cast<double>(spent_.count()) / operations);
        if (counts_allocations() && process_ == 0) {
            report("time.allocations", static_cast<double>(allocations_) / operations);
        }
    }

private:
    pid_t process_;
    Nanos spent_{};
    std::size_t allocations_ = 0;
};

/// A callback in the form that every library can store: one pointer, and a function known at
/// compile time.
template <auto method, typename Object>
struct Bound {
    Object* object;

    static void call(void* target) { (static_cast<Object*>(target)->*method)(); }
};

template <auto method, typename Object>
Bound<method, Object> bound(Object* object) {
    return {object};
}

/// Counts callbacks.
struct Tally {
    std::size_t count = 0;

    void add() { ++count; }
    auto callback() { return bound<&Tally::add>(this); }
};

/// Adjacent objects that need not be movable, all made from the same arguments.
template <typename T>
class Array {
public:
    template <typename... Arguments>
    explicit Array(std::size_t size, Arguments&&... arguments)
        : items_{std::allocator<T>{}.allocate(size)}, size_{size} {
        for (T& item : *this) {
            std::construct_at(&item, arguments...);
        }
    }
    Array(const Array&) = delete;
    Array& operator=(const Array&) = delete;
    ~Array() {
        std::destroy(begin(), end());
        std::allocator<T>{}.deallocate(items_, size_);
    }

    T& operator[](std::size_t index) { return items_[index]; }
    T* begin() { return items_; }
    T* end() { return items_ + size_; }

private:
    T* items_;
    std::size_t size_;
};

/// Iterates until `counter` has grown by `events`.
template <typename Loop>
void await_events(Loop& loop, const std::size_t& counter, std::size_t events) {
    const std::size_t target = counter + events;
    while (counter < target) {
        loop.run_once();
    }
    require(counter == target, "no event comes twice");
}

} // namespace bench
