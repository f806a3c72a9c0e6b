// Files to watch. All are non-blocking, and every function throws if the system refuses.
#pragma once

#include <evloom/descriptor.hpp>

#include <chrono>
#include <stdexcept>
#include <vector>

namespace evloom::contract {

/// This system cannot set a check up, which says nothing about the plugin.
struct Skipped : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// What is written to `far` can be read from `near`.
struct Ends {
    Descriptor near;
    Descriptor far;
};

Ends open_pipe();
Ends open_sockets();
/// These four throw Skipped where there is no loopback, pseudo-terminal, or temporary folder.
Ends open_connection();
Ends open_terminal();
Ends open_fifo();
Descriptor open_regular_file();
Descriptor open_null_device();

Descriptor duplicate(const Descriptor& fd, int lowest = 0);
/// Closes the file behind `number`, and puts the other one there.
void replace(int number, const Descriptor& file);

/// Writes a line feed, which also completes a terminal's line.
void put(const Descriptor& fd);
/// Writes until there is no more room.
void fill(const Descriptor& fd);
/// Reads all that there is, and returns whether the end of the file came.
bool drain(const Descriptor& fd);
bool turns_readable(int fd, std::chrono::milliseconds within);

/// The open descriptors with low numbers, in order.
std::vector<int> open_descriptors();
/// Sets the soft limit. Throws Skipped if the hard one is lower.
void limit_descriptors(int count);

} // namespace evloom::contract
