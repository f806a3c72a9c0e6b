#include <evloom/watcher.hpp>

#include "api/native_engine.hpp"

#include <algorithm>

namespace evloom {

using core::Access;

void Watcher::attach(Loop& loop) noexcept {
    data = Access::engine(loop).share_engine_ref();
}

Watcher::~Watcher() {
    if ((flags & boxed) != 0) {
        Release{}(stored<Box*>(this));
    }
    core::EngineRef::Release{}(&Access::engine_ref(*this));
}

Loop& Watcher::loop() const {
    return Access::engine(*this).owner();
}

void Watcher::set_priority(int level) noexcept {
    Head::priority = std::clamp(level, lowest_priority, highest_priority);
}

void Watcher::set_keeps_loop_alive(bool keeps) noexcept {
    if (active() && keeps != keeps_loop_alive()) {
        Access::engine_if_busy(*this)->add_references(keeps ? 1 : -1);
    }
    Access::set_flag(*this, background, !keeps);
}

void Watcher::feed(Events events) {
    Access::engine(*this).feed(*this, core::bits(events));
}

Events Watcher::clear_pending() noexcept {
    core::Engine* engine = Access::engine_if_busy(*this);
    return engine == nullptr ? Events::none : static_cast<Events>(engine->clear_pending(*this));
}

} // namespace evloom
