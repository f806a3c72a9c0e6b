#include "worker/clock.hpp"

#include <dlfcn.h>
#include <sys/time.h>

#include <ctime>
#include <system_error>

namespace bench {
namespace {

bool frozen = false;
Nanos virtual_time = std::chrono::hours{1};
// Kept ready, so that reading the virtual clock costs no division.
timespec virtual_reading{};

int read_real_clock(clockid_t clock, timespec* reading) {
    static const auto next =
        reinterpret_cast<decltype(&clock_gettime)>(dlsym(RTLD_NEXT, "clock_gettime"));
    return next(clock, reading);
}

Nanos real_reading(clockid_t clock) {
    timespec reading{};
    read_real_clock(clock, &reading);
    return std::chrono::seconds{reading.tv_sec} + Nanos{reading.tv_nsec};
}

} // namespace

void freeze_clock() {
    frozen = true;
    advance_clock({});
}

void advance_clock(Nanos step) {
    virtual_time += step;
    const auto seconds = std::chrono::floor<std::chrono::seconds>(virtual_time);
    virtual_reading = {seconds.count(), (virtual_time - seconds).count()};
}

Nanos real_time() {
    return real_reading(CLOCK_MONOTONIC);
}

Nanos cpu_time(pid_t process) {
    clockid_t clock = CLOCK_THREAD_CPUTIME_ID;
    if (const int error = process == 0 ? 0 : clock_getcpuclockid(process, &clock)) {
        throw std::system_error{error, std::generic_category(), "clock_getcpuclockid"};
    }
    return real_reading(clock);
}

} // namespace bench

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock,
                                                            timespec* reading) noexcept {
    if (!bench::frozen) {
        return bench::read_real_clock(clock, reading);
    }
    *reading = bench::virtual_reading;
    return 0;
}

extern "C" [[gnu::visibility("default")]] int gettimeofday(timeval* reading, void*) noexcept {
    timespec exact{};
    const int result = clock_gettime(CLOCK_REALTIME, &exact);
    *reading = {exact.tv_sec, exact.tv_nsec / 1000};
    return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
