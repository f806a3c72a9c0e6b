#include "core/system/fork_count.hpp"

#include "core/system/kernel_error.hpp"

#include <pthread.h>

namespace evloom::core {

std::atomic<unsigned> forks_behind_this_process;

void count_forks() {
    [[maybe_unused]] static const bool once = [] {
        if (const int error =
                ::pthread_atfork(nullptr, nullptr, [] { ++forks_behind_this_process; })) {
            throw KernelError{error, "cannot register a fork handler"};
        }
        return true;
    }();
}

} // namespace evloom::core
