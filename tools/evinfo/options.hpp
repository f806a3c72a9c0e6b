#pragma once

#include <evloom/wishes.hpp>

#include <chrono>
#include <iosfwd>
#include <stdexcept>

namespace evloom::evinfo {

struct Options {
    enum class Action { report, verify, bench, help, version };

    Action action = Action::report;
    bool json = false;
    /// To verify a plugin, `backend` is its name.
    Wishes wishes;
    /// How long anything that a plugin takes part in may last.
    std::chrono::seconds time_limit{5};
};

/// A command line that makes no sense.
struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Throws UsageError.
Options parse_options(int argc, const char* const* argv);

void print_help(std::ostream& out);

} // namespace evloom::evinfo
