#pragma once

#include <evloom/descriptor.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace evloom::test {

/// Connected Unix stream sockets, non-blocking and close-on-exec.
struct SocketPair {
    SocketPair();

    Descriptor near;
    Descriptor far;
};

/// Non-blocking and close-on-exec.
struct Pipe {
    Pipe();

    Descriptor reader;
    Descriptor writer;
};

/// A close-on-exec copy on the first free number from `lowest` on.
Descriptor duplicate(const Descriptor& fd, int lowest = 0);
/// Closes the file behind `number`, and puts the other one there.
void reuse(const Descriptor& number, const Descriptor& file);
/// Sets how many descriptors the process may have. False if the hard limit is lower.
bool set_descriptor_limit(std::size_t count);

/// Writes all of `bytes` in one call, or throws.
void put(const Descriptor& fd, std::string_view bytes = "x");
/// Reads until the end of the file, or until a read would block.
std::string drain(const Descriptor& fd);
/// Writes to a non-blocking descriptor until it takes no more, and returns how much it took.
std::size_t fill(const Descriptor& fd);
/// Waits for any of poll()'s `events`, a hang-up or an error. False if the time ran out.
bool wait_for(int fd, short events, int milliseconds = 10'000);
/// This process's open descriptors below `limit`, in order.
std::vector<int> open_descriptors(int limit = 1024);

} // namespace evloom::test
