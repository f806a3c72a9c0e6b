#include <evloom/timer.hpp>

#include "core/native/native_engine.hpp"

#include <algorithm>

namespace evloom {
namespace {

using core::Access;

inline void set_deadline(core::Engine& engine, Timer& timer, core::Nanos deadline) {
    engine.pending().cancel(Access::head(timer));
    engine.start_timer(Access::head(timer), deadline);
}

[[noreturn]] void throw_negative_repeat() {
    throw std::invalid_argument{"evloom: a timer's repeat is negative"};
}

} // namespace

void Timer::start(Delay after, Delay repeat) {
    const core::Nanos now = Access::engine(*this).clock().read();
    start_at(TimePoint{Duration{core::plus(now, after.value().count())}}, repeat);
}

void Timer::start_at(Moment<std::chrono::steady_clock> deadline, Delay repeat) {
    core::Engine& engine = Access::engine(*this);
    if (repeat.value() != repeat_) {
        set_repeat(repeat);
    }
    set_deadline(engine, *this, deadline.since_epoch().count());
}

void Timer::postpone(Delay after) {
    core::Engine& engine = Access::engine(*this);
    set_deadline(engine, *this, core::plus(engine.clock().now(), after.value().count()));
}

void Timer::again() {
    if (repeat_ > Duration::zero()) {
        postpone(repeat_);
    } else {
        stop();
    }
}

void Timer::stop() noexcept {
    if (core::Engine* engine = Access::engine_if_busy(*this)) {
        engine->stop_timer(Access::head(*this));
    }
}

Duration Timer::remaining() const noexcept {
    if (!active()) {
        return {};
    }
    const core::Nanos left = Access::engine_if_busy(*this)->time_left(Access::head(*this));
    return Duration{std::max<core::Nanos>(left, 0)};
}

void Timer::set_repeat(Delay repeat) {
    if (repeat.value() < Duration::zero()) {
        throw_negative_repeat();
    }
    repeat_ = repeat.value();
    Access::set_flag(*this, core::Head::repeats, repeat_ > Duration::zero());
}

} // namespace evloom
