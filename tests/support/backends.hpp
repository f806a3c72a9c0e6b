#pragma once

#include <evloom/open_loop.hpp>

#include <gtest/gtest.h>

#include <iosfwd>
#include <string>
#include <vector>

namespace evloom::test {

/// A plugin that was built.
struct Backend {
    std::string name;
    /// The folder that holds its file.
    std::string folder;

    /// Asks for this backend and no other.
    Wishes wishes() const { return {.backend = name, .plugin_path = {folder}}; }
    /// Whether this kernel, or the container around it, denies what the backend needs. That is
    /// found out without the plugin, so a broken plugin fails its tests instead of skipping them.
    bool refused_by_system() const;
};

void PrintTo(const Backend& backend, std::ostream* out);

/// The plugins given to evloom_test_on_plugin() in CMake.
const std::vector<Backend>& built_backends();

/// The fixture of a suite that runs once on each backend:
///
///     EVLOOM_BACKEND_SUITE(TimerTest, BackendTest);
///     TEST_P(TimerTest, NeverFiresEarly) { Loop loop = open(); ... }
class BackendTest : public testing::TestWithParam<Backend> {
protected:
    /// Skips the test if the system refuses the backend.
    void SetUp() override;

    /// Opens a loop on the backend under test, loaded from its file.
    static Loop open(const LoopOptions& options = {});
};

} // namespace evloom::test

/// Defines the suite `name`, with a fixture derived from BackendTest, for every built backend.
#define EVLOOM_BACKEND_SUITE(name, ...)                                                            \
    using name = __VA_ARGS__; /* NOLINT(bugprone-macro-parentheses) */                             \
    INSTANTIATE_TEST_SUITE_P(, name, testing::ValuesIn(evloom::test::built_backends()),            \
                             testing::PrintToStringParamName{})
