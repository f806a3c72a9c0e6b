#include "loader/environment.hpp"

#include <cstdlib>

#include <unistd.h>

namespace evloom::loader {

std::string_view trusted_variable(const char* name) noexcept {
#ifdef __linux__
    const char* value = ::secure_getenv(name);
#else
    const char* value = ::issetugid() != 0 ? nullptr : std::getenv(name);
#endif
    return value != nullptr ? value : std::string_view{};
}

} // namespace evloom::loader
