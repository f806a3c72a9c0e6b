#pragma once

#include <pthread.h>

namespace evloom::plugin {

/// Makes a cancellation point of a system call that bypasses the C library, so that pthread_cancel
/// ends a thread that sleeps in it. Keeps errno. `call` must do nothing else.
///
/// Not inlined, since the unwinder can pass a frame at any instruction only if it has no cleanups.
template <class Call>
[[gnu::noinline]] auto cancellable(Call call) {
    int former = PTHREAD_CANCEL_DEFERRED;
    // NOLINTNEXTLINE(cert-pos47-c,concurrency-thread-canceltype-asynchronous)
    ::pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &former);
    const auto result = call();
    ::pthread_setcanceltype(former, &former);
    return result;
}

} // namespace evloom::plugin
