#pragma once

#include "tests/support/backends.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/fake_clock.hpp"

#include <memory>

namespace evloom::test {

/// The fixture of a suite whose tests each get a loop on the backend under test.
class LoopTest : public BackendTest {
protected:
    void SetUp() override {
        BackendTest::SetUp();
        if (!IsSkipped()) {
            loop_ = std::make_unique<Loop>(open());
        }
    }

    Loop& loop() { return *loop_; }
    void destroy_loop() { loop_.reset(); }

    testing::AssertionResult until(const std::function<bool()>& done) {
        return run_until(loop(), done);
    }

    /// Gives the loop every chance to do what a test expects it not to.
    void spin() {
        for (int i = 0; i < 50; ++i) {
            loop().run_nowait();
        }
    }

    /// Starts over on a loop whose time moves only with pass().
    void fake_time() { loop_ = std::make_unique<Loop>(open({.clock = &clock_})); }

    void pass(Duration length) {
        spin();
        clock_.advance(length);
        spin();
    }

private:
    FakeClock clock_;
    std::unique_ptr<Loop> loop_;
};

} // namespace evloom::test
