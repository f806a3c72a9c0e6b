#pragma once

// Servers that take turns with plain sockets on one thread; only their turn is timed. An adapter
// has these, or else gets them made of its Io and system calls:
//
//   UdpEcho(loop, fd)             takes over a bound socket, and sends each datagram back
//   Acceptor(loop, fd, accepted)  takes over a listening socket; counts and closes connections

#include "worker/io_workloads.hpp"

namespace bench {

template <typename Library>
struct PlainUdpEcho {
    PlainUdpEcho(typename Library::Loop& loop, int socket)
        : fd{socket}, input{loop, bound<&PlainUdpEcho::readable>(this)} {
        input.open(loop, fd, Interest::read);
    }

    void readable() const { echo_datagrams(fd); }

    int fd;
    typename Library::Io input;
};

template <typename Library>
struct PlainAcceptor {
    PlainAcceptor(typename Library::Loop& loop, int socket, Tally& tally)
        : fd{socket}, accepted{tally}, input{loop, bound<&PlainAcceptor::readable>(this)} {
        input.open(loop, fd, Interest::read);
    }

    void readable() { accepted.count += accept_and_close_all(fd); }

    int fd;
    Tally& accepted;
    typename Library::Io input;
};

/// Datagrams of 64 bytes, which arrive `size` at a time.
template <typename Library, typename Server>
void udp_echo(const Job& job) {
    constexpr std::size_t message_size = 64;
    Link link = udp_pair();
    typename Library::Loop loop{job.backend};
    Server server{loop, link.near.release()};
    CpuMeter meter;
    meter.measure(job, [&] {
        for (std::size_t sent = 0; sent < job.size; ++sent) {
            send_bytes(link.far.get(), message_size);
        }
        for (std::size_t received = 0; received < job.size; ++received) {
            while (unread_bytes(link.far.get()) == 0) {
                meter.time([&] { loop.run_nowait(); });
            }
            receive_bytes(link.far.get(), message_size);
        }
        return job.size;
    });
}

/// Connections that arrive `size` at a time.
template <typename Library, typename Server>
void accepting(const Job& job) {
    Tally accepted;
    Descriptor listener = tcp_listener();
    const std::uint16_t port = port_of(listener);
    typename Library::Loop loop{job.backend};
    Server server{loop, listener.release(), accepted};
    CpuMeter meter;
    meter.measure(job, [&] {
        std::vector<Descriptor> clients(job.size);
        for (Descriptor& client : clients) {
            client = tcp_connection(port);
            reset_on_close(client.get());
        }
        meter.time([&] { await_events(loop, accepted.count, job.size); });
        return job.size;
    });
}

template <typename Library>
void offer_server_workloads(auto offer) {
    if constexpr (requires { typename Library::UdpEcho; }) {
        offer("udp_echo", udp_echo<Library, typename Library::UdpEcho>);
    } else {
        offer("udp_echo", udp_echo<Library, PlainUdpEcho<Library>>);
    }
    if constexpr (requires { typename Library::Acceptor; }) {
        offer("accepting", accepting<Library, typename Library::Acceptor>);
    } else {
        offer("accepting", accepting<Library, PlainAcceptor<Library>>);
    }
}

} // namespace bench
