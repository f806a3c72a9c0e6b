#pragma once

#include <evloom/net/transport.hpp>

namespace evloom::net {

/// read_some() and write_some() for a caller that knows whether `fd` is a socket. A socket must
/// have been given to silence_sigpipe().
EVLOOM_API Outcome read_descriptor(int fd, bool is_socket, Buffer& into, std::size_t limit);
Outcome write_descriptor(int fd, bool is_socket, Buffer& from, std::size_t limit);

/// write_some() for a caller that remembers `is_socket`, which is cleared if it proves wrong.
/// Either guess is safe, and the right one saves a system call.
EVLOOM_API Outcome write_guessing(int fd, bool& is_socket, Buffer& from, std::size_t limit);

/// Does nothing on systems where each write sees to that itself.
void silence_sigpipe(int fd) noexcept;

} // namespace evloom::net
