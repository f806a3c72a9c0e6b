#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <stdexcept>

#include <seccomp.h>

namespace evloom::test {

/// From now on this process, and what it starts, meets `action` at each of the system calls.
inline void filter_calls(std::uint32_t action, std::initializer_list<const char*> calls) {
    const std::unique_ptr<void, void (*)(void*)> filter{::seccomp_init(SCMP_ACT_ALLOW),
                                                        ::seccomp_release};
    bool done = true;
    for (const char* call : calls) {
        const int number = ::seccomp_syscall_resolve_name(call);
        done = done && ::seccomp_rule_add(filter.get(), action, number, 0) == 0;
    }
    if (!done || ::seccomp_load(filter.get()) != 0) {
        throw std::runtime_error{"cannot install a seccomp filter"};
    }
}

} // namespace evloom::test
