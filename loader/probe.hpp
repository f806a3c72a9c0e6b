#pragma once

#include "loader/failure.hpp"

#include <evloom/backend.h>
#include <evloom/export.hpp>

#include <optional>

namespace evloom::loader {

/// Tries a backend out: an instance has to report a pipe that was written to.
EVLOOM_API std::optional<Failure> probe(const evloom_backend& backend);

} // namespace evloom::loader
