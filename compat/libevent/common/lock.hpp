#pragma once

// Locks made of the program's evthread callbacks.

#include "compat/libevent/common/log.hpp"

#include <evloom/export.hpp>

#include <utility>

namespace evloom::libevent {

/// All null until the program sets them.
struct Threading {
    evthread_lock_callbacks locks;
    evthread_condition_callbacks conditions;
    unsigned long (*thread_id)();
    bool checks_unlocking;
};

EVLOOM_API extern Threading threading;

/// A recursive lock, for std::scoped_lock. Until it is enabled or shares another, it does nothing.
class Lock {
public:
    Lock() noexcept = default;
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
        if (owned_ && threading.locks.free != nullptr) {
            threading.locks.free(handle_, EVTHREAD_LOCKTYPE_RECURSIVE);
        }
    }

    /// False if the program has set no lock callbacks, or they fail.
    bool enable() noexcept {
        if (handle_ == nullptr && threading.locks.alloc != nullptr) {
            handle_ = threading.locks.alloc(EVTHREAD_LOCKTYPE_RECURSIVE);
            owned_ = handle_ != nullptr;
        }
        return handle_ != nullptr;
    }

    /// Stands for somebody else's lock, which must outlive it. For one that is not enabled.
    void share(void* handle) noexcept { handle_ = handle; }

    /// What the callbacks know it by; null if it does nothing.
    void* handle() const noexcept { return handle_; }

    void lock() const noexcept {
        if (handle_ != nullptr) [[unlikely]] {
            threading.locks.lock(0, handle_);
        }
    }
    bool try_lock() const noexcept {
        return handle_ == nullptr || threading.locks.lock(EVTHREAD_TRY, handle_) == 0;
    }
    void unlock() const noexcept {
        if (handle_ != nullptr) [[unlikely]] {
            if (threading.locks.unlock(0, handle_) != 0 && threading.checks_unlocking) {
                report_misuse("unlock", "this thread does not hold the lock");
            }
        }
    }

private:
    void* handle_ = nullptr;
    bool owned_ = false;
};

} // namespace evloom::libevent
