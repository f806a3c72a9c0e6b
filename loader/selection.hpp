#pragma once

#include <evloom/backends.hpp>

#include <string_view>

namespace evloom::loader {

/// What is asked for, once the program's wishes and the environment have been weighed.
struct Request {
    std::string_view list{};
    Capabilities required = Capabilities::none;
    /// Where the list comes from, for messages.
    std::string_view origin = "the list";
};

/// Gives each candidate of `found` its verdict, and adds the absent ones at the end. The selected
/// one is the most wanted that is not known to be unfit, so it may yet have to be loaded and tried;
/// record the outcome in the report and select again. A pure function.
EVLOOM_API BackendReport select(BackendReport found, const Request& request);

bool has_verdict(const BackendReport& report, Verdict verdict) noexcept;

} // namespace evloom::loader
