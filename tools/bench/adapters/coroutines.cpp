// evloom again, with tasks in place of callbacks.

#include "adapters/evloom_loop.hpp"
#include "worker/workloads.hpp"

#include <evloom/coroutines.hpp>
#include <evloom/evloom.hpp>
#include <evloom/net/acceptor.hpp>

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

evloom::Task<> call_when_readable(int fd, auto callback) {
    for (evloom::WatchedFd watched{fd};;) {
        const auto ready = co_await watched.readable();
        require(static_cast<bool>(ready), "the descriptor can be watched");
        callback.call(callback.object);
    }
}

evloom::Task<> call_on_signal(evloom::Loop& loop, int number, auto callback) {
    evloom::SignalCatcher catcher{loop, number};
    for (;;) {
        co_await catcher.next();
        callback.call(callback.object);
    }
}

evloom::Task<> keep_sleeping(Tally& woken, Nanos delay) {
    for (;;) {
        co_await evloom::sleep(delay);
        woken.add();
    }
}

evloom::Task<> keep_accepting(net::Acceptor acceptor, Tally& accepted) {
    for (;;) {
        const auto client = co_await acceptor.accept_socket();
        require(static_cast<bool>(client), "a connection is accepted");
        accepted.add();
    }
}

struct Coroutines {
    static constexpr bool shares_descriptors = false;

    using Loop = EvloomLoop;

    struct Io {
        Io(Loop&, auto callback)
            : task_for{[callback](int fd) { return call_when_readable(fd, callback); }} {}

        void open(Loop& loop, int fd, Interest) const { evloom::spawn(loop, task_for(fd)); }

        std::function<evloom::Task<>(int)> task_for;
    };

    struct Signal {
        Signal(Loop& loop, auto callback, int number) {
            evloom::spawn(loop, call_on_signal(loop, number, callback));
        }
    };

    struct Sleeper {
        Sleeper(Loop& loop, Tally& woken, Nanos delay) {
            evloom::spawn(loop, keep_sleeping(woken, delay));
        }
    };

    struct Acceptor {
        Acceptor(Loop& loop, int fd, Tally& accepted) {
            evloom::spawn(loop, keep_accepting({loop, evloom::Descriptor{fd}}, accepted));
        }
    };

    struct Echo {
        Echo(Loop& loop, int fd) {
            evloom::spawn(loop, echo(net::Connection{net::Stream{loop, evloom::Descriptor{fd}}}));
        }
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_workload<bench::Coroutines>);
}
