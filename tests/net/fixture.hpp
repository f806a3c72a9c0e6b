#pragma once

#include "tests/support/descriptors.hpp"
#include "tests/support/loop_test.hpp"
#include "tests/support/loopback.hpp"
#include "tests/support/pattern.hpp"

#include <evloom/net/net.hpp>

#include <optional>
#include <string>

#include <sys/socket.h>

namespace evloom::net {

using test::pattern;

inline const std::error_code success;

using namespace std::chrono_literals;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;

inline bool has_ipv6() {
    const Address address{"::1", 0};
    const Descriptor probe{::socket(AF_INET6, SOCK_STREAM, 0)};
    return ::bind(probe.get(), address.data(), address.size()) == 0;
}

/// The two blocking ends of a TCP connection on 127.0.0.1.
struct TcpPair {
    TcpPair() {
        const Descriptor listener = test::listen_on_loopback();
        far = test::connect_to_loopback(test::port_of(listener));
        near.reset(::accept(listener.get(), nullptr, nullptr));
    }

    Descriptor near;
    Descriptor far;
};

/// A stream whose handlers take notes.
struct Peer {
    template <typename Source>
    Peer(Loop& loop, Source source, const StreamOptions& options = {})
        : stream{loop, std::move(source), options} {
        stream.on_connect([this] { ++connects; });
        stream.on_data([this](Buffer& input) { received += input.read_string(); });
        stream.on_drain([this] { ++drains; });
        stream.on_end([this] { ++ends; });
        stream.on_close([this](std::error_code error) {
            EXPECT_FALSE(closed) << "on_close came twice";
            closed = error;
        });
    }
    Peer(const Peer&) = delete;
    Peer& operator=(const Peer&) = delete;

    Stream* operator->() { return &stream; }

    std::string received;
    int connects = 0;
    int drains = 0;
    int ends = 0;
    std::optional<std::error_code> closed;
    Stream stream;
};

} // namespace evloom::net
