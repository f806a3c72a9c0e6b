#pragma once

// Random trials that come out the same in every run.

#include "tests/support/backends.hpp"

#include <functional>
#include <random>
#include <string>

namespace evloom::test {

class Random {
public:
    explicit Random(const std::string& seed) {
        std::seed_seq sequence(seed.begin(), seed.end());
        engine_.seed(sequence);
    }

    int below(std::size_t limit) { return static_cast<int>(engine_() % limit); }
    bool one_in(std::size_t count) { return below(count) == 0; }

    /// Below 2^bits ns, with every order of magnitude as likely as any other.
    Duration length(int bits) { return Duration{engine_() >> (63 - below(bits))}; }

private:
    std::mt19937_64 engine_;
};

/// The queues do not depend on the backend, so each backend tries seeds of its own.
class Seeded : public BackendTest {
protected:
    static void for_seeds(int count, const std::function<void(const std::string&)>& trial) {
        for (int i = 0; i < count && !HasFailure(); ++i) {
            const std::string seed = GetParam().name + std::to_string(i);
            SCOPED_TRACE("seed " + seed);
            trial(seed);
        }
    }
};

} // namespace evloom::test
