// The promises of backend.h, as named checks that run against a plugin's table.
#pragma once

#include <evloom/backend.h>

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace evloom::contract {

class Rig;

struct Check {
    std::string_view name;
    /// What a plugin that passes is known to do.
    std::string_view promise;
    /// Throws if the promise is broken. It may change the process in any way.
    void (*body)(Rig&);
    /// The check applies only to plugins with these capabilities.
    std::uint32_t needs = 0;
};

struct Result {
    enum class Status { passed, failed, skipped };

    Status status = Status::passed;
    /// Why it failed or was skipped.
    std::string reason{};
};

/// All of them. If the first fails, the backend does not start here and the others say nothing new.
const std::vector<Check>& checks();

/// Runs a check in a child process, so a plugin that crashes or hangs just fails it. An event that
/// is due may take a quarter of `time_limit`. Throws std::system_error if there can be no child.
Result run(const Check& check, const evloom_backend& table, std::chrono::seconds time_limit);

} // namespace evloom::contract
