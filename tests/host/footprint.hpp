#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <string>

namespace evloom::test {

std::size_t thread_count();

/// The process's descriptors, threads and signal handlers and this thread's signal mask, as they
/// were at its construction.
class Footprint {
public:
    Footprint();

    testing::AssertionResult unchanged() const;

private:
    std::string description_;
    std::size_t threads_;
};

} // namespace evloom::test
