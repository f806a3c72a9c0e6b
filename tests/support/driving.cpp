#include "tests/support/driving.hpp"

#include <evloom/timer.hpp>

#include <ostream>

namespace evloom {

void PrintTo(Events events, std::ostream* out) {
    *out << "0x" << std::hex << static_cast<std::uint32_t>(events) << std::dec;
}

namespace test {

using namespace std::chrono_literals;

testing::AssertionResult run_until(Loop& loop, const std::function<bool()>& done) {
    Timer patience{loop, [] {}};
    patience.start(10s);
    while (!done()) {
        loop.run_once();
        if (!patience.active()) {
            return testing::AssertionFailure() << "still waiting after 10 s";
        }
    }
    return testing::AssertionSuccess();
}

testing::AssertionResult sleeps(Loop& loop) {
    const std::uint64_t before = loop.iteration();
    Timer moment{loop, [] {}};
    moment.start(10ms);
    while (moment.active()) {
        loop.run_once();
    }
    const std::uint64_t iterations = loop.iteration() - before;
    if (iterations > 8) {
        return testing::AssertionFailure() << iterations << " iterations in 10 ms";
    }
    return testing::AssertionSuccess();
}

} // namespace test
} // namespace evloom
