#pragma once

#include "tests/support/backends.hpp"

#include <ev.h>

#include <cstdlib>
#include <cstring>

namespace evloom::test {

/// A watcher that counts its calls. Its padding starts out as rubbish.
template <typename Watcher>
struct Counted : Watcher {
    Counted() {
        std::memset(static_cast<Watcher*>(this), 0xff, sizeof(Watcher));
        ev_init(this, &count);
    }

    static void count(struct ev_loop*, Watcher* watcher, int revents) {
        ++static_cast<Counted*>(watcher)->calls;
        static_cast<Counted*>(watcher)->events |= revents;
    }

    int calls = 0;
    int events = 0;
};

/// Has a loop on the backend under test, which all further loops get too.
class LibevFixture : public BackendTest {
protected:
    void SetUp() override {
        BackendTest::SetUp();
        ::setenv("EVLOOM_BACKEND", GetParam().name.c_str(), 1);
        ::setenv("EVLOOM_PLUGIN_PATH", GetParam().folder.c_str(), 1);
        if (!IsSkipped()) {
            loop = ev_loop_new();
            ASSERT_NE(loop, nullptr);
        }
    }

    void TearDown() override { ev_loop_destroy(loop); }

    void watch(ev_io& watcher, int fd, int events) const {
        ev_io_set(&watcher, fd, events);
        ev_io_start(loop, &watcher);
    }

    void run_until_called(const int& calls, int times = 1) const {
        while (calls < times) {
            ev_run(loop, EVRUN_ONCE);
        }
    }

    /// How many iterations a wait of 10 ms takes: few, unless the loop spins.
    unsigned iterations_of_a_nap() const {
        Counted<ev_timer> timer;
        ev_now_update(loop);
        ev_timer_set(&timer, 0.01, 0);
        ev_timer_start(loop, &timer);
        const unsigned before = ev_iteration(loop);
        run_until_called(timer.calls);
        return ev_iteration(loop) - before;
    }

    struct ev_loop* loop = nullptr;
};

} // namespace evloom::test
