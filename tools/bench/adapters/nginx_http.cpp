// nginx is a process of its own. So that it takes turns with its clients like the libraries, it
// shares their processor, and is stopped while they send.

#include "tests/support/nginx.hpp"
#include "worker/http_workloads.hpp"
#include "worker/processes.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/wait.h>

#include <csignal>

namespace bench {
namespace {

void await_input(int fd) {
    pollfd wanted{fd, POLLIN};
    poll(&wanted, 1, -1);
    sched_yield();
}

void run(const Job& job) {
    const std::size_t depth = pipeline_depth(job);
    if (job.backend != "epoll") {
        throw Unavailable{"cannot use " + job.backend};
    }
    // By default nginx takes 512 connections, and closes idle ones as it nears that.
    if (job.size > 400) {
        throw Unavailable{"too many connections"};
    }
    share_this_processor();
    const evloom::test::Nginx nginx{"keepalive_requests 1000000000;"};
    HttpClients clients{nginx.port(), job.size, depth, await_input};
    CpuMeter meter{nginx.pid()};
    meter.measure(job, [&] {
        kill(nginx.pid(), SIGSTOP);
        waitpid(nginx.pid(), nullptr, WUNTRACED);
        clients.send();
        std::size_t replies = 0;
        meter.time([&] {
            kill(nginx.pid(), SIGCONT);
            replies = clients.receive(await_input);
        });
        return replies;
    });
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run);
}
