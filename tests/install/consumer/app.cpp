#include <evloom/evloom.hpp>

#include <iostream>

int main() {
    auto loop = evloom::open_loop();
    evloom::Timer timer{loop, [&] { std::cout << "fired on " << loop.backend_name() << '\n'; }};
    timer.start(std::chrono::milliseconds{1});
    loop.run();
}
