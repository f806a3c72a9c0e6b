// Answers SIGHUP, and ends on SIGINT (Ctrl-C). The callbacks run on the loop and not in a signal
// handler, so they may do anything.

#include <evloom/evloom.hpp>

#include <unistd.h>

#include <csignal>
#include <iostream>

int main() try {
    auto loop = evloom::open_loop();

    evloom::Signal hangup{loop, [] { std::cout << "got SIGHUP" << std::endl; }};
    evloom::Signal interrupt{loop, [&] { loop.stop(); }};
    hangup.start(SIGHUP);
    interrupt.start(SIGINT);

    std::cout << "try: kill -HUP " << getpid() << std::endl;
    loop.run();
    std::cout << "goodbye\n";
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
