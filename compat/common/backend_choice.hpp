#pragma once

#include "loader/drop_in.hpp"

#include <string_view>

namespace evloom::compat {

/// Calls `start` on one backend after another, and throws, as loader::choose_for_drop_in() does.
/// `what` names the thing that is being started, as in "a libev loop", in the line for verbose().
void choose_backend(std::string_view what, const Wishes& wishes, const loader::Start& start);

/// The same, but if no backend works it says why on standard error and sets errno.
void start_on_backend(std::string_view what, const Wishes& wishes, const loader::Start& start);

} // namespace evloom::compat
