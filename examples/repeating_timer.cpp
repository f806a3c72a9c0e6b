// Ticks five times, 100 ms apart. The ticks keep to their grid, so lateness does not add up.

#include <evloom/evloom.hpp>

#include <iostream>

using namespace std::chrono_literals;

int main() try {
    auto loop = evloom::open_loop();
    const auto began = loop.now();
    int ticks = 0;

    evloom::Timer tick(loop, [&] {
        std::cout << "tick " << ++ticks << " at " << (loop.now() - began) / 1ms << " ms"
                  << std::endl;
        if (ticks == 5) {
            tick.stop();
        }
    });
    tick.start(100ms, 100ms);

    loop.run(); // returns once no watcher is active
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
