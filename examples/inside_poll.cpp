// A program with a poll() loop of its own, and evloom inside it. The host counts the bytes on its
// standard input, while the guest has a timer and some blocking work.

#include <evloom/evloom.hpp>

#include <poll.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <thread>

using namespace std::chrono_literals;

int main() try {
    auto loop = evloom::open_loop({.required = evloom::Capabilities::embeddable});

    evloom::Timer timer{loop, [] { std::cout << "guest: the timer fired\n"; }};
    timer.start(20ms);
    const evloom::Offload job{loop, [] { std::this_thread::sleep_for(10ms); },
                              [](auto) { std::cout << "guest: the work is done\n"; }};

    // The guest's descriptor turns readable for its timers too, so poll() needs no timeout.
    std::array<pollfd, 2> watched{{{STDIN_FILENO, POLLIN}, {loop.pollable_fd(), POLLIN}}};
    auto& [input, guest] = watched;
    long bytes = 0;
    for (bool guest_alive = true; guest_alive || input.fd >= 0;) {
        if (poll(watched.data(), watched.size(), -1) < 0 && errno != EINTR) {
            throw std::system_error{errno, std::generic_category(), "poll"};
        }
        if (std::exchange(input.revents, 0) != 0) {
            std::array<char, 4096> buffer{};
            if (const ssize_t got = read(input.fd, buffer.data(), buffer.size()); got > 0) {
                bytes += got;
            } else {
                input.fd = -1;
            }
        }
        if (std::exchange(guest.revents, 0) != 0) {
            guest_alive = loop.run_nowait();
        }
    }
    std::cout << "host: read " << bytes << " bytes\n";
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
