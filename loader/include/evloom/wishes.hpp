#pragma once

#include <evloom/capabilities.hpp>

#include <string>
#include <vector>

namespace evloom {

/// Which backend a program wants.
struct Wishes {
    /// Names in order of preference, such as "io_uring,poll". "-name" excludes one, and "auto"
    /// stands for the rest by rank. If empty, EVLOOM_BACKEND is used, and failing that "auto".
    std::string backend{};
    Capabilities required = Capabilities::none;
    /// Absolute folders, searched before EVLOOM_PLUGIN_PATH and the installed plugins.
    std::vector<std::string> plugin_path{};
};

} // namespace evloom
