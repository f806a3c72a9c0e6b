#pragma once

#include "tests/support/descriptors.hpp"

#include <cstdint>

namespace evloom::test {

/// A blocking TCP socket that listens on 127.0.0.1. With port 0 the kernel picks one.
Descriptor listen_on_loopback(std::uint16_t port = 0);
/// A blocking TCP connection to 127.0.0.1. Throws std::system_error.
Descriptor connect_to_loopback(std::uint16_t port);
/// The port that an IPv4 socket is bound to.
std::uint16_t port_of(const Descriptor& socket);
/// A TCP port that was free a moment ago, for a program that cannot be given port 0.
std::uint16_t free_port();

} // namespace evloom::test
