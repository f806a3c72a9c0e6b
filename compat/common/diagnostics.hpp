#pragma once

// A drop-in's interface has no room for reasons, so they go to standard error.

#include <initializer_list>
#include <string_view>

namespace evloom::compat {

/// evrun sets it for --verbose.
inline constexpr const char* verbose_variable = "EVLOOM_VERBOSE";

/// Whether that variable was set, and not to 0, at the first call.
bool verbose() noexcept;

/// Writes "evloom: " and the parts as one line, in one call. Allocates nothing and keeps errno.
void say(std::initializer_list<std::string_view> parts) noexcept;

} // namespace evloom::compat
