#pragma once

#include <chrono>
#include <stdexcept>
#include <type_traits>

namespace evloom {

using Duration = std::chrono::nanoseconds;
/// A moment on the clock that timers follow. Setting the system's date does not move it.
using TimePoint = std::chrono::time_point<std::chrono::steady_clock, Duration>;
/// A moment on the calendar, which periodics follow.
using WallTime = std::chrono::time_point<std::chrono::system_clock, Duration>;

/// A parameter that takes any std::chrono duration without wrapping. What nanoseconds cannot hold
/// (292 years) saturates, and NaN throws std::invalid_argument.
class Delay {
public:
    constexpr Delay() noexcept = default;

    template <typename Rep, typename Period>
    constexpr Delay(std::chrono::duration<Rep, Period> length) : value_{saturate(length)} {}

    constexpr Duration value() const noexcept { return value_; }

private:
    static constexpr Duration saturate(Duration length) noexcept { return length; }

    template <typename Rep, typename Period>
    static constexpr Duration saturate(std::chrono::duration<Rep, Period> length) {
        const double estimate = std::chrono::duration<double, std::nano>{length}.count();
        constexpr double limit = 9.2e18;
        if (estimate > -limit && estimate < limit) {
            return std::chrono::ceil<Duration>(length);
        }
        if (estimate >= limit) {
            return Duration::max();
        }
        if (estimate <= -limit) {
            return Duration::min();
        }
        throw std::invalid_argument{"evloom: a duration is NaN"};
    }

    Duration value_{};
};

/// A parameter that takes any time point of the clock `C`, and saturates like Delay.
template <typename C>
class Moment {
public:
    constexpr Moment() noexcept = default;

    template <typename D>
    constexpr Moment(std::chrono::time_point<C, D> when) : since_epoch_{when.time_since_epoch()} {}

    constexpr Duration since_epoch() const noexcept { return since_epoch_.value(); }

private:
    Delay since_epoch_;
};

/// Stands in for the system's clocks, so that a test or a simulation can move time. The loop still
/// blocks in real time, so drive it with Loop::run_nowait().
class Clock {
public:
    virtual ~Clock() = default;

    /// Never goes back.
    virtual TimePoint now() noexcept = 0;
    virtual WallTime wall_now() noexcept = 0;
};

} // namespace evloom
