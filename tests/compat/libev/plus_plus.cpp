// A program on libev's C++ wrapper. The wrapper's own #include "ev.h" would find its neighbour.
#include <ev.h>

#include <ev++.h>

#include <cstdio>

#ifndef EV_ANY_
#error "this is not evloom's ev.h"
#endif

namespace {

struct Clock {
    ev::timer timer;
    ev::async async;
    ev::sig signal;
    int ticks = 0;

    void tick() {
        std::printf("tick %d\n", ++ticks);
        if (ticks == 2) {
            timer.stop();
            async.send();
        }
    }

    void wake(ev::async& watcher, int revents) {
        std::printf("async %d\n", revents == ev::ASYNC ? ticks : -1);
        watcher.stop();
        signal.loop.feed_signal_event(SIGUSR1);
    }

    void finish() {
        std::puts("signal");
        signal.stop();
    }
};

} // namespace

int main() { // NOLINT(bugprone-exception-escape)
    Clock clock;
    clock.timer.set<Clock, &Clock::tick>(&clock);
    clock.async.set<Clock, &Clock::wake>(&clock);
    clock.signal.set<Clock, &Clock::finish>(&clock);
    clock.timer.start(0, 0.001);
    clock.async.start();
    clock.signal.start(SIGUSR1);
    ev::get_default_loop().run();
}
