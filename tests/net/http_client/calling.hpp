#pragma once

#include "tests/net/fixture.hpp"
#include "tests/support/fake_clock.hpp"

#include <evloom/evloom.hpp>
#include <evloom/net/dns.hpp>
#include <evloom/net/http_client.hpp>

#include <deque>

namespace evloom::net::http {

constexpr std::string_view plain_reply = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// A call, and how it ended.
struct Asked {
    /// "200 body", or the error's message.
    std::string text() const {
        return error ? error.message() : std::to_string(reply.status) + ' ' + reply.body;
    }

    Call call;
    int finals = 0;
    std::error_code error;
    ClientReply reply;
};

/// A client, and a server on loopback whose every move the test makes.
class HttpClient : public testing::Test {
protected:
    HttpClient() { use({}); }

    void TearDown() override {
        for (const Asked& each : asked_) {
            EXPECT_LE(each.finals, 1);
        }
    }

    /// Names come from no file and no server of this machine.
    void use(ClientOptions options) {
        options.resolver.resolv_conf = "";
        options.resolver.hosts = hosts;
        options.resolver.settings.servers = {Address{"127.0.0.1", test::port_of(no_dns_)}};
        options.resolver.settings.tcp_only = true;
        client = std::make_unique<Client>(*loop, std::move(options));
    }

    std::string url(const std::string& path = "/") const {
        return "http://" + listener->local_address().to_string() + path;
    }

    Asked& ask(ClientRequest request) {
        Asked& asked = asked_.emplace_back();
        asked.call = client->send(std::move(request), [&asked](Result<ClientReply> reply) {
            ++asked.finals;
            asked.error = reply.error();
            if (reply) {
                asked.reply = std::move(*reply);
            }
        });
        return asked;
    }
    Asked& ask() { return ask({"GET", url()}); }

    /// Throws if the time runs out.
    void until(const std::function<bool()>& done) const {
        Timer pulse{*loop, [] {}};
        const auto limit = std::chrono::steady_clock::now() + 60s;
        while (!done()) {
            if (std::chrono::steady_clock::now() > limit) {
                throw std::runtime_error{"what the test waits for did not happen"};
            }
            pulse.start_at(TimePoint{});
            loop->run_once();
        }
    }

    Asked& await(Asked& asked) const {
        until([&] { return asked.finals > 0; });
        return asked;
    }
    Asked& fetch(ClientRequest request) { return await(ask(std::move(request))); }

    void run_task(const std::function<Task<>()>& task) const {
        auto handle = spawn(*loop, task);
        until([&] { return handle.done(); });
        handle.result();
    }

    /// The server's end of the client's connection with this number.
    Peer& peer(std::size_t number) {
        until([&] { return peers.size() > number; });
        return peers[number];
    }

    /// Waits for `mark`, and takes all up to its end.
    std::string hear(std::size_t number, std::string_view mark = "\r\n\r\n") {
        std::string& received = peer(number).received;
        until([&] { return received.find(mark) != std::string::npos; });
        std::string heard = received.substr(0, received.find(mark) + mark.size());
        received.erase(0, heard.size());
        return heard;
    }

    void answer(std::size_t number, std::string_view reply = plain_reply) {
        hear(number);
        peer(number)->write(reply);
    }

    /// Leaves the connection with this number in the pool.
    void warm_up(std::size_t number) {
        Asked& asked = ask();
        answer(number);
        EXPECT_EQ(await(asked).text(), "200 ok");
    }

    void await_close(std::size_t number) {
        const Peer& server = peer(number);
        until([&] { return server.ends > 0 || server.closed; });
    }

    void spin() const {
        for (int i = 0; i < 50; ++i) {
            loop->run_nowait();
        }
    }

    /// The loop's time moves only here, a second at a time.
    void pass(std::chrono::seconds length) {
        spin();
        for (; length > 0s; --length) {
            clock.advance(1s);
            spin();
        }
    }

    test::FakeClock clock;
    std::unique_ptr<Loop> loop = std::make_unique<Loop>(open_loop({}, {.clock = &clock}));
    std::deque<Peer> peers;
    std::unique_ptr<Listener> listener = listen({"127.0.0.1", 0});
    std::string hosts;
    std::unique_ptr<Client> client;

    std::unique_ptr<Listener> listen(const Address& address) {
        return std::make_unique<Listener>(*loop, address,
                                          [this](Descriptor socket, const Address&) {
                                              peers.emplace_back(*loop, std::move(socket));
                                          });
    }

private:
    /// A name server that never answers.
    Descriptor no_dns_ = test::listen_on_loopback();
    std::deque<Asked> asked_;
};

inline ClientRequest streamed(std::string url, std::optional<std::uint64_t> length = {}) {
    ClientRequest request{"PUT", std::move(url)};
    request.streamed = true;
    request.length = length;
    return request;
}

} // namespace evloom::net::http
