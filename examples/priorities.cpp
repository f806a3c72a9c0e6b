// Priorities order the callbacks of one iteration, and starve none of them. Only an Idle watcher
// stands back, until an iteration has nothing of its priority or higher.

#include <evloom/evloom.hpp>

#include <iostream>

int main() try {
    auto loop = evloom::open_loop();

    evloom::Timer low{loop, [] { std::cout << "low\n"; }};
    evloom::Timer normal{loop, [] { std::cout << "normal\n"; }};
    evloom::Timer high{loop, [] { std::cout << "high\n"; }};
    evloom::Idle idle(loop, [&] {
        std::cout << "idle\n";
        idle.stop();
    });
    low.set_priority(evloom::Watcher::lowest_priority);
    high.set_priority(evloom::Watcher::highest_priority);

    idle.start();
    for (evloom::Timer* timer : {&low, &normal, &high}) {
        timer->start_at(loop.now());
    }
    loop.run(); // high, normal, low, idle
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
