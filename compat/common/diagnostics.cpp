#include "compat/common/diagnostics.hpp"

#include "loader/environment.hpp"

#include <evloom/detail/uncancellable.hpp>

#include <array>
#include <cerrno>

#include <unistd.h>

namespace evloom::compat {

bool verbose() noexcept {
    static const bool asked = [] {
        const std::string_view value = loader::trusted_variable(verbose_variable);
        return !value.empty() && value != "0";
    }();
    return asked;
}

void say(std::initializer_list<std::string_view> parts) noexcept {
    constexpr std::string_view prefix = "evloom: ";
    std::array<char, 2048> line;
    std::size_t size = prefix.copy(line.data(), prefix.size());
    for (std::string_view part : parts) {
        // The engine's exceptions bring the prefix with them.
        part.remove_prefix(part.starts_with(prefix) ? prefix.size() : 0);
        size += part.copy(line.data() + size, line.size() - 1 - size);
    }
    line[size++] = '\n';

    const int error = errno;
    const core::Uncancellable guard;
    [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), size);
    errno = error;
}

} // namespace evloom::compat
