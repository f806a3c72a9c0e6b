// The evutil calls for clocks and dates.

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/common/memory.hpp"
#include "net/http/date.hpp"

#include <ctime>

struct evutil_monotonic_timer : evloom::libevent::Hooked {
    clockid_t clock = CLOCK_MONOTONIC;
};

evutil_monotonic_timer* evutil_monotonic_timer_new() {
    return evloom::libevent::or_else<evutil_monotonic_timer*>(
        nullptr, [] { return new evutil_monotonic_timer; });
}

void evutil_monotonic_timer_free(evutil_monotonic_timer* timer) {
    delete timer;
}

int evutil_configure_monotonic_time([[maybe_unused]] evutil_monotonic_timer* timer,
                                    [[maybe_unused]] int flags) {
#ifdef CLOCK_MONOTONIC_COARSE
    const bool precise = (flags & (EV_MONOT_PRECISE | EV_MONOT_FALLBACK)) != 0;
    timer->clock = precise ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE;
#endif
    return 0;
}

int evutil_gettime_monotonic(evutil_monotonic_timer* timer, timeval* tp) {
    timespec now{};
    if (::clock_gettime(timer->clock, &now) != 0) {
        return -1;
    }
    *tp = {now.tv_sec, static_cast<suseconds_t>(now.tv_nsec / 1000)};
    return 0;
}

int evutil_date_rfc1123(char* date, const size_t datelen, const struct tm* tm) {
    struct tm today {};
    if (tm == nullptr) {
        const std::time_t now = std::time(nullptr);
        tm = ::gmtime_r(&now, &today);
    }
    if (tm->tm_wday < 0 || tm->tm_wday > 6 || tm->tm_mon < 0 || tm->tm_mon > 11) {
        return -1;
    }
    return evutil_snprintf(date, datelen, "%s", evloom::net::http::wire::date_text(*tm).data());
}
