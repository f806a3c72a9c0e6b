#pragma once

#include <evloom/backends.hpp>

#include <string>

namespace evloom::loader {

/// The absolute path of libevloom, free of links. A relative one is resolved against the working
/// directory, so ask before the program can change that. Empty if it cannot be told.
EVLOOM_API std::string own_location();

/// The name of a plugin file without its folder and ".so".
std::string stem_of(const std::string& path);

struct LoadResult {
    Candidate candidate;
    /// False if the fault may lie with the process, so that the same file could load next time.
    bool lasting;
};

/// Loads a plugin for good, or says why the file is passed over.
LoadResult load_plugin(const std::string& path);

/// For a table that is known to be sound.
Candidate describe_plugin(const evloom_backend& table, const std::string& path);

} // namespace evloom::loader
