#pragma once

#include "tests/support/backends.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/fake_clock.hpp"
#include "tests/support/loopback.hpp"

#include <evloom/net/net.hpp>

#include <optional>
#include <string>

#include <sys/socket.h>

namespace evloom::net {

inline const std::error_code success;

using namespace std::chrono_literals;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;

/// Bytes in which a piece that is lost, doubled or out of place shows.
inline std::string pattern(std::size_t size) {
    std::string bytes;
    for (std::size_t number = 0; bytes.size() < size; ++number) {
        bytes += std::to_string(number * 1'000'003) + ",abcdefghijklmnopqrstuvwxyz,";
    }
    bytes.resize(size);
    return bytes;
}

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

class NetTest : public test::BackendTest {
protected:
    void SetUp() override {
        BackendTest::SetUp();
        if (!IsSkipped()) {
            loop_ = std::make_unique<Loop>(open());
        }
    }

    Loop& loop() { return *loop_; }
    void destroy_loop() { loop_.reset(); }

    testing::AssertionResult until(const std::function<bool()>& done) {
        // run_once() would call what is pending, and then block even if that was all it took.
        loop().invoke_pending();
        return test::run_until(loop(), done);
    }

    /// Gives the loop every chance to do what a test expects it not to.
    void spin() {
        for (int i = 0; i < 50; ++i) {
            loop().run_nowait();
        }
    }

    /// Starts over on a loop whose time moves only with pass().
    void fake_time() { loop_ = std::make_unique<Loop>(open({.clock = &clock_})); }

    void pass(Duration length) {
        spin();
        clock_.advance(length);
        spin();
    }

private:
    test::FakeClock clock_;
    std::unique_ptr<Loop> loop_;
};

} // namespace evloom::net
