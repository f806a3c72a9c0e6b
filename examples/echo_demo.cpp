// Echoes random data to clients on another thread, which check every byte, then times a short timer
// and prints what it measured. EVLOOM_BACKEND chooses the backend.

#include <evloom/evloom.hpp>
#include <evloom/net/net.hpp>

#include <algorithm>
#include <csignal>
#include <future>
#include <iomanip>
#include <iostream>
#include <list>
#include <random>
#include <vector>

namespace {

namespace net = evloom::net;
using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr std::size_t clients = 100;
constexpr std::size_t rounds = 200;
constexpr std::size_t longest_message = 2048;

evloom::Descriptor connect_blocking(const net::Address& server) {
    evloom::Descriptor socket{::socket(AF_INET, SOCK_STREAM, 0)};
    if (!socket || ::connect(socket.get(), server.data(), server.size()) != 0) {
        throw std::system_error{errno, std::generic_category(), "cannot connect"};
    }
    return socket;
}

/// Keeps a message in flight on each of many blocking connections. Returns the bytes verified.
std::size_t run_clients(const net::Address& server) {
    std::mt19937 random{1};
    std::string noise(64 * longest_message, '\0');
    std::generate(noise.begin(), noise.end(), [&] { return static_cast<char>(random()); });

    struct Client {
        evloom::Descriptor socket;
        std::string_view message{};
    };
    std::vector<Client> all;
    while (all.size() < clients) {
        all.push_back({connect_blocking(server)});
    }

    std::size_t verified = 0;
    std::string reply;
    for (std::size_t round = 0; round < rounds; ++round) {
        for (auto& [socket, message] : all) {
            const std::size_t offset = random() % noise.size();
            message = std::string_view{noise}.substr(offset, 1 + random() % longest_message);
            if (send(socket.get(), message.data(), message.size(), 0) != std::ssize(message)) {
                throw std::runtime_error{"a message could not be sent"};
            }
        }
        for (auto& [socket, message] : all) {
            reply.resize(message.size());
            const auto size = recv(socket.get(), reply.data(), reply.size(), MSG_WAITALL);
            if (size != std::ssize(message) || reply != message) {
                throw std::runtime_error{"an echo differs from its message"};
            }
            verified += reply.size();
        }
    }
    return verified;
}

std::size_t serve_clients(evloom::Loop& loop) {
    evloom::Async finished{loop, [&] { loop.stop(); }};
    finished.start();
    std::future<std::size_t> verified;

    // Destroyed before the future, which waits for the clients.
    std::list<net::Stream> streams;
    const auto serve = [&](evloom::Descriptor socket, const net::Address&) {
        const auto stream = streams.emplace(streams.end(), loop, std::move(socket));
        stream->on_data([stream](net::Buffer& input) { stream->write(input); });
        stream->on_close([&streams, stream](std::error_code) { streams.erase(stream); });
    };
    net::Listener listener{loop, {"127.0.0.1", 0}, serve};
    listener.on_error([](std::error_code error) {
        throw std::system_error{error, "cannot accept"};
    });

    verified = std::async(std::launch::async, [&finished, server = listener.local_address()] {
        try {
            const std::size_t bytes = run_clients(server);
            finished.send();
            return bytes;
        } catch (...) {
            finished.send();
            throw;
        }
    });
    try {
        loop.run();
    } catch (...) {
        // Their destructors leave the closing to the loop, and the clients would wait for it.
        std::ranges::for_each(streams, &net::Stream::abort);
        throw;
    }
    return verified.get();
}

steady_clock::duration median_lateness(evloom::Loop& loop, steady_clock::duration delay) {
    std::vector<steady_clock::duration> samples;
    steady_clock::time_point due;
    evloom::Timer timer{loop, [&] { samples.push_back(steady_clock::now() - due); }};
    while (samples.size() < 101) {
        due = steady_clock::now() + delay;
        timer.start(delay);
        loop.run();
    }
    std::sort(samples.begin(), samples.end());
    return samples[samples.size() / 2];
}

} // namespace

int main() try {
    std::signal(SIGPIPE, SIG_IGN);
    auto loop = evloom::open_loop();

    const auto began = steady_clock::now();
    const std::size_t bytes = serve_clients(loop);
    const std::chrono::duration<double> took = steady_clock::now() - began;
    const auto lateness = median_lateness(loop, 100us);

    std::cout << std::left << std::setw(10) << loop.backend_name() << clients << " clients, "
              << bytes / 1'000'000 << " MB verified, "
              << static_cast<long>(clients * rounds / took.count())
              << " echoes/s; a 100 us timer is " << lateness / 1us << " us late\n";
} catch (const std::exception& error) {
    std::cerr << "echo_demo: " << error.what() << '\n';
    return 1;
}
