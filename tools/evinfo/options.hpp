#pragma once

#include <evloom/wishes.hpp>

#include <iosfwd>
#include <stdexcept>

namespace evloom::evinfo {

struct Options {
    enum class Action { report, help, version };

    Action action = Action::report;
    bool json = false;
    Wishes wishes;
};

/// A command line that makes no sense.
struct UsageError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Throws UsageError.
Options parse_options(int argc, const char* const* argv);

void print_help(std::ostream& out);

} // namespace evloom::evinfo
