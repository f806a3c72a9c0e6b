#pragma once

// Not part of the API.

#include <pthread.h>

namespace evloom::core {

/// While one exists, a request to cancel this thread waits. Calls such as read() and poll() would
/// act on it by unwinding the stack, which ends the process if they are made under noexcept.
class Uncancellable {
public:
    Uncancellable() noexcept { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &former_); }
    Uncancellable(const Uncancellable&) = delete;
    Uncancellable& operator=(const Uncancellable&) = delete;
    ~Uncancellable() { ::pthread_setcancelstate(former_, &former_); }

private:
    int former_ = PTHREAD_CANCEL_ENABLE;
};

} // namespace evloom::core
