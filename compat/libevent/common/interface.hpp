#pragma once

// The headers of libevent_core as the drop-in sees them: whatever it defines of them is exported.
// Include this before any other header of libevent, and those others under the same pragma.

#include <evloom/detail/recorded_call.hpp>

#include <cstdarg>
#include <cstdio>

#include <netdb.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>

#pragma GCC visibility push(default)
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_struct.h>
#include <event2/event.h>
#include <event2/event_compat.h>
#include <event2/event_struct.h>
#include <event2/listener.h>
#include <event2/thread.h>
#include <event2/util.h>
// These two do not say so themselves.
extern "C" {
#include <event2/buffer_compat.h>
#include <event2/bufferevent_compat.h>
}
#pragma GCC visibility pop

// The drop-in calls the program through this, so that EVLOOM_STATS names the program's function.
using evloom::detail::call_recorded;

namespace evloom::libevent {

/// For a result that the program declines by passing null.
template <typename Value>
void store_if_wanted(Value* place, Value value) noexcept {
    if (place != nullptr) {
        *place = value;
    }
}

} // namespace evloom::libevent
