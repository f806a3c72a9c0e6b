// Returns every byte to its sender, on 127.0.0.1, until SIGINT or SIGTERM. Try it with `nc`.
//
//     echo_server [--port PORT]    7000 by default; 0 picks a free one

#include <evloom/evloom.hpp>
#include <evloom/net/net.hpp>

#include <csignal>
#include <iostream>

namespace net = evloom::net;

evloom::Task<> echo(net::Connection client) {
    net::Buffer data;
    while (co_await client.read(data)) {
        if (!co_await client.write(data)) {
            break;
        }
    }
}

evloom::Task<> serve(evloom::Loop& loop, net::Address address) {
    const net::Acceptor acceptor{loop, address};
    std::cout << "listening on " << acceptor.local_address().to_string() << std::endl;
    while (auto client = co_await acceptor.accept()) {
        evloom::spawn(loop, echo(std::move(*client)));
    }
}

evloom::Task<> stop_on(evloom::Loop& loop, int signal_number) {
    co_await evloom::wait_for_signal(signal_number);
    loop.stop();
}

int main(int argc, char** argv) try {
    if (argc != 1 && (argc != 3 || argv[1] != std::string_view{"--port"})) {
        std::cerr << "usage: echo_server [--port PORT]\n";
        return 2;
    }
    const std::string port = argc == 3 ? argv[2] : "7000";

    auto loop = evloom::open_loop();
    evloom::spawn(loop, stop_on(loop, SIGINT));
    evloom::spawn(loop, stop_on(loop, SIGTERM));
    evloom::spawn(loop, serve(loop, net::Address::parse("127.0.0.1:" + port)));
    loop.run();
} catch (const std::exception& error) {
    std::cerr << "echo_server: " << error.what() << '\n';
    return 1;
}
