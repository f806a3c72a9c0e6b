#pragma once

#include <evloom/net/process.hpp>

#include <array>

namespace evloom::net {

/// One descriptor, or none, for each of a child's standard streams.
using Streams = std::array<Descriptor, 3>;

/// Checks the command and starts its program, which the caller must reap. `pipes` gets the host's
/// ends. Throws like Process.
pid_t start_command(const Command& command, Streams& pipes);

/// A program in the form that the system starts it.
struct SpawnRequest {
    const char* path;
    char* const* arguments;
    char* const* environment;
    /// Null for the host's folder.
    const char* folder;
    /// What become descriptors 0, 1 and 2. Each is above 2, so no move overwrites another.
    const Streams& streams;
    bool own_group;
};

/// Starts the program without copying the host's page tables. The child has default signal
/// dispositions, an empty mask and no further descriptors. Returns 0 or an errno.
int spawn_program(const SpawnRequest& request, pid_t& pid) noexcept;

} // namespace evloom::net
