#include "worker/workloads.hpp"

#include <evloom/evloom.hpp>
#ifdef EVBENCH_NET
#include "adapters/evloom_buffer.hpp"

#include <evloom/net/stream.hpp>
#endif

namespace bench {
namespace {

template <typename Callback>
auto as_lambda(Callback callback) {
    return [object = callback.object] { Callback::call(object); };
}

evloom::Loop open_loop(const std::string& backend) {
    try {
        return evloom::open_loop({.backend = backend});
    } catch (const std::system_error& error) {
        // Containers often refuse io_uring. Any other backend must work.
        if (backend == "io_uring") {
            throw Unavailable{error.what()};
        }
        throw;
    }
}

struct Evloom {
    static constexpr bool shares_descriptors = true;

    struct Loop : evloom::Loop {
        explicit Loop(const std::string& backend) : evloom::Loop{open_loop(backend)} {}
    };

    struct Io {
        Io(Loop& loop, auto callback) : watcher{loop, as_lambda(callback)} {}

        void open(Loop&, int fd, Interest interest) {
            using evloom::Events;
            watcher.start(fd, interest == Interest::read ? Events::read : Events::write);
        }
        void resume(Loop&) { watcher.start(watcher.events()); }
        void stop(Loop&) { watcher.stop(); }

        evloom::Io watcher;
    };

    struct Timer {
        Timer(Loop& loop, auto callback) : watcher{loop, as_lambda(callback)} {}

        void start(Loop& loop, Nanos delay) { watcher.start_at(loop.now() + delay); }
        void start_from_now(Loop&, Nanos delay) { watcher.start(delay); }
        void push_later(Loop&, Nanos delay) { watcher.postpone(delay); }
        void stop(Loop&) { watcher.stop(); }

        evloom::Timer watcher;
    };

    struct Async {
        Async(Loop& loop, auto callback) : watcher{loop, as_lambda(callback)} { watcher.start(); }

        void send(Loop&) { watcher.send(); }

        evloom::Async watcher;
    };

    struct Poster : evloom::Poster {
        explicit Poster(Loop& loop) : evloom::Poster{loop}, keeps_alive{loop, [] {}} {
            keeps_alive.start();
        }

        evloom::Async keeps_alive;
    };

#ifdef EVBENCH_NET
    using Buffer = EvloomBuffer;

    struct Echo {
        Echo(Loop& loop, int fd) : stream{loop, evloom::Descriptor{fd}} {
            stream.on_data([this](evloom::net::Buffer& input) { stream.write(input); });
        }

        evloom::net::Stream stream;
    };
#endif
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_workload<bench::Evloom>);
}
