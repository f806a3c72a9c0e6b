#pragma once

#include "loader/failure.hpp"

#include <optional>
#include <string>

namespace evloom::loader {

/// Finds the files that must not be handed to dlopen, which blocks on a FIFO and raises SIGBUS on a
/// truncated library.
std::optional<Failure> check_library_file(const std::string& path);

} // namespace evloom::loader
