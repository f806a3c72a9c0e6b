#pragma once

// The headers of evhttp as the drop-in sees them: whatever it defines of them is exported.

#include "compat/libevent/common/interface.hpp"

#pragma GCC visibility push(default)
#include <event2/http.h>
#include <event2/http_compat.h>
#include <event2/http_struct.h>
#include <event2/keyvalq_struct.h>
#pragma GCC visibility pop

namespace evloom::net::http::wire {}

namespace evloom::libevent::http {
namespace wire = net::http::wire;
}
