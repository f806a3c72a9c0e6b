#pragma once

#include "compat/libevent/common/interface.hpp"

#include <evloom/export.hpp>

namespace evloom::libevent {

/// A list of one entry with a copy of `address`, which evutil_freeaddrinfo() takes; null if there
/// is no memory. Such entries may be linked only to each other. `ai_canonname` may be set to a
/// duplicate(), and `ai_flags` must be left as it is.
EVLOOM_API evutil_addrinfo* make_addrinfo(const sockaddr* address, socklen_t size, int socket_type,
                                          int protocol) noexcept;

} // namespace evloom::libevent
