#pragma once

#include "tools/evinfo/options.hpp"

#include <iosfwd>

namespace evloom::evinfo {

/// Times a few workloads on each usable backend, and prints a table. Returns whether every one of
/// them got through. Throws std::runtime_error if no backend is usable.
bool bench(std::ostream& out, const Options& options);

} // namespace evloom::evinfo
