// The evutil calls for clocks and dates.

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/common/memory.hpp"

#include <array>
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

// Not strftime, whose names depend on the locale.
int evutil_date_rfc1123(char* date, const size_t datelen, const struct tm* tm) {
    static constexpr std::array days{"Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"};
    static constexpr std::array months{"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                       "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    struct tm today {};
    if (tm == nullptr) {
        const std::time_t now = std::time(nullptr);
        tm = ::gmtime_r(&now, &today);
    }
    const auto day = static_cast<std::size_t>(tm->tm_wday);
    const auto month = static_cast<std::size_t>(tm->tm_mon);
    if (day >= days.size() || month >= months.size()) {
        return -1;
    }
    return evutil_snprintf(date, datelen, "%s, %02d %s %4lld %02d:%02d:%02d GMT", days[day],
                           tm->tm_mday, months[month], 1900LL + tm->tm_year, tm->tm_hour,
                           tm->tm_min, tm->tm_sec);
}
