// An HTTPS reverse proxy on all cores. It listens on 127.0.0.1, or on a socket that it inherits as
// from systemd, which lets a new process take over without losing a request.
//
//     gateway CHAIN.pem KEY.pem ROUTES [--port PORT]    8080 by default; 0 picks a free one
//
// Each line of ROUTES has a pattern and its upstreams, which are tried in turn:
//
//     /api/{path...}  http://127.0.0.1:9001  http://127.0.0.1:9002
//
// The access log goes to standard output, and to local WebSocket clients of /feed. SIGHUP reads the
// three files again. SIGTERM and SIGINT let the open requests finish.

#include "port_option.hpp"

#include <evloom/evloom.hpp>
#include <evloom/net/cores.hpp>
#include <evloom/net/http_server.hpp>
#include <evloom/net/websocket.hpp>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

namespace {

using namespace std::chrono_literals;
namespace net = evloom::net;
namespace http = net::http;
namespace websocket = net::websocket;

/// Lasts until the exchange closes, so that a client that leaves ends the call to the upstream.
evloom::Task<> pass_request(http::Exchange exchange, http::Transfer& transfer) {
    for (net::Buffer piece; co_await exchange.read(piece);) {
        (void)co_await transfer.write(piece); // pass_reply() hears of a failure.
    }
    if (exchange.body_complete() && !exchange.closed()) {
        transfer.end(exchange.trailers());
    }
    (void)co_await exchange.wait_closed();
}

evloom::Task<> pass_reply(http::Transfer& transfer, http::Exchange exchange) {
    const auto head = co_await transfer.head();
    if (!head || head->status == 101) {
        std::fprintf(stderr, "upstream: %s\n", head ? "101" : head.error().message().c_str());
        const int failure = head.error() == std::errc::timed_out ? 504 : 502;
        co_return exchange.reply(head.error() == http::Error::bad_target ? 400 : failure);
    }
    exchange.reply_headers() = http::without_hop_by_hop(head->headers);
    exchange.begin_reply(head->status);
    net::Buffer piece;
    auto read = co_await transfer.read(piece);
    while (read && co_await exchange.send(piece)) {
        read = co_await transfer.read(piece);
    }
    // A reply that the upstream has cut short must not look complete.
    read.error() == net::Error::end_of_data ? exchange.end(transfer.trailers()) : exchange.abort();
}

evloom::Task<> forward(http::Client& client, std::vector<std::string> urls,
                       http::Exchange exchange) {
    http::ClientRequest request{std::string{exchange.method()}, urls.front()};
    request.fallbacks.assign(urls.begin() + 1, urls.end());
    request.target = exchange.target();
    request.headers = http::without_hop_by_hop(exchange.headers());
    request.headers.remove("Expect"); // The server answers it when the body is read.
    request.headers.set("X-Forwarded-For", exchange.peer_address().host());
    request.streamed = !exchange.body_complete();
    http::Transfer transfer{client, std::move(request)};
    co_await evloom::any(pass_request(exchange, transfer), pass_reply(transfer, exchange));
}

/// What each core has for itself.
struct Gateway {
    Gateway(net::Core& core, const char* routes_file, const net::TlsServer& tls)
        : client{core.loop(),
                 {.connect_timeout = 5s, .connections_per_origin = 20'000, .user_agent = ""}},
          server{core.loop()} {
        server.set_routes(read_routes(routes_file));
        server.on_request_end([&core](const http::RequestRecord& record) {
            const std::string line = http::combined_log_line(record);
            std::printf("%s\n", line.c_str());
            core.cores().post_all([news = websocket::Message{line}](net::Core& each) {
                for (const websocket::Socket& subscriber : each.get<Gateway>().subscribers) {
                    subscriber.write(news);
                }
            });
        });
        server.on_connection_error([](const net::Address& peer, std::error_code error) {
            std::fprintf(stderr, "%s: %s\n", peer.to_string().c_str(), error.message().c_str());
        });
        server.listen(core.socket(), tls);
        core.on_stop([this](evloom::Duration left) { server.shutdown(left); });
    }

    void subscribe(const http::Exchange& exchange) {
        if (exchange.peer_address().host() != "127.0.0.1") {
            exchange.reply(403);
        } else if (const auto socket = websocket::accept(exchange, {.message_limit = 1024})) {
            const auto place = subscribers.insert(*socket).first;
            socket->on_message([](const websocket::Message&) {});
            socket->on_close([this, place](const auto&) { subscribers.erase(place); });
        }
    }

    http::Routes read_routes(const std::string& path) {
        std::ifstream file{path};
        if (!(file >> std::ws).good()) {
            throw std::runtime_error{"cannot read a route from " + path};
        }
        http::Routes routes;
        routes.get("/feed", std::bind_front(&Gateway::subscribe, this));
        for (std::string pattern, rest; file >> pattern; rest.clear()) {
            std::getline(file, rest);
            std::istringstream words{rest};
            const std::vector<std::string> urls{std::istream_iterator<std::string>{words}, {}};
            const auto is_url = [](const std::string& url) { return bool{http::Url::parse(url)}; };
            if (urls.empty() || !std::ranges::all_of(urls, is_url)) {
                throw std::runtime_error{pattern + " needs URLs that start with http(s)://"};
            }
            routes.route("*", pattern, std::bind_front(forward, std::ref(client), urls),
                         {.stream_body = true, .body_limit = http::Limits::unlimited});
        }
        return routes;
    }

    std::set<websocket::Socket> subscribers;
    http::Client client;
    http::Server server;
};

} // namespace

int main(int argc, char** argv) try {
    const auto port = argc < 4 ? std::nullopt : port_from({argv + 4, argv + argc});
    if (!port) {
        std::fprintf(stderr, "usage: gateway CHAIN.pem KEY.pem ROUTES [--port PORT]\n");
        return 2;
    }
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    const net::TlsServer tls{{.identities = {{argv[1], argv[2]}}}};
    auto inherited = net::take_activated_sockets();
    net::Cores cores{inherited.empty() ? net::SharedSocket{net::Address{"127.0.0.1", *port}}
                                       : net::SharedSocket{std::move(inherited.front().socket)},
                     [&](net::Core& core) { core.keep<Gateway>(core, argv[3], tls); }};

    const auto reload = [&](net::Core& core) {
        try {
            const http::Routes routes = core.get<Gateway>().read_routes(argv[3]);
            tls.reload();
            core.get<Gateway>().server.set_routes(routes);
            std::fprintf(stderr, "reloaded\n");
        } catch (const std::exception& error) {
            std::fprintf(stderr, "not reloaded: %s\n", error.what());
        }
    };
    auto loop = evloom::open_loop();
    evloom::Signal hang_up{loop, [&] { cores.post_all(reload); }};
    evloom::Signal terminate{loop, [&] { cores.stop(30s); }};
    evloom::Signal interrupt{loop, [&] { cores.stop(30s); }};
    hang_up.start(SIGHUP);
    terminate.start(SIGTERM);
    interrupt.start(SIGINT);
    std::fprintf(stderr, "serving https://%s\n",
                 cores.socket().local_address().to_string().c_str());
    evloom::block_on(loop, cores.ended());
} catch (const std::exception& error) {
    std::fprintf(stderr, "gateway: %s\n", error.what());
    return 1;
}
