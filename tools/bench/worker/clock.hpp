#pragma once

#include <sys/types.h>

#include <chrono>

// The worker defines clock_gettime and gettimeofday, so every library can be put on one virtual
// clock without knowing it.

namespace bench {

using Nanos = std::chrono::nanoseconds;

/// From now on the libraries see time pass only through advance_clock(). Call it before a loop is
/// made.
void freeze_clock();
void advance_clock(Nanos step);

/// The true monotonic time, frozen clock or not.
Nanos real_time();
/// The processor time of this thread, or else of a process, the kernel's share included.
Nanos cpu_time(pid_t process = 0);

} // namespace bench
