// What a wait reports about files that are used properly, and when it returns.

#include "loader/probe.hpp"
#include "tools/contract/rig.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <future>
#include <thread>

#include <pthread.h>
#include <sys/select.h>
#include <sys/socket.h>

namespace evloom::contract {
namespace {

using namespace std::chrono_literals;

void starts(Rig& rig) {
    if (const auto failure = loader::probe(rig.table())) {
        throw std::runtime_error{failure->reason};
    }
}

void states_resolution(Rig& rig) {
    const std::chrono::nanoseconds resolution{rig.table().resolution_ns};
    expect(resolution > 0ns && resolution <= 1s, "resolution_ns is not between 1 ns and 1 s");
}

void reads(Rig& rig) {
    for (const auto open : {open_pipe, open_sockets}) {
        const Ends ends = open();
        rig.watch(ends.near, readable);
        rig.expect_silence("with nothing to read");
        put(ends.far);
        rig.expect_only(ends.near, readable, "after a write");
        rig.expect_only(ends.near, readable, "with the data still unread");
        drain(ends.near);
        rig.expect_silence("after all was read");
        rig.watch(ends.near, 0);
    }
}

void writes(Rig& rig) {
    for (const auto open : {open_pipe, open_sockets}) {
        const Ends ends = open();
        rig.watch(ends.far, writable);
        rig.expect_only(ends.far, writable, "with room to write");
        rig.expect_only(ends.far, writable, "with the room still there");
        fill(ends.far);
        rig.expect_silence("with no room");
        drain(ends.near);
        rig.expect_only(ends.far, writable, "after the other end has read");
        rig.watch(ends.far, 0);
    }
}

void changes_interest(Rig& rig) {
    const Ends sockets = open_sockets();
    put(sockets.far);
    for (const std::uint8_t from : {readable, writable, both_ways}) {
        for (const std::uint8_t to : {readable, writable, both_ways}) {
            rig.watch(sockets.near, from);
            rig.watch(sockets.near, to);
            rig.expect_only(sockets.near, to, "after a change of interest");
        }
    }
    drain(sockets.near);
    rig.watch(sockets.near, readable);
    rig.expect_silence("after the interest in writing was dropped");
}

void removes(Rig& rig) {
    const std::array pipes{open_pipe(), open_pipe(), open_pipe()};
    Reports left;
    for (const Ends& pipe : pipes) {
        put(pipe.far);
        rig.watch(pipe.near, readable);
        left[pipe.near.get()] = readable;
    }
    for (const Ends& pipe : pipes) {
        rig.expect_reports(left, "for the descriptors that were not removed");
        rig.watch(pipe.near, 0);
        left.erase(pipe.near.get());
    }
    rig.expect_silence("after all were removed");
    rig.watch(pipes[0].near, readable);
    rig.expect_only(pipes[0].near, readable, "after one was added again");
}

void reports_all(Rig& rig) {
    constexpr int count = 600;
    limit_descriptors(FD_SETSIZE);
    const Ends sockets = open_sockets();
    put(sockets.far);
    std::vector<Descriptor> copies;
    std::vector<evloom_change> changes;
    Reports all;
    for (int i = 0; i < count; ++i) {
        const int fd = copies.emplace_back(duplicate(sockets.near)).get();
        changes.push_back({.fd = fd, .events = both_ways});
        all[fd] = both_ways;
    }
    rig.apply(changes);
    rig.expect_reports(all, "with 600 ready both ways");
    rig.expect_reports(all, "with 600 still ready both ways");
}

void hangs_up(Rig& rig) {
    for (const auto open : {open_pipe, open_sockets}) {
        Ends ends = open();
        rig.watch(ends.near, readable);
        put(ends.far);
        ends.far = {};
        rig.expect_only(ends.near, readable, "after a write and a close");
        drain(ends.near);
        rig.expect_only(ends.near, readable, "at the end of the file");
        rig.watch(ends.near, 0);
        rig.expect_silence("after a descriptor that has hung up was removed");
    }
}

void breaks_pipe(Rig& rig) {
    Ends pipe = open_pipe();
    fill(pipe.far);
    rig.watch(pipe.far, writable);
    rig.expect_silence("with no room");
    pipe.near = {};
    rig.expect_only(pipe.far, writable, "after the reader was closed");
    rig.watch(pipe.far, 0);
    if (expect_success(rig.change(pipe.far.get(), writable), "adding a broken pipe") == 0) {
        rig.expect_only(pipe.far, writable, "for a pipe that was broken before it was added");
    }
}

void resets(Rig& rig) {
    Ends connection = open_connection();
    rig.watch(connection.near, readable);
    rig.expect_silence("on a quiet connection");
    const linger abort{1, 0};
    ::setsockopt(connection.far.get(), SOL_SOCKET, SO_LINGER, &abort, sizeof abort);
    connection.far = {};
    rig.expect_only(connection.near, readable, "after a reset");
    rig.watch(connection.near, both_ways);
    rig.expect_only(connection.near, both_ways, "after a reset");
}

void does_not_block(Rig& rig) {
    const Ends pipe = open_pipe();
    rig.watch(pipe.near, readable);
    auto quickest = Clock::duration::max();
    for (int i = 0; i < 50; ++i) {
        const auto began = Clock::now();
        expect(rig.wait(0ns).empty(), "a quiet pipe was reported");
        quickest = std::min(quickest, Clock::now() - began);
    }
    expect(quickest < 1ms, "each of 50 waits with a timeout of 0 took a millisecond or more");
    put(pipe.far);
    // An early return is allowed once in a while.
    expect(!rig.wait(0ns).empty() || !rig.wait(0ns).empty(),
           "a wait with a timeout of 0 misses a readable pipe");
}

void keeps_time(Rig& rig) {
    for (const std::chrono::nanoseconds timeout : {1'500ns, 300'000ns, 1'900'000ns, 10'400'000ns}) {
        constexpr int tries = 5;
        int early = 0;
        auto quickest = Clock::duration::max();
        for (int i = 0; i < tries; ++i) {
            const auto began = Clock::now();
            expect(rig.wait(timeout).empty(), "there is a report although nothing is watched");
            const auto took = Clock::now() - began;
            early += took < timeout ? 1 : 0;
            quickest = std::min(quickest, took);
        }
        const std::string waits = "waits of " + std::to_string(timeout.count()) + " ns";
        expect(early <= 1, waits + " end early");
        const std::chrono::nanoseconds resolution{rig.table().resolution_ns};
        expect(quickest < timeout + resolution + rig.patience() / 2, waits + " last far too long");
    }
}

void sleeps_until_ready(Rig& rig) {
    const Ends pipe = open_pipe();
    rig.watch(pipe.near, readable);
    for (const std::chrono::nanoseconds timeout : {-1ns, std::chrono::nanoseconds{24h}}) {
        const auto writer = std::async(std::launch::async, [&] {
            std::this_thread::sleep_for(10ms);
            put(pipe.far);
        });
        for (int waits = 0; rig.wait(timeout).empty(); ++waits) {
            expect(waits < 4,
                   "a wait of " + std::to_string(timeout.count()) + " ns does not sleep");
        }
        drain(pipe.near);
    }
}

void is_interrupted(Rig& rig) {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    ::sigaction(SIGUSR1, &action, nullptr);
    void* const instance = rig.instance();
    std::atomic<bool> returned = false;
    const auto sender = std::async(std::launch::async, [&, waiter = ::pthread_self()] {
        for (; !returned; std::this_thread::sleep_for(1ms)) {
            ::pthread_kill(waiter, SIGUSR1);
        }
    });
    const evloom_ready* ready = nullptr;
    int result = 0;
    for (int waits = 0; waits < 2 && result == 0; ++waits) {
        result =
            rig.table().wait(instance, std::chrono::nanoseconds{rig.patience()}.count(), &ready);
    }
    returned = true;
    expect(result == -EINTR, "wait returned " + std::to_string(result) + ", not -EINTR");
}

} // namespace

std::vector<Check> readiness_checks() {
    return {
        {"starts", "it passes the probe that comes before its first use", starts},
        {"resolution", "the table states a resolution", states_resolution},
        {"read", "unread data is reported by every wait", reads},
        {"write", "room to write is reported by every wait", writes},
        {"change", "a change replaces the interest", changes_interest},
        {"remove", "a removal silences that descriptor alone", removes},
        {"many", "one wait reports all that is ready", reports_all},
        {"hang-up", "a hang-up wakes a reader", hangs_up},
        {"broken-pipe", "a pipe without a reader wakes a writer", breaks_pipe},
        {"reset", "a reset connection wakes readers and writers", resets},
        {"zero-timeout", "a timeout of 0 looks, and does not block", does_not_block},
        {"timeout", "a wait lasts as long as its timeout", keeps_time},
        {"long-timeout", "an endless or day-long wait lasts until an event", sleeps_until_ready},
        {"signal", "a signal ends a wait with -EINTR", is_interrupted},
    };
}

} // namespace evloom::contract
