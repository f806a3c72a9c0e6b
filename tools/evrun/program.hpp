#pragma once

#include <stdexcept>
#include <string>

namespace evloom::evrun {

/// The program cannot be run on the drop-ins.
struct ProgramError : std::runtime_error {
    /// For a failure with this errno value.
    ProgramError(const std::string& program, int error);
    ProgramError(const std::string& program, const std::string& reason);

    bool not_found = false;
};

/// The file that execvp() would run. Throws ProgramError.
std::string find_program(const std::string& name);

/// Throws ProgramError if the file gains privileges, since the dynamic linker then ignores the
/// environment.
void refuse_if_privileged(const std::string& path);

} // namespace evloom::evrun
