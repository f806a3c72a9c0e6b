#include <evloom/net/net.hpp>

#include <iostream>

int main() {
    evloom::net::Buffer buffer{"a line\r\nand more"};
    std::cout << buffer.read_line().value_or("nothing") << '\n';
}
