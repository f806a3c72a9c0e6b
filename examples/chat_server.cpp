// Passes each line from a client on to all the others, on 127.0.0.1. Try it with `nc`.
//
//     chat_server [--port PORT]    7000 by default; 0 picks a free one

#include <evloom/evloom.hpp>
#include <evloom/net/net.hpp>

#include <csignal>
#include <iostream>
#include <map>

namespace {

namespace net = evloom::net;

constexpr std::size_t longest_line = 64 * 1024;

class Room {
public:
    void join(net::Stream stream) {
        const int id = ++joined_;
        net::Stream& member = members_[id] = std::move(stream);
        member.on_data([this, id](net::Buffer& input) { hear(id, input); });
        member.on_close([this, id](std::error_code) {
            members_.erase(id);
            tell_others(id, "* " + std::to_string(id) + " left\n");
        });
        member.write("* you are " + std::to_string(id) + '\n');
        tell_others(id, "* " + std::to_string(id) + " joined\n");
    }

private:
    void hear(int id, net::Buffer& input) {
        while (const auto line = input.read_line()) {
            tell_others(id, std::to_string(id) + ": " + *line + '\n');
        }
        if (input.size() > longest_line) {
            members_[id].write("* your line is too long\n");
            members_[id].close();
        }
    }

    void tell_others(int speaker, const std::string& text) {
        for (auto& [id, member] : members_) {
            if (id != speaker) {
                member.write(text);
            }
        }
    }

    std::map<int, net::Stream> members_;
    int joined_ = 0;
};

} // namespace

int main(int argc, char** argv) try {
    if (argc != 1 && (argc != 3 || argv[1] != std::string_view{"--port"})) {
        std::cerr << "usage: chat_server [--port PORT]\n";
        return 2;
    }
    const auto address =
        net::Address::parse(std::string{"127.0.0.1:"} + (argc == 3 ? argv[2] : "7000"));

    auto loop = evloom::open_loop();
    Room room;
    // The room does not wait for a member who stops reading: at this backlog, the stream fails.
    const net::StreamOptions options{.output_limit = 4 * 1024 * 1024};
    const net::Listener listener{loop, address,
                                 [&](evloom::Descriptor socket, const net::Address&) {
                                     room.join({loop, std::move(socket), options});
                                 }};
    evloom::Signal terminate{loop, [&] { loop.stop(); }};
    terminate.start(SIGTERM);

    std::cout << "listening on " << listener.local_address().to_string() << std::endl;
    loop.run();
} catch (const std::exception& error) {
    std::cerr << "chat_server: " << error.what() << '\n';
    return 1;
}
