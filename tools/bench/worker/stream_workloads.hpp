#pragma once

// Workloads for buffered connections. Of an adapter they need:
//
//   Loop(backend)     run_nowait()
//   Echo(loop, fd)    takes over a connected TCP socket, and sends back all that arrives

#include "worker/harness.hpp"
#include "worker/sockets.hpp"

#include <algorithm>
#include <deque>
#include <vector>

namespace bench {

/// Echo servers with their clients, on one thread and in turns: every client sends, the loop runs
/// until every answer is out, and the clients read. So the server always has work, and only its
/// turn is timed.
template <typename Library>
class EchoServers {
public:
    explicit EchoServers(const Job& job) : loop_{job.backend}, links_(job.size) {
        for (Link& link : links_) {
            link = tcp_pair();
            reset_on_close(link.far.get());
        }
    }

    void start() {
        for (Link& link : links_) {
            servers_.emplace_back(loop_, link.near.release());
        }
        settle();
    }

    void exchange(std::size_t size, std::size_t first, std::size_t last) {
        for (std::size_t index = first; index < last; ++index) {
            send_bytes(links_[index].far.get(), size);
        }
        for (std::size_t index = first; index < last; ++index) {
            while (unread_bytes(links_[index].far.get()) < size) {
                meter.time([&] { loop_.run_nowait(); });
            }
        }
        for (std::size_t index = first; index < last; ++index) {
            receive_bytes(links_[index].far.get(), size);
        }
    }

    /// A lazy loop takes up to three iterations to bring the kernel up to date.
    void settle() {
        for (int iteration = 0; iteration < 3; ++iteration) {
            loop_.run_nowait();
        }
    }

    CpuMeter meter;

private:
    typename Library::Loop loop_;
    std::vector<Link> links_;
    std::deque<typename Library::Echo> servers_;
};

/// The server's processor time for a request, the kernel's share included.
template <typename Library, std::size_t message_size>
void stream_echo(const Job& job) {
    EchoServers<Library> servers{job};
    servers.start();
    const std::size_t active = job.workload == "stream_echo_few" ? 10 : job.size;
    servers.meter.measure(job, [&] {
        servers.exchange(message_size, 0, active);
        return active;
    });
}

/// All that a connection costs in user space once it has echoed 16 KiB and fallen idle.
template <typename Library>
void stream_memory(const Job& job) {
    constexpr std::size_t busy_at_once = 100;
    resident_bytes();
    EchoServers<Library> servers{job};
    const double before = resident_bytes();
    servers.start();
    for (std::size_t first = 0; first < job.size; first += busy_at_once) {
        servers.exchange(16 * 1024, first, std::min(first + busy_at_once, job.size));
    }
    servers.settle();
    report("bytes", (resident_bytes() - before) / static_cast<double>(job.size));
}

/// Returns false if the job is none of these.
template <typename Library>
bool run_stream_workload(const Job& job) {
    if (job.workload == "stream_echo_small" ||
        (job.workload == "stream_echo_few" && job.size >= 10)) {
        stream_echo<Library, 64>(job);
    } else if (job.workload == "stream_echo_large") {
        stream_echo<Library, 16 * 1024>(job);
    } else if (job.workload == "stream_memory") {
        stream_memory<Library>(job);
    } else {
        return false;
    }
    return true;
}

} // namespace bench
