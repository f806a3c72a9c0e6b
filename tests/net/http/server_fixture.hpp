#pragma once

#include "tests/net/fixture.hpp"
#include "tests/support/fake_clock.hpp"

#include <evloom/coroutines.hpp>
#include <evloom/net/http_server.hpp>

#include <list>

#include <unistd.h>

namespace evloom::net::http {

using Errors = std::vector<std::error_code>;

inline const std::string hello = "200 OK|Content-Length: 5||hello";
inline const std::string in_chunks = "200 OK|Transfer-Encoding: chunked||";

/// A request without a body.
inline std::string ask(std::string_view line, std::string_view fields = {}) {
    return std::string{line} + " HTTP/1.1\r\nHost: h\r\n" + std::string{fields} + "\r\n";
}

/// Replies without their Date, their default Content-Type and their version, and with | for CRLF.
inline std::string brief(std::string text) {
    for (auto at = text.find("Date: "); at != std::string::npos; at = text.find("Date: ", at)) {
        text.erase(at, 37);
    }
    using Change = std::pair<std::string_view, std::string_view>;
    for (const auto& [from, to] : {Change{"Content-Type: text/plain; charset=utf-8\r\n", ""},
                                   Change{"HTTP/1.1 ", ""}, Change{"\r\n", "|"}}) {
        for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at)) {
            text.replace(at, from.size(), to);
        }
    }
    return text;
}

inline std::string body_of(const std::string& reply) {
    return reply.substr(reply.find("||") + 2);
}

/// A server on a loop whose time moves only with pass(), and clients in memory.
class HttpServer : public testing::Test {
protected:
    HttpServer() { start({}); }

    void start(const ServerOptions& options) {
        server = std::make_unique<Server>(*loop, options);
        server->on_error([this](const Exchange&, const std::exception_ptr& exception) {
            try {
                std::rethrow_exception(exception);
            } catch (const std::exception& error) {
                reports.emplace_back(error.what());
            }
        });
        server->get("/", [](const Exchange& exchange) { exchange.reply("hello"); });
        server->route("*", "/hold", [this](const Exchange& exchange) { hold(exchange); });
        server->post("/stream", [this](const Exchange& exchange) { hold(exchange); },
                     {.stream_body = true});
    }

    void hold(const Exchange& exchange) {
        held = exchange;
        exchange.on_close([this](std::error_code error) { closes.push_back(error); });
    }

    /// Connects, and sends this.
    Peer& client(std::string_view bytes = {}) {
        auto [near, far] = make_transport_pair(*loop);
        server->serve(Stream{*loop, std::move(near)});
        Peer& peer = peers.emplace_back(*loop, std::move(far));
        say(peer, bytes);
        return peer;
    }

    /// Sends a request for /hold over a blocking socket, and waits for the handler.
    Descriptor hold_over_tcp(std::string_view request) {
        Descriptor socket = test::connect_to_loopback(server->listen({"127.0.0.1", 0}).port());
        const bool sent = ::write(socket.get(), request.data(), request.size()) > 0;
        while (sent && !held) {
            loop->run_once();
        }
        return socket;
    }

    void say(Peer& peer, std::string_view bytes) {
        peer->write(bytes);
        spin();
    }

    /// What has come since the last call, with a $ once the server has closed.
    std::string heard(Peer& peer) {
        spin();
        return brief(std::exchange(peer.received, {})) + (peer.ends > 0 || peer.closed ? "$" : "");
    }

    std::string answer(std::string_view bytes) { return heard(client(bytes)); }

    void spin() {
        for (int i = 0; i < 50 && loop; ++i) {
            loop->run_nowait();
        }
    }

    void pass(Duration length) {
        clock.advance(length);
        spin();
    }

    test::FakeClock clock;
    std::vector<std::string> reports;
    std::vector<std::error_code> closes;
    std::unique_ptr<Loop> loop = std::make_unique<Loop>(open_loop({}, {.clock = &clock}));
    std::list<Peer> peers;
    std::unique_ptr<Server> server;
    Exchange held;
};

} // namespace evloom::net::http
