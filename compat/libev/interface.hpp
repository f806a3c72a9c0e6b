#pragma once

// <ev.h> as the library itself sees it.

// Frees the name ev_loop.
#define EV_COMPAT3 0
// Cancelling a thread unwinds its stack, also through ev_sleep() or a program's hook. Under
// noexcept that would end the process.
#define EV_NOEXCEPT

#include "compat/libev/include/ev.h"
