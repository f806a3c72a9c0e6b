#pragma once

#include "loader/selection.hpp"

#include <evloom/backends.hpp>

#include <functional>

namespace evloom::loader {

/// Puts a backend to use. If it throws std::system_error, the next backend gets its turn.
using Start = std::function<void(const evloom_backend&)>;

/// The native rule: a list in the wishes beats EVLOOM_BACKEND. The request refers to the wishes.
EVLOOM_API Request request_for(const Wishes& wishes);

/// Loads, probes and starts the candidates in `found` in order of preference, until one works.
BackendReport choose(BackendReport found, const Request& request, const Start& start);

/// The selected backend. Throws BackendError if there is none.
const evloom_backend& selected_or_throw(BackendReport report);

} // namespace evloom::loader
