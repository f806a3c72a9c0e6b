#include "worker/workloads.hpp"

#include <ev.h>

#include <map>

namespace bench {
namespace {

template <typename Watcher, typename Callback>
void initialise(Watcher& watcher, Callback callback) {
    watcher.cb = [](struct ev_loop*, Watcher* fired, int) { Callback::call(fired->data); };
    watcher.data = callback.object;
}

ev_tstamp seconds(Nanos delay) {
    return static_cast<ev_tstamp>(delay.count()) * 1e-9;
}

struct Libev {
    static constexpr bool shares_descriptors = true;

    struct Loop {
        explicit Loop(const std::string& backend) {
            const std::map<std::string, unsigned> flags{{"epoll", EVBACKEND_EPOLL},
                                                        {"io_uring", EVBACKEND_IOURING},
                                                        {"poll", EVBACKEND_POLL},
                                                        {"select", EVBACKEND_SELECT}};
            raw = ev_loop_new(flags.at(backend) | EVFLAG_NOENV);
            if (raw == nullptr) {
                throw Unavailable{"cannot use " + backend};
            }
        }

        void run_once() const { ev_run(raw, EVRUN_ONCE); }
        void run_nowait() const { ev_run(raw, EVRUN_NOWAIT); }

        struct ev_loop* raw = nullptr;
    };

    struct Io {
        Io(Loop&, auto callback) { initialise(watcher, callback); }

        void open(Loop& loop, int fd, Interest interest) {
            ev_io_set(&watcher, fd, interest == Interest::read ? EV_READ : EV_WRITE);
            resume(loop);
        }
        void resume(Loop& loop) { ev_io_start(loop.raw, &watcher); }
        void stop(Loop& loop) { ev_io_stop(loop.raw, &watcher); }

        ev_io watcher{};
    };

    struct Timer {
        Timer(Loop&, auto callback) { initialise(watcher, callback); }

        void start(Loop& loop, Nanos delay) {
            ev_timer_set(&watcher, seconds(delay), 0);
            ev_timer_start(loop.raw, &watcher);
        }
        void start_from_now(Loop& loop, Nanos delay) {
            ev_now_update(loop.raw);
            start(loop, delay);
        }
        void push_later(Loop& loop, Nanos delay) {
            watcher.repeat = seconds(delay);
            ev_timer_again(loop.raw, &watcher);
        }
        void stop(Loop& loop) { ev_timer_stop(loop.raw, &watcher); }

        ev_timer watcher{};
    };

    struct Async {
        Async(Loop& loop, auto callback) {
            initialise(watcher, callback);
            ev_async_start(loop.raw, &watcher);
        }

        void send(Loop& loop) { ev_async_send(loop.raw, &watcher); }

        ev_async watcher{};
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_workload<bench::Libev>);
}
