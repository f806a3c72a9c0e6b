#pragma once

#include <cstdint>
#include <ctime>

namespace evloom::plugin {

/// Splits a timeout that is not negative into a `timespec`, or into the kernel's own kind of it.
template <class Timespec = timespec>
constexpr Timespec to_timespec(std::int64_t timeout_ns) {
    constexpr std::int64_t second = 1'000'000'000;
    Timespec result{};
    result.tv_sec = static_cast<decltype(result.tv_sec)>(timeout_ns / second);
    result.tv_nsec = static_cast<decltype(result.tv_nsec)>(timeout_ns % second);
    return result;
}

} // namespace evloom::plugin
