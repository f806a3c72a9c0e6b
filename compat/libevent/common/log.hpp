#pragma once

#include "compat/libevent/common/interface.hpp"

#include <evloom/detail/uncancellable.hpp>
#include <evloom/export.hpp>

#include <cerrno>
#include <exception>
#include <system_error>

namespace evloom::libevent {

/// Tells the program's log callback, or standard error if there is none or it throws. Keeps errno.
[[gnu::format(printf, 2, 3)]] EVLOOM_API void log(int severity, const char* format, ...) noexcept;

/// For the debug modes, in which a program has asked to be ended at a misuse. Logs an error, and
/// calls the fatal callback with the status. Then it exits, or aborts if a check failed and there
/// is no callback.
inline constexpr int check_failed = static_cast<int>(0xdeaddead);
[[noreturn]] EVLOOM_API void end_for_misuse(const char* function, const char* problem,
                                            int status = check_failed) noexcept;

inline int errno_of(std::error_code error) noexcept {
    const std::error_condition cause = error.default_error_condition();
    return cause.category() == std::generic_category() ? cause.value() : EIO;
}

/// Logs why a call failed, and sets errno to match.
EVLOOM_API void report(const std::exception& failure) noexcept;

/// Calls the program from where no exception can pass, such as a destructor. What it throws is
/// dropped, with a warning, and a request to cancel the thread waits.
template <typename Call>
void contained(const char* callback_name, Call call) noexcept {
    const core::Uncancellable guard;
    try {
        call();
    } catch (...) {
        log(EVENT_LOG_WARN, "an exception from %s is dropped", callback_name);
    }
}

/// Keeps our exceptions from C callers: returns `failed` if `body` throws one. Call the program
/// outside of it where possible, so that its own exceptions pass as they do with libevent.
template <typename Result, typename Body>
Result or_else(Result failed, Body body) {
    try {
        return body();
    } catch (const std::exception& failure) {
        report(failure);
        return failed;
    }
}

/// or_else() for a `body` without a result: 0, or -1 if it throws.
template <typename Body>
int zero_or_failure(Body body) {
    return or_else(-1, [&] {
        body();
        return 0;
    });
}

/// or_else() for making an object: null if that throws.
template <typename Object, typename... Arguments>
Object* new_or_null(Arguments&&... arguments) {
    return or_else<Object*>(nullptr, [&] { return new Object{arguments...}; });
}

} // namespace evloom::libevent
