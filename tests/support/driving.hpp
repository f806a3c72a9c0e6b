#pragma once

// Running a loop from a test, and seeing what its watchers were told.

#include <evloom/loop.hpp>

#include <gtest/gtest.h>

#include <functional>
#include <iosfwd>
#include <utility>
#include <vector>

namespace evloom {
void PrintTo(Events events, std::ostream* out);
}

namespace evloom::test {

/// The events of each call of a callback.
using Calls = std::vector<Events>;

/// A watcher whose callback only takes notes.
template <typename W>
class Recorded {
public:
    explicit Recorded(Loop& loop)
        : watcher_{loop, [this](Events events) { calls_.push_back(events); }} {}

    W* operator->() noexcept { return &watcher_; }

    bool called() const noexcept { return !calls_.empty(); }
    /// The calls since the last take().
    Calls take() { return std::exchange(calls_, {}); }

private:
    Calls calls_;
    W watcher_;
};

/// Runs a loop that has the system's clock until `done` holds. Nothing else wakes the loop for ten
/// seconds, and then this fails, so it also finds a lost wake-up.
testing::AssertionResult run_until(Loop& loop, const std::function<bool()>& done);

/// Runs the loop until the watcher is called, and returns the calls; none if the time ran out.
template <typename W>
Calls next_calls(Loop& loop, Recorded<W>& recorded) {
    const bool in_time = run_until(loop, [&] { return recorded.called(); });
    return in_time ? recorded.take() : Calls{};
}

/// Runs a loop that has the system's clock for a moment, and fails if it spins.
testing::AssertionResult sleeps(Loop& loop);

} // namespace evloom::test
