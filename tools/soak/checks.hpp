#pragma once

#include <cerrno>
#include <stdexcept>
#include <system_error>

namespace soak {

inline void require(bool holds, const char* otherwise) {
    if (!holds) {
        throw std::runtime_error{otherwise};
    }
}

/// Passes on the result of a system call, or throws errno if it is negative.
template <typename Result>
Result checked(Result result, const char* call) {
    if (result < 0) {
        throw std::system_error{errno, std::generic_category(), call};
    }
    return result;
}

} // namespace soak
