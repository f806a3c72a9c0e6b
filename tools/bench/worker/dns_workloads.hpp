#pragma once

// Workloads for DNS. Of an adapter they need:
//
//   Loop(backend)           run_nowait()
//   Resolver(loop, port)    asks 127.0.0.1, at most 64 questions at a time; look_up(name) asks for
//                           IPv4 addresses, and `answers` counts those that found one
//   Server(loop, fd)        if it has one: gives each question one IPv4 address

#include "worker/harness.hpp"
#include "worker/sockets.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <string>
#include <vector>

namespace bench {

inline constexpr std::size_t questions_in_flight = 64;

/// The library's peer, whose work is not timed.
struct UdpEnd {
    UdpEnd() {
        address.sin_family = AF_INET;
        address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        socklen_t size = sizeof address;
        require(::bind(socket.get(), name(), size) == 0 &&
                    ::getsockname(socket.get(), name(), &size) == 0,
                "a UDP socket gets a port");
    }

    sockaddr* name() { return reinterpret_cast<sockaddr*>(&address); }

    void answer_questions() const {
        using namespace std::string_view_literals;
        constexpr auto flags_and_counts = "\x81\x80\0\1\0\1\0\0\0\0"sv;
        constexpr auto record = "\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\x7f\0\0\1"sv;
        std::array<char, 1024> bytes{};
        sockaddr_in sender{};
        socklen_t size = sizeof sender;
        auto* peer = reinterpret_cast<sockaddr*>(&sender);
        while (::recvfrom(socket.get(), bytes.data(), 512, 0, peer, &size) > 0) {
            flags_and_counts.copy(&bytes[2], flags_and_counts.size());
            const std::size_t end = 12 + std::string_view{&bytes[12]}.size() + 5;
            ::sendto(socket.get(), bytes.data(), end + record.copy(&bytes[end], record.size()), 0,
                     peer, size);
        }
    }

    Descriptor socket{::socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0), "socket"};
    sockaddr_in address{};
};

/// The client's processor time for each look-up of a burst, which is for different names or for
/// one.
template <typename Library>
void look_ups(const Job& job, bool one_name) {
    std::vector<std::string> names;
    while (names.size() < job.size) {
        names.push_back("www" + std::to_string(one_name ? 0 : names.size()) + ".example.test");
    }
    const UdpEnd server;
    typename Library::Loop loop{job.backend};
    typename Library::Resolver resolver{loop, ntohs(server.address.sin_port)};
    CpuMeter meter;
    meter.measure(job, [&] {
        resolver.answers = 0;
        meter.time([&] {
            for (const std::string& name : names) {
                resolver.look_up(name.c_str());
            }
        });
        while (resolver.answers < job.size) {
            server.answer_questions();
            meter.time([&] { loop.run_nowait(); });
        }
        return job.size;
    });
}

/// The server's processor time for a request.
template <typename Library>
void dns_requests(const Job& job) {
    using namespace std::string_view_literals;
    constexpr auto request = "ID\1\0\0\1\0\0\0\0\0\0\3www\7example\4test\0\0\1\0\1"sv;
    const UdpEnd client;
    UdpEnd end;
    typename Library::Loop loop{job.backend};
    const typename Library::Server server{loop, end.socket.release()};
    CpuMeter meter;
    meter.measure(job, [&] {
        for (std::size_t count = 0; count < job.size; ++count) {
            ::sendto(client.socket.get(), request.data(), request.size(), 0, end.name(),
                     sizeof end.address);
        }
        std::array<char, 512> reply{};
        for (std::size_t count = 0; count < job.size;) {
            if (::recv(client.socket.get(), reply.data(), reply.size(), 0) > 0) {
                require(reply[7] == 1, "a reply has one record");
                ++count;
            } else {
                meter.time([&] { loop.run_nowait(); });
            }
        }
        return job.size;
    });
}

template <typename Library>
void run_dns_workload(const Job& job) {
    if (job.workload == "look_ups" || job.workload == "equal_look_ups") {
        look_ups<Library>(job, job.workload == "equal_look_ups");
    } else if constexpr (requires { typename Library::Server; }) {
        require(job.workload == "requests", "the workload is one of DNS");
        dns_requests<Library>(job);
    } else {
        throw Unavailable{no_such_operation};
    }
}

} // namespace bench
