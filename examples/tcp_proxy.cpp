// Forwards connections from 127.0.0.1 to another address. Each direction goes only as fast as its
// receiver reads, and ends on its own.
//
//     tcp_proxy --port PORT --to ADDRESS    such as 127.0.0.1:80, [::1]:80 or unix:/run/a.sock

#include <evloom/evloom.hpp>
#include <evloom/net/net.hpp>

#include <csignal>
#include <iostream>
#include <memory>

namespace {

namespace net = evloom::net;

/// Owned by the close handlers of its streams, so it lasts until both have closed.
struct Tunnel {
    net::Stream client;
    net::Stream server;
};

void forward(const std::shared_ptr<Tunnel>& tunnel, net::Stream& from, net::Stream& to) {
    from.on_data([&](net::Buffer& input) {
        if (!to.write(input)) {
            from.pause_reading();
        }
    });
    to.on_drain([&] { from.resume_reading(); });
    from.on_end([&] { to.shutdown(); });
    from.on_close([tunnel, &from, &to](std::error_code error) {
        if (error) {
            std::cerr << "tcp_proxy: " << error.message() << '\n';
        }
        to.write(from.input());
        to.close();
    });
}

} // namespace

int main(int argc, char** argv) try {
    if (argc != 5 || argv[1] != std::string_view{"--port"} || argv[3] != std::string_view{"--to"}) {
        std::cerr << "usage: tcp_proxy --port PORT --to ADDRESS\n";
        return 2;
    }
    const auto address = net::Address::parse(std::string{"127.0.0.1:"} + argv[2]);
    const auto target = net::Address::parse(argv[4]);

    auto loop = evloom::open_loop();
    const auto open_tunnel = [&](evloom::Descriptor socket, const net::Address&) {
        const auto tunnel = std::make_shared<Tunnel>();
        tunnel->client = {loop, std::move(socket)};
        tunnel->server = {loop, net::connect(loop, target)};
        forward(tunnel, tunnel->client, tunnel->server);
        forward(tunnel, tunnel->server, tunnel->client);
    };
    const net::Listener listener{loop, address, open_tunnel};
    evloom::Signal terminate{loop, [&] { loop.stop(); }};
    terminate.start(SIGTERM);

    std::cout << "listening on " << listener.local_address().to_string() << std::endl;
    loop.run();
} catch (const std::exception& error) {
    std::cerr << "tcp_proxy: " << error.what() << '\n';
    return 1;
}
