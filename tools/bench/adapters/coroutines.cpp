// evloom's buffered connections again, served by tasks in place of callbacks.

#include "worker/stream_workloads.hpp"

#include <evloom/evloom.hpp>
#include <evloom/net/connection.hpp>

namespace bench {
namespace {

namespace net = evloom::net;

evloom::Task<> echo(net::Connection client) {
    net::Buffer data;
    while (co_await client.read(data)) {
        if (!co_await client.write(data)) {
            break;
        }
    }
}

struct Coroutines {
    struct Loop : evloom::Loop {
        explicit Loop(const std::string& backend)
            : evloom::Loop{evloom::open_loop({.backend = backend})} {}
    };

    struct Echo {
        Echo(Loop& loop, int fd) {
            evloom::spawn(loop, echo(net::Connection{net::Stream{loop, evloom::Descriptor{fd}}}));
        }
    };
};

void run(const Job& job) {
    if (!run_stream_workload<Coroutines>(job)) {
        throw Unavailable{no_such_operation};
    }
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run);
}
