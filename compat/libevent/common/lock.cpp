// The evthread calls that set how locks are made.

#include "compat/libevent/common/lock.hpp"

#include <tuple>

namespace evloom::libevent {

Threading threading;

namespace {

auto functions_of(const evthread_lock_callbacks& set) {
    return std::tuple{set.alloc, set.free, set.lock, set.unlock};
}

auto functions_of(const evthread_condition_callbacks& set) {
    return std::tuple{set.alloc_condition, set.free_condition, set.signal_condition,
                      set.wait_condition};
}

/// Locks that exist could not be used with other functions, so a set is taken only once.
template <typename Callbacks>
int install(Callbacks& installed, const Callbacks* offered, const char* kind) {
    const bool in_use = functions_of(installed) != functions_of(Callbacks{});
    if (in_use && (offered == nullptr || functions_of(*offered) != functions_of(installed))) {
        log(EVENT_LOG_WARN, "the %s callbacks cannot be changed once they are set", kind);
        return offered == nullptr ? 0 : -1;
    }
    if (offered == nullptr) {
        return 0;
    }
    if (!std::apply([](auto... each) { return (... && each); }, functions_of(*offered))) {
        return -1;
    }
    installed = *offered;
    return 0;
}

} // namespace
} // namespace evloom::libevent

int evthread_set_lock_callbacks(const evthread_lock_callbacks* callbacks) {
    return evloom::libevent::install(evloom::libevent::threading.locks, callbacks, "lock");
}

int evthread_set_condition_callbacks(const evthread_condition_callbacks* callbacks) {
    return evloom::libevent::install(evloom::libevent::threading.conditions, callbacks,
                                     "condition");
}

void evthread_set_id_callback(unsigned long (*id_fn)()) {
    evloom::libevent::threading.thread_id = id_fn;
}

void evthread_enable_lock_debugging() {
    evloom::libevent::threading.checks_unlocking = true;
}

void evthread_enable_lock_debuging() {
    evthread_enable_lock_debugging();
}
