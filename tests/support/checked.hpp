#pragma once

#include <cerrno>
#include <system_error>

namespace evloom::test {

/// Passes on the result of a system call, or throws errno if it is negative.
template <typename Result>
Result checked(Result result, const char* call) {
    if (result < 0) {
        throw std::system_error{errno, std::generic_category(), call};
    }
    return result;
}

} // namespace evloom::test
