#pragma once

#include <evloom/time.hpp>

namespace evloom::test {

/// A clock that moves only when it is told to. It starts at midnight, UTC.
class FakeClock final : public Clock {
public:
    TimePoint now() noexcept override { return now_; }
    WallTime wall_now() noexcept override { return wall_now_; }

    /// Lets time pass.
    void advance(Duration length) noexcept {
        now_ += length;
        wall_now_ += length;
    }

    /// Sets the date, forwards or backwards. No time passes.
    void step_wall(Duration length) noexcept { wall_now_ += length; }

private:
    TimePoint now_{std::chrono::hours{1}};
    WallTime wall_now_{std::chrono::days{20'000}};
};

} // namespace evloom::test
