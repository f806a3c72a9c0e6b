#pragma once

#include "compat/libevent/common/memory.hpp"
#include "compat/libevent/event/event.hpp"

#include <string>
#include <vector>

namespace evloom::libevent {

/// After how much work the loop looks for events again.
struct DispatchLimits {
    Nanos time = core::never;
    int callbacks = std::numeric_limits<int>::max();
    /// More urgent priorities, which have smaller numbers, have no limits.
    int from_priority = EVENT_MAX_PRIORITIES;
};

} // namespace evloom::libevent

struct event_config : evloom::libevent::Hooked {
    std::pmr::vector<std::pmr::string> avoided{evloom::libevent::hooked_memory()};
    int features = 0;
    int flags = 0;
    evloom::libevent::DispatchLimits limits;
};
