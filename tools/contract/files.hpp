// Files to watch. All are non-blocking, and every function throws if the system refuses.
#pragma once

#include <evloom/descriptor.hpp>

#include <chrono>
#include <stdexcept>
#include <vector>

namespace evloom::contract {

using Fd = Descriptor;

/// This system cannot set a check up, which says nothing about the plugin.
struct Skipped : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// What is written to `far` can be read from `near`.
struct Ends {
    Fd near;
    Fd far;
};

Ends open_pipe();
Ends open_sockets();
/// These four throw Skipped where there is no loopback, pseudo-terminal, or temporary folder.
Ends open_connection();
Ends open_terminal();
Ends open_fifo();
Fd open_regular_file();
Fd open_null_device();

Fd duplicate(const Fd& fd, int lowest = 0);
/// Closes the file behind `number`, and puts the other one there.
void replace(int number, const Fd& file);

/// Writes a line feed, which also completes a terminal's line.
void put(const Fd& fd);
/// Writes until there is no more room.
void fill(const Fd& fd);
/// Reads all that there is, and returns whether the end of the file came.
bool drain(const Fd& fd);
bool turns_readable(int fd, std::chrono::milliseconds within);

/// The open descriptors with low numbers, in order.
std::vector<int> open_descriptors();
/// Sets the soft limit. Throws Skipped if the hard one is lower.
void limit_descriptors(int count);

} // namespace evloom::contract
