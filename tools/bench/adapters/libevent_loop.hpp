#pragma once

#include "worker/harness.hpp"

#include <event2/event.h>

namespace bench {

struct LibeventLoop {
    explicit LibeventLoop(const std::string& backend) {
        const std::unique_ptr<event_config, void (*)(event_config*)> config{event_config_new(),
                                                                            event_config_free};
        bool supported = false;
        // Each call frees libevent's last list, which another thread may be reading.
        static const char** const methods = event_get_supported_methods();
        for (const char** method = methods; *method; ++method) {
            if (*method == backend) {
                supported = true;
            } else {
                event_config_avoid_method(config.get(), *method);
            }
        }
        raw = supported ? event_base_new_with_config(config.get()) : nullptr;
        if (raw == nullptr) {
            throw Unavailable{"cannot use " + backend};
        }
    }

    void run_once() const { event_base_loop(raw, EVLOOP_ONCE); }
    void run_nowait() const { event_base_loop(raw, EVLOOP_ONCE | EVLOOP_NONBLOCK); }
    void close() const { event_base_free(raw); }

    event_base* raw = nullptr;
};

} // namespace bench
