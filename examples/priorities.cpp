// Priorities order the callbacks of one iteration, and starve none of them.

#include <evloom/evloom.hpp>

#include <iostream>

int main() try {
    auto loop = evloom::open_loop();

    evloom::Timer low{loop, [] { std::cout << "low\n"; }};
    evloom::Timer normal{loop, [] { std::cout << "normal\n"; }};
    evloom::Timer high{loop, [] { std::cout << "high\n"; }};
    low.set_priority(evloom::Watcher::lowest_priority);
    high.set_priority(evloom::Watcher::highest_priority);

    for (evloom::Timer* timer : {&low, &normal, &high}) {
        timer->start_at(loop.now());
    }
    loop.run(); // high, normal, low
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
