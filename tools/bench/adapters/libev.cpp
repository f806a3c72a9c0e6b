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
        explicit Loop(const std::string& backend, struct ev_loop* (*make)(unsigned) = ev_loop_new) {
            static const std::map<std::string, unsigned> flags{{"epoll", EVBACKEND_EPOLL},
                                                               {"io_uring", EVBACKEND_IOURING},
                                                               {"poll", EVBACKEND_POLL},
                                                               {"select", EVBACKEND_SELECT}};
            raw = make(flags.at(backend) | EVFLAG_NOENV);
            if (raw == nullptr) {
                throw Unavailable{"cannot use " + backend};
            }
        }

        void run_once() const { ev_run(raw, EVRUN_ONCE); }
        void run_nowait() const { ev_run(raw, EVRUN_NOWAIT); }
        void close() const { ev_loop_destroy(raw); }

        struct ev_loop* raw = nullptr;
    };

    struct MainLoop : Loop {
        explicit MainLoop(const std::string& backend) : Loop{backend, ev_default_loop} {}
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

    struct Signal {
        Signal(Loop& loop, auto callback, int number) {
            initialise(watcher, callback);
            ev_signal_set(&watcher, number);
            ev_signal_start(loop.raw, &watcher);
        }

        ev_signal watcher{};
    };

    struct Periodic {
        Periodic(Loop& loop, auto callback, Nanos interval, Nanos offset) {
            initialise(watcher, callback);
            ev_periodic_set(&watcher, seconds(offset), seconds(interval), nullptr);
            ev_periodic_start(loop.raw, &watcher);
        }

        ev_periodic watcher{};
    };

    struct Phases {
        Phases(Loop& loop, auto callback) {
            initialise(idle, callback);
            initialise(prepare, callback);
            initialise(check, callback);
            ev_idle_start(loop.raw, &idle);
            ev_prepare_start(loop.raw, &prepare);
            ev_check_start(loop.raw, &check);
        }

        ev_idle idle{};
        ev_prepare prepare{};
        ev_check check{};
    };

    struct Stat {
        Stat(Loop&, auto callback) { initialise(watcher, callback); }

        void start(Loop& loop, const std::string& path) {
            ev_stat_set(&watcher, path.c_str(), 0);
            ev_stat_start(loop.raw, &watcher);
        }
        void stop(Loop& loop) { ev_stat_stop(loop.raw, &watcher); }

        ev_stat watcher{};
    };

    struct Child {
        Child(Loop&, auto callback) { initialise(watcher, callback); }

        void start(Loop& loop, pid_t pid) {
            ev_child_set(&watcher, pid, 0);
            ev_child_start(loop.raw, &watcher);
        }
        void stop(Loop& loop) { ev_child_stop(loop.raw, &watcher); }

        ev_child watcher{};
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_workload<bench::Libev>);
}
