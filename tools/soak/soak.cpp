#include "tools/soak/soak.hpp"

#include "tools/soak/checks.hpp"
#include "tools/soak/connection.hpp"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <filesystem>
#include <ostream>

namespace soak {
namespace {

using namespace std::chrono_literals;

/// In a run of ten minutes, one block leaked by each switch exceeds this.
constexpr long heap_allowance = 64 * 1024;

std::vector<std::string> usable_backends() {
    std::vector<std::string> names;
    for (const evloom::Candidate& candidate : evloom::inspect_backends().candidates) {
        if (candidate.table != nullptr && std::ranges::count(names, candidate.name) == 0 &&
            evloom::inspect_backends({.backend = candidate.name}).selected() != nullptr) {
            names.push_back(candidate.name);
        }
    }
    return names;
}

long open_descriptors() {
    return std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {});
}

/// Zero under a sanitizer, which has a heap and a leak check of its own.
long heap_in_use() {
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<long>(heap.uordblks + heap.hblkhd);
}

class Soak {
public:
    explicit Soak(const Settings& settings) {
        const Descriptor listener = listen_on_loopback();
        for (int number = 1; number <= settings.connections; ++number) {
            connections_.emplace_back(loop_, listener, number);
        }
        const evloom::TimePoint origin = std::chrono::steady_clock::now();
        middle_ = origin + settings.length / 2;
        end_ = origin + settings.length;
        for (Connection& connection : connections_) {
            connection.start(origin, settings.pause);
        }
        // After the connections' timers of the same beat, while their writes are outstanding.
        metronome_.set_priority(-1);
        metronome_.start_at(origin + beat, beat);
        signal_.start(SIGUSR1);
    }

    void run() {
        loop_.run();
        for (Connection& connection : connections_) {
            connection.wind_down();
        }
        evloom::Timer patience{loop_, [] {}};
        patience.start(30s);
        const auto all_settled = [this] {
            return std::ranges::all_of(connections_, &Connection::settled);
        };
        while (patience.active() && (!all_settled() || signals_ != beats_ || child_.active())) {
            loop_.run_once();
        }
        require(all_settled(), "bytes were lost");
        require(signals_ == beats_, "a signal was lost or doubled");
        require(!child_.active(), "a child's end was not reported");
        loop_.verify();
    }

    void report(std::ostream& out) const {
        std::uint64_t bytes = 0;
        for (const Connection& connection : connections_) {
            bytes += connection.bytes_echoed();
        }
        const evloom::Counters counters = loop_.counters();
        out << connections_.size() << " connections echoed " << bytes << " bytes in "
            << counters.events << " events\n"
            << counters.timers_fired << " timers, " << signals_ << " signals, " << forks_
            << " forks, " << beats_ << " switches among " << backends_.size() << " backends\n"
            << "peak heap: " << early_heap_ << " bytes in the first half, " << late_heap_
            << " in the second\n";
        require(bytes > 0, "nothing was sent");
        require(late_heap_ <= early_heap_ + heap_allowance, "the heap has grown");
    }

private:
    void on_beat() {
        ++beats_;
        evloom::switch_backend(loop_, {.backend = backends_[beats_ % backends_.size()]});
        checked(kill(getpid(), SIGUSR1), "kill");
        // A prime, so that the forks meet every backend.
        if (beats_ % 11 == 0 && !child_.active()) {
            fork_worker();
        }
        // A busy machine skips beats, and each half must still meet every backend.
        const std::int64_t rounds = beats_ / std::ssize(backends_);
        long& peak = loop_.now() < middle_ || rounds < 2 ? early_heap_ : late_heap_;
        peak = std::max(peak, heap_in_use());
        if (loop_.now() >= end_ && rounds >= 4) {
            metronome_.stop();
            loop_.stop();
        }
    }

    void fork_worker() {
        const pid_t pid = checked(fork(), "fork");
        if (pid == 0) {
            work_in_child();
        }
        child_.start(pid);
        ++forks_;
    }

    // The child stops every watcher and uses the loop, none of which may touch the parent's.
    [[noreturn]] void work_in_child() noexcept try {
        connections_.clear();
        metronome_.stop();
        signal_.stop();
        evloom::Timer timer{loop_, [] { _exit(0); }};
        timer.start(1ms);
        loop_.run();
        _exit(1);
    } catch (const std::exception&) {
        _exit(1);
    }

    std::vector<std::string> backends_ = usable_backends();
    evloom::Loop loop_ = evloom::open_loop();
    std::deque<Connection> connections_;
    evloom::Timer metronome_{loop_, [this] { on_beat(); }};
    evloom::Signal signal_{loop_, [this] { ++signals_; }};
    evloom::Child child_{loop_, [this](evloom::Events events) {
                             require(events == evloom::Events::child && child_.status() == 0,
                                     "a forked child failed");
                         }};
    evloom::TimePoint middle_;
    evloom::TimePoint end_;
    std::int64_t beats_ = 0;
    std::int64_t signals_ = 0;
    std::int64_t forks_ = 0;
    long early_heap_ = 0;
    long late_heap_ = 0;
};

} // namespace

void run(const Settings& settings, std::ostream& out) {
    const long descriptors = open_descriptors();
    {
        Soak soak{settings};
        soak.run();
        soak.report(out);
    }
    require(open_descriptors() == descriptors, "a descriptor is left");
}

} // namespace soak
