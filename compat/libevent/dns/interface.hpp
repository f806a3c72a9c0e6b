#pragma once

// The headers of evdns as the drop-in sees them, and its log.

#include "compat/libevent/common/interface.hpp"

#include <netinet/in.h>

#pragma GCC visibility push(default)
#include <event2/dns.h>
#include <event2/dns_compat.h>
#include <event2/dns_struct.h>
#pragma GCC visibility pop

namespace evloom::libevent::dns {

/// Tells the function of evdns_set_log_fn(), or else libevent's log. No lock may be held.
[[gnu::format(printf, 2, 3)]] void tell(int severity, const char* format, ...) noexcept;

} // namespace evloom::libevent::dns
