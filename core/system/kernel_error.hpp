#pragma once

#include <evloom/export.hpp>

#include <string>
#include <system_error>

namespace evloom::core {

/// A failure of the engine itself. The type lets a face tell it from what a callback throws.
class EVLOOM_API KernelError : public std::system_error {
public:
    KernelError(int error, const std::string& attempt)
        : std::system_error{error, std::generic_category(), "evloom: " + attempt} {}
};

} // namespace evloom::core
