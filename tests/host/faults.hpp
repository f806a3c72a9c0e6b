#pragma once

// Makes the allocations and system calls of this program, and of the libraries in it, fail.

#include <cstddef>

namespace evloom::test {

enum class Resource {
    /// malloc() and its kin; under a sanitizer, operator new.
    memory,
    /// Calls that make a descriptor, a registration or a thread.
    kernel,
};

/// Which requests are refused.
struct FaultPlan {
    Resource resource = Resource::memory;
    /// How many are granted first.
    std::size_t granted = 0;
    /// Whether all later ones are refused too.
    bool lasting = false;
    std::size_t refusals = 0;
};

/// While it exists, this thread's requests follow the plan.
class Faults {
public:
    explicit Faults(FaultPlan& plan) noexcept;
    Faults(const Faults&) = delete;
    Faults& operator=(const Faults&) = delete;
    ~Faults();
};

/// How many allocations of all threads have not been freed.
std::ptrdiff_t live_allocations() noexcept;

} // namespace evloom::test
