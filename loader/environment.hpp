#pragma once

#include <evloom/export.hpp>

#include <string_view>

namespace evloom::loader {

inline constexpr const char* backend_variable = "EVLOOM_BACKEND";
inline constexpr const char* plugin_path_variable = "EVLOOM_PLUGIN_PATH";
inline constexpr const char* stats_variable = "EVLOOM_STATS";
inline constexpr const char* trace_variable = "EVLOOM_TRACE";
/// Keeps the files of those two from being emptied as a program starts. evrun empties them and sets
/// this, so that no process takes another's file for an old one.
inline constexpr const char* keep_variable = "EVLOOM_KEEP_FILES";

/// The value of a variable, which lasts until the environment changes. Empty, with a null data(),
/// if it is unset, or if the program has more privileges than the user who set it.
EVLOOM_API std::string_view trusted_variable(const char* name) noexcept;

} // namespace evloom::loader
