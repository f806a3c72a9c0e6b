// The capabilities, each checked only where a plugin claims it.

#include "tools/contract/rig.hpp"

#include <sys/socket.h>

namespace evloom::contract {
namespace {

using namespace std::chrono_literals;

void edge(Rig& rig) {
    const Ends sockets = open_sockets();
    put(sockets.far);
    rig.watch(sockets.near, readable | EVLOOM_EDGE);
    rig.expect_only(sockets.near, readable, "for data that came before the change");
    rig.expect_silence("after the edge was reported");
    put(sockets.far);
    rig.expect_only(sockets.near, readable, "after more data");
    rig.expect_silence("after the second edge was reported");
    rig.watch(sockets.near, readable | EVLOOM_EDGE);
    rig.expect_only(sockets.near, readable, "after the same change was made again");
}

void edge_and_level(Rig& rig) {
    const Ends sockets = open_sockets();
    for (int round = 0; round < 2; ++round) {
        rig.watch(sockets.near, writable);
        rig.expect_only(sockets.near, writable, "after a change to level triggering");
        rig.expect_only(sockets.near, writable, "a second time after a change to level triggering");
        rig.watch(sockets.near, writable | EVLOOM_EDGE);
        rig.expect_only(sockets.near, writable, "after a change to edge triggering");
        rig.expect_silence("after the edge was reported");
    }
}

void peer_close(Rig& rig) {
    const Ends sockets = open_sockets();
    rig.watch(sockets.near, EVLOOM_CLOSED);
    put(sockets.far);
    rig.expect_silence("with data, but no shutdown");
    ::shutdown(sockets.far.get(), SHUT_WR);
    rig.expect_only(sockets.near, EVLOOM_CLOSED, "after the peer's shutdown");
    rig.expect_only(sockets.near, EVLOOM_CLOSED, "a second time after the peer's shutdown");
    rig.watch(sockets.near, readable | EVLOOM_CLOSED);
    rig.expect_only(sockets.near, readable | EVLOOM_CLOSED, "with data before a shutdown");
}

void pollable(Rig& rig) {
    const Ends pipe = open_pipe();
    const int fd = rig.pollable_fd();
    rig.watch(pipe.near, readable);
    expect(!turns_readable(fd, 2ms), "it is readable with nothing to report");
    put(pipe.far);
    expect(turns_readable(fd, rig.patience()),
           "it is not readable after a write to a watched pipe");
    rig.expect_only(pipe.near, readable, "after a write");
    expect(turns_readable(fd, rig.patience()), "it is not readable while data is left unread");
    drain(pipe.near);
    rig.expect_silence("after all was read");
    expect(!turns_readable(fd, 0ms), "it stays readable after a wait that found nothing");
    expect(rig.pollable_fd() == fd, "pollable_fd has returned another descriptor");
}

void arms(Rig& rig) {
    const int fd = rig.pollable_fd();
    const auto began = Clock::now();
    rig.arm(5'500us);
    expect(turns_readable(fd, rig.patience()), "it is not readable after the timeout");
    expect(Clock::now() - began >= 5'500us, "it is readable before the timeout");
    expect(turns_readable(fd, 0ms), "it does not stay readable");
    rig.arm(24h);
    expect(!turns_readable(fd, 2ms), "it stays readable after it is armed anew");
    rig.arm(1ns);
    expect(turns_readable(fd, rig.patience()), "it is not readable after a timeout of 1 ns");
    rig.arm(-1ns);
    expect(!turns_readable(fd, 0ms), "it stays readable after it is disarmed");
    rig.arm(2ms);
    rig.arm(-1ns);
    expect(!turns_readable(fd, 5ms), "a timeout that was withdrawn makes it readable");
}

// This is how a loop that another one drives is put together.
void nests(Rig& outer) {
    const Ends pipe = open_pipe();
    Rig inner = outer.sibling();
    const int fd = outer.pollable_fd();
    expect_success(outer.change(inner.pollable_fd(), readable, true), "watching another instance");
    inner.watch(pipe.near, readable);
    const auto end_step = [&] {
        if ((outer.table().traits & EVLOOM_STAYS_READABLE) != 0) {
            outer.arm(-1ns);
        }
    };
    for (int round = 0; round < 2; ++round) {
        put(pipe.far);
        expect(turns_readable(fd, outer.patience()), "the inner one's event does not get through");
        inner.expect_only(pipe.near, readable, "on the inner instance");
        end_step();
        expect(turns_readable(fd, outer.patience()), "an event that still holds is forgotten");
        drain(pipe.near);
        inner.expect_silence("after all was read");
        end_step();
        expect(!turns_readable(fd, 0ms), "the outer one stays readable after the event is gone");
    }
}

} // namespace

std::vector<Check> optional_checks() {
    return {
        {"edge", "an edge is reported once", edge, EVLOOM_CAN_EDGE_TRIGGER},
        {"edge-and-level", "a change switches between edge and level", edge_and_level,
         EVLOOM_CAN_EDGE_TRIGGER},
        {"peer-close", "a shutdown is told apart from data", peer_close, EVLOOM_CAN_PEER_CLOSE},
        {"pollable", "its descriptor is readable while there are reports", pollable,
         EVLOOM_CAN_EMBED},
        {"arm", "its descriptor turns readable at the timeout", arms, EVLOOM_CAN_EMBED},
        {"nested", "one instance can watch another", nests, EVLOOM_CAN_EMBED},
    };
}

} // namespace evloom::contract
