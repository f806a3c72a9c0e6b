#pragma once

// HTTP workloads. Of an adapter they need:
//
//   Loop(backend)                       run_nowait()
//   Server(loop, fd)                    takes over a listening socket, and answers GET /hello
//   Client(loop, port, count, replies)  keeps `count` requests for /hello on their way, each on a
//                                       connection of its own, and passes on each reply
//
// As with the buffered echo, the library and its peers take turns on one thread, and only the
// library's turn is timed.

#include "worker/harness.hpp"
#include "worker/http_peers.hpp"

namespace bench {

/// How many requests each client of a server's workload sends at a time.
inline std::size_t pipeline_depth(const Job& job) {
    if (job.workload != "hello" && job.workload != "pipelined") {
        throw Unavailable{no_such_operation};
    }
    return job.workload == "hello" ? 1 : 16;
}

/// Counts the replies that are right.
struct Replies {
    std::size_t count = 0;

    void add(int status, std::string_view body) {
        require(status == 200 && body == hello_body, "the client gets the server's reply");
        ++count;
    }
};

template <typename Library>
void run_http_workload(const Job& job) {
    typename Library::Loop loop{job.backend};
    Descriptor listener = tcp_listener();
    const std::uint16_t port = port_of(listener);
    CpuMeter meter;
    const Turn turn = [&](int) { meter.time([&] { loop.run_nowait(); }); };

    if (job.workload == "client") {
        Replies replies;
        const typename Library::Client client{loop, port, job.size, replies};
        HttpResponder responder{listener, job.size, turn};
        responder.receive(turn);
        meter.measure(job, [&] {
            responder.send();
            responder.receive(turn);
            require(std::exchange(replies.count, 0) == job.size, "each request ends once");
            return job.size;
        });
    } else {
        const typename Library::Server server{loop, listener.release()};
        HttpClients clients{port, job.size, pipeline_depth(job), turn};
        meter.measure(job, [&] {
            clients.send();
            return clients.receive(turn);
        });
    }
}

} // namespace bench
