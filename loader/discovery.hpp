#pragma once

#include <evloom/backends.hpp>

#include <functional>
#include <span>
#include <string>

namespace evloom::loader {

enum class Loading {
    /// evloom's own installed plugins are listed by name and rank, and loaded when they are needed.
    on_demand,
    everything,
    /// Everything, and what fails to load is not looked at again.
    everything_once,
};

/// Told the path of each file before it is looked at.
using FileObserver = std::function<void(const std::string&)>;

/// The folders and candidates on the search path, which starts with `plugin_path`. No backend is
/// tried and no verdict is given, except that files which are passed over have their `error` set.
EVLOOM_API BackendReport discover(std::span<const std::string> plugin_path, Loading loading,
                                  const FileObserver& observe = {});

} // namespace evloom::loader
