// Copies standard input to standard output, and gives up after two seconds of silence.

#include <evloom/evloom.hpp>

#include <unistd.h>

#include <array>
#include <cstdio>
#include <iostream>

using namespace std::chrono_literals;

int main() try {
    constexpr auto patience = 2s;
    auto loop = evloom::open_loop();
    int status = 0;

    evloom::Timer timeout(loop, [&] {
        std::cerr << "timed out\n";
        status = 1;
        loop.stop();
    });
    evloom::Io input(loop, [&] {
        std::array<char, 4096> bytes{};
        const auto size = read(STDIN_FILENO, bytes.data(), bytes.size());
        if (size > 0) {
            std::cout.write(bytes.data(), size).flush();
            timeout.start(patience);
            return;
        }
        if (size < 0) {
            std::perror("standard input");
            status = 1;
        }
        loop.stop();
    });

    timeout.start(patience);
    input.start(STDIN_FILENO, evloom::Events::read);
    loop.run();
    return status;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
