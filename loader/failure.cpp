#include "loader/failure.hpp"

#include <cerrno>
#include <utility>

namespace evloom::loader {
namespace {

// What a kernel or a sandbox refuses with. POSIX has no call that names an errno value.
constexpr std::pair<int, std::string_view> errno_names[] = {
    {EPERM, "EPERM"},   {ENOSYS, "ENOSYS"}, {EACCES, "EACCES"},   {ENOMEM, "ENOMEM"},
    {EMFILE, "EMFILE"}, {ENFILE, "ENFILE"}, {EINVAL, "EINVAL"},   {ENOENT, "ENOENT"},
    {EAGAIN, "EAGAIN"}, {ENOSPC, "ENOSPC"}, {ENOTSUP, "ENOTSUP"}, {ENOTDIR, "ENOTDIR"},
};

std::string errno_name(int error_number) {
    for (const auto& [number, name] : errno_names) {
        if (number == error_number) {
            return std::string{name};
        }
    }
    return "errno " + std::to_string(error_number);
}

} // namespace

Failure failed_call(std::string_view what, int error_number) {
    const std::error_code error{error_number, std::generic_category()};
    return {error,
            std::string{what} + ": " + error.message() + " (" + errno_name(error_number) + ")"};
}

void throw_if_out_of_descriptors(const Failure& failure, std::string_view subject) {
    if (failure.error == std::errc::too_many_files_open ||
        failure.error == std::errc::too_many_files_open_in_system) {
        throw std::system_error{failure.error, "no descriptor left for " + std::string{subject}};
    }
}

} // namespace evloom::loader
