#pragma once

#include <chrono>
#include <iosfwd>

namespace soak {

struct Settings {
    std::chrono::seconds length{};
    int connections = 0;
    /// The mean time between two messages of one connection.
    std::chrono::seconds pause{};
};

/// Runs the soak and prints its totals. Throws at the first fault.
void run(const Settings& settings, std::ostream& out);

} // namespace soak
