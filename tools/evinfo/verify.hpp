#pragma once

#include "tools/evinfo/options.hpp"

#include <iosfwd>

namespace evloom::evinfo {

/// Runs the backend contract on the plugin that `options.wishes` names, printing each check as it
/// ends. Returns whether none failed. Throws std::runtime_error if there is no such plugin.
bool verify(std::ostream& out, const Options& options);

} // namespace evloom::evinfo
