#pragma once

#include <evloom/capabilities.hpp>
#include <evloom/export.hpp>
#include <evloom/loop.hpp>
#include <evloom/loop_options.hpp>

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

/// Opens a loop on the first backend that is wished for and works here. Safe from any thread.
/// Throws std::system_error, or a subclass, with what was tried and why each failed.
EVLOOM_API Loop open_loop(const Wishes& wishes = {}, const LoopOptions& options = {});

} // namespace evloom
