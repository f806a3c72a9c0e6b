#include "tools/evrun/program.hpp"

#include <cerrno>
#include <cstdlib>
#include <sstream>
#include <system_error>

#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <sys/xattr.h>
#endif

namespace evloom::evrun {
namespace {

/// 0, or the errno value that says why the file cannot be run.
int obstacle_to_running(const std::string& path) {
    struct stat file {};
    if (::stat(path.c_str(), &file) != 0 || ::access(path.c_str(), X_OK) != 0) {
        return errno;
    }
    return S_ISDIR(file.st_mode) ? EISDIR : 0;
}

bool gains_capabilities([[maybe_unused]] const std::string& path) {
#ifdef __linux__
    return ::getuid() != 0 && ::getxattr(path.c_str(), "security.capability", nullptr, 0) > 0;
#else
    return false;
#endif
}

} // namespace

ProgramError::ProgramError(const std::string& program, const std::string& reason)
    : std::runtime_error{"cannot run \"" + program + "\": " + reason} {}

ProgramError::ProgramError(const std::string& program, int error)
    : ProgramError{program, std::generic_category().message(error)} {
    not_found = error == ENOENT;
}

std::string find_program(const std::string& name) {
    if (name.empty() || name.find('/') != std::string::npos) {
        if (const int error = obstacle_to_running(name)) {
            throw ProgramError{name, error};
        }
        return name;
    }
    const char* variable = std::getenv("PATH");
    std::istringstream folders{std::string{variable != nullptr ? variable : "/bin:/usr/bin"} + ':'};
    int error = ENOENT;
    for (std::string folder; std::getline(folders, folder, ':');) {
        std::string path = (folder.empty() ? "." : folder) + '/' + name;
        const int obstacle = obstacle_to_running(path);
        if (obstacle == 0) {
            return path;
        }
        error = obstacle == EACCES && ::access(path.c_str(), F_OK) == 0 ? EACCES : error;
    }
    throw ProgramError{name, error};
}

void refuse_if_privileged(const std::string& path) {
    struct stat file {};
    if (::stat(path.c_str(), &file) != 0) {
        throw ProgramError{path, errno};
    }
    std::string reason;
    if ((file.st_mode & S_ISUID) != 0) {
        reason = "it is set-uid";
    } else if ((file.st_mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP)) {
        reason = "it is set-gid";
    } else if (gains_capabilities(path)) {
        reason = "it has file capabilities";
    } else {
        return;
    }
    throw ProgramError{path, reason + ", so the dynamic linker would ignore the drop-ins"};
}

} // namespace evloom::evrun
