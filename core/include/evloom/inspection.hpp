#pragma once

#include <evloom/events.hpp>
#include <evloom/export.hpp>
#include <evloom/time.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace evloom {

// Exported, or clang would hide each PhaseWatcher for the type of its argument.
enum class EVLOOM_API WatcherKind : std::uint8_t {
    io,
    timer,
    periodic,
    signal,
    child,
    stat,
    idle,
    prepare,
    check,
    embed,
    fork,
    cleanup,
    async,
};

inline constexpr std::size_t watcher_kind_count = 13;

/// Such as "timer". The text is static.
EVLOOM_API std::string_view name_of(WatcherKind kind) noexcept;

/// Totals since the loop was opened.
struct Counters {
    std::uint64_t iterations = 0;
    /// Events handed to callbacks.
    std::uint64_t events = 0;
    /// Time spent blocked in the kernel.
    Duration waiting{};
    /// Time spent on callbacks.
    Duration working{};
    std::uint64_t timers_fired = 0;
    /// From each timer's deadline until the loop noticed it.
    Duration total_timer_lateness{};
    Duration worst_timer_lateness{};
    /// How often the kernel state was made anew: after a fork, for a switch, or to repair it.
    std::uint64_t rebuilds = 0;
};

/// How many watchers of each kind are active.
struct WatcherCounts {
    std::array<std::size_t, watcher_kind_count> by_kind{};

    std::size_t operator[](WatcherKind kind) const {
        return by_kind.at(static_cast<std::size_t>(kind));
    }
};

/// One active watcher.
struct WatcherInfo {
    WatcherKind kind{};
    /// The address of the watcher object, for telling watchers apart.
    const void* address = nullptr;
    /// What it waits for, such as "fd 7, read" or "due in 1500 ms".
    std::string detail;
};

/// A callback that took too long.
struct SlowCallback {
    /// The address of the watcher object, which the callback may have destroyed.
    const void* address = nullptr;
    Events events{};
    Duration took{};
};

} // namespace evloom
