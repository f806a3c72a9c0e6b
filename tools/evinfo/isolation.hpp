#pragma once

#include "loader/failure.hpp"

#include <chrono>
#include <functional>
#include <optional>

namespace evloom::evinfo {

using Trial = std::function<std::optional<loader::Failure>()>;

/// Runs a trial in a child process, so that a crash, a hang or a seccomp filter that kills is just
/// another failure. Throws std::system_error if there can be no child.
std::optional<loader::Failure> run_isolated(const Trial& trial, std::chrono::seconds time_limit);

} // namespace evloom::evinfo
