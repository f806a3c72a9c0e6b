#pragma once

#include <gtest/gtest.h>

#include <functional>

namespace evloom::test {

/// Runs `body` in a forked child, where it may wreck the process, and waits for it. It fails if an
/// assertion in the body does, or if the body throws, crashes or hangs:
///
///     EXPECT_TRUE(passes_in_child([&] { close(0); EXPECT_EQ(...); }));
testing::AssertionResult passes_in_child(const std::function<void()>& body);

} // namespace evloom::test
