// Unusual kinds of file, and numbers that are high, closed or used again.

#include "tools/contract/rig.hpp"

#include <array>
#include <cerrno>

namespace evloom::contract {
namespace {

bool holds_files(const Rig& rig) {
    return (rig.table().traits & EVLOOM_HOLDS_FILES) != 0;
}

void expect_always_ready(Rig& rig, const Descriptor& file) {
    for (const std::uint8_t events : {readable, writable, both_ways}) {
        if (expect_success(rig.change(file.get(), events), "a change") == EVLOOM_ALWAYS_READY) {
            rig.expect_silence("for a file that was said to be always ready");
        } else {
            rig.expect_only(file, events, "for a file that never blocks");
            rig.expect_only(file, events, "for a file that never blocks");
        }
    }
}

void regular_file(Rig& rig) {
    expect_always_ready(rig, open_regular_file());
}

void null_device(Rig& rig) {
    expect_always_ready(rig, open_null_device());
}

void terminal(Rig& rig) {
    const Ends terminal = open_terminal();
    const Ends pipe = open_pipe();
    rig.watch(terminal.near, readable);
    rig.watch(pipe.near, readable);
    rig.expect_silence("with nothing typed");
    put(terminal.far);
    rig.expect_only(terminal.near, readable, "after a line was typed");
    drain(terminal.near);
    put(pipe.far);
    rig.expect_only(pipe.near, readable, "for a pipe beside a quiet terminal");
}

void fifo(Rig& rig) {
    Ends fifo = open_fifo();
    rig.watch(fifo.near, readable);
    put(fifo.far);
    rig.expect_only(fifo.near, readable, "after a write");
    drain(fifo.near);
    rig.expect_silence("after all was read");
    fifo.far = {};
    rig.expect_only(fifo.near, readable, "after the last writer was closed");
}

void high_numbers(Rig& rig) {
    limit_descriptors(2100);
    for (const int number : {1023, 1024, 2048}) {
        const Ends pipe = open_pipe();
        const Descriptor high = duplicate(pipe.near, number);
        rig.watch(high, readable);
        rig.expect_silence("with nothing to read");
        put(pipe.far);
        rig.expect_only(high, readable, "after a write");
        rig.watch(high, 0);
    }
}

void closed_number(Rig& rig) {
    const std::array pipes{open_pipe(), open_pipe()};
    rig.instance();
    for (const int closed : {duplicate(pipes[0].near).release(), 200}) {
        ::close(closed);
        std::array<evloom_change, 3> changes{{{.fd = pipes[0].near.get(), .events = readable},
                                              {.fd = closed, .events = both_ways},
                                              {.fd = pipes[1].near.get(), .events = readable}}};
        rig.apply(changes);
        expect(changes[0].result == 0 && changes[2].result == 0,
               "the changes beside that of a closed descriptor failed too");
        if (changes[1].result != -EBADF) {
            expect(changes[1].result == 0, "the result for a closed descriptor is not -EBADF");
            expect((rig.await("for a closed descriptor")[closed] & EVLOOM_BAD_FD) != 0,
                   "a closed descriptor gives neither -EBADF nor EVLOOM_BAD_FD");
            rig.change(closed, 0);
        }
        for (const Ends& pipe : pipes) {
            put(pipe.far);
            rig.expect_only(pipe.near, readable, "for a change beside a failed one");
            drain(pipe.near);
            rig.watch(pipe.near, 0);
        }
    }
}

void closed_then_removed(Rig& rig) {
    for (const bool file_lives_on : {false, true}) {
        Ends sockets = open_sockets();
        const Descriptor keeper = file_lives_on ? duplicate(sockets.near) : Descriptor{};
        const int number = sockets.near.get();
        rig.watch(sockets.near, readable);
        rig.expect_silence("with nothing to read");
        put(sockets.far);
        sockets.near = {};
        rig.change(number, 0);
        rig.expect_silence("after a descriptor was closed and then removed");
    }
}

void reopened(Rig& rig) {
    for (const bool file_lives_on : {false, true}) {
        const Ends old_ends = open_sockets();
        const Ends new_ends = open_sockets();
        const Descriptor& number = old_ends.near;
        const Descriptor keeper = file_lives_on ? duplicate(number) : Descriptor{};
        put(old_ends.far);
        rig.watch(number, readable);
        rig.expect_only(number, readable, "after a write");
        rig.watch(number, readable, true);
        rig.expect_only(number, readable, "when a reopened number names the same file");

        replace(number.get(), new_ends.near);
        rig.watch(number, readable, true);
        rig.expect_silence("when only the number's old file is readable");
        put(new_ends.far);
        rig.expect_only(number, readable, "after a write to the number's new file");
        rig.watch(number, 0);
    }
}

void lets_go(Rig& rig) {
    const auto expect_end = [&](const auto& let_go, const char* complaint) {
        // Something else on the system may hold a file for a moment. A plugin does so every time.
        bool ended = false;
        for (int tries = 0; tries < 3 && !ended; ++tries) {
            Ends sockets = open_sockets();
            rig.watch(sockets.near, readable, true);
            rig.expect_silence("with nothing to read");
            let_go(sockets.near);
            sockets.near = {};
            ended = drain(sockets.far);
        }
        expect(ended, complaint);
    };
    expect_end([&](const Descriptor& fd) { rig.watch(fd, 0); },
               "a file stays open after its removal");
    expect_end([&](const Descriptor&) { rig.destroy(0); }, "a file stays open after destroy");
    if (!holds_files(rig)) {
        expect_end([](const Descriptor&) {},
                   "a watched file stays open, without EVLOOM_HOLDS_FILES");
    }
}

} // namespace

std::vector<Check> descriptor_checks() {
    return {
        {"regular-file", "an empty regular file is always ready", regular_file},
        {"null-device", "/dev/null is always ready", null_device},
        {"terminal", "a terminal is readable only after input", terminal},
        {"fifo", "the last close of a FIFO wakes its reader", fifo},
        {"high-number", "descriptors from 1024 up work", high_numbers},
        {"bad-descriptor", "a closed descriptor is reported, and harms no other", closed_number},
        {"late-removal", "a descriptor can be removed after it was closed", closed_then_removed},
        {"reopened", "a reopened number is reported for its new file alone", reopened},
        {"release", "closing a file takes effect at once", lets_go},
    };
}

} // namespace evloom::contract
