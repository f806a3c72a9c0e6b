#pragma once

#include <evloom/export.hpp>

#include <atomic>

namespace evloom::core {

EVLOOM_API extern std::atomic<unsigned> forks_behind_this_process;

/// Changes in the child of each fork(), and never in the parent. Async-signal-safe.
inline unsigned fork_count() noexcept {
    return forks_behind_this_process.load(std::memory_order_relaxed);
}

/// Makes fork_count() work from now on. Throws KernelError.
void count_forks();

} // namespace evloom::core
