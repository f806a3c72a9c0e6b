// A program that leaves its working directory, as a daemon does, and then opens a loop.

#include <evloom/evloom.hpp>

#include <fstream>
#include <iostream>

#include <unistd.h>

int main() {
    try {
        if (::chdir("/") != 0) {
            return 1;
        }
        const evloom::Loop loop = evloom::open_loop();
        std::cout << "backend " << loop.backend_name() << '\n';
        std::cout << "privileged " << (::getgid() != ::getegid()) << '\n';
        std::cout << std::ifstream{"/proc/self/maps"}.rdbuf();
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
