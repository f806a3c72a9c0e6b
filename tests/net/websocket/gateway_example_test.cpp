// examples/gateway, driven with curl and wrk.

#include "tests/net/tls/authority.hpp"
#include "tests/net/websocket/fixture.hpp"
#include "tests/support/loopback.hpp"
#include "tests/support/process.hpp"

#include <evloom/net/cores.hpp>

#include <csignal>
#include <filesystem>
#include <thread>

#include <fcntl.h>
#include <sys/socket.h>

namespace evloom::net::websocket {
namespace {

Task<> echo_body(http::Exchange exchange) {
    Buffer piece;
    while (co_await exchange.read(piece)) {
        (co_await exchange.send(piece)).value();
    }
    exchange.end();
}

/// An upstream on a thread of its own, which replies with its name.
Cores start_upstream(const std::string& name) {
    const auto set_up = [name](Core& core) {
        auto& server = core.keep<http::Server>(core.loop());
        server.get("/", [name](const http::Exchange& exchange) { exchange.reply(name); });
        server.get("/cut", [](const http::Exchange& exchange) {
            exchange.write("part");
            exchange.on_drain([exchange] { exchange.abort(); });
        });
        server.route("PUT", "/echo", echo_body, {.stream_body = true});
        server.listen(core.socket());
    };
    return {Address{"127.0.0.1", 0}, set_up, {.count = 1}};
}

class GatewayExample : public testing::Test {
protected:
    GatewayExample() {
        const Address any{"127.0.0.1", 0};
        EXPECT_EQ(::bind(refusing_.get(), any.data(), any.size()), 0);
        EXPECT_EQ(::listen(socket_.get(), 1024), 0);
        EXPECT_EQ(::fcntl(socket_.get(), F_SETFD, 0), 0);
        route_to(first);
    }

    /// The upstream is the fallback for a port that refuses connections.
    void route_to(const Cores& upstream) const {
        authority.folder.write(
            "routes", "/{path...} http://" + Address::of_socket(refusing_.get()).to_string() +
                          " http://" + upstream.socket().local_address().to_string());
    }

    /// Starts one more gateway on the same listening socket, after a command for its shell.
    test::Process& start(const std::string& before = "true") {
        const std::string script =
            before + "; LISTEN_PID=$$ LISTEN_FDS=1 exec \"$@\" 3<&" + std::to_string(socket_.get());
        test::Process& gateway = gateways.emplace_back(test::Command{
            .arguments = {"bash", "-c", script, "bash", GATEWAY_EXAMPLE, identity.certificate_file,
                          identity.key_file, authority.folder / "routes"}});
        EXPECT_TRUE(gateway.wait_for_output("serving")) << gateway.wait();
        return gateway;
    }

    std::string address() const { return Address::of_socket(socket_.get()).to_string(); }

    test::Outcome curl(const std::string& path, Texts arguments = {}) const {
        arguments.insert(arguments.begin(), {"curl", "-qsSv", "--noproxy", "*", "--cacert",
                                             authority.root(), "https://" + address() + path});
        return test::run_program({.arguments = arguments});
    }

    void start_load(const std::string& connections, const std::string& field) {
        load_.emplace_back(
            test::Command{.arguments = {"wrk", "-t1", "-d60s", "--timeout", "60s", "-c",
                                        connections, "-H", field, "https://" + address()}});
    }

    /// Loads the gateway over connections that last, and over a new one for each request.
    void start_load() {
        start_load("8", "User-Agent: lasting");
        start_load("2", "Connection: close");
    }

    /// Waits until the gateway has logged some fifty more requests.
    static void await_traffic(const test::Process& gateway) {
        const std::size_t wanted = gateway.out().size() + 4000;
        const auto deadline = std::chrono::steady_clock::now() + 30s;
        while (gateway.out().size() < wanted) {
            ASSERT_LT(std::chrono::steady_clock::now(), deadline) << gateway.err();
            std::this_thread::sleep_for(10ms);
        }
    }

    /// wrk reports each request that was lost, and each status of 400 or more.
    void expect_no_loss() {
        for (test::Process& wrk : load_) {
            wrk.signal(SIGINT);
            const test::Outcome outcome = wrk.wait();
            EXPECT_NE(outcome.out.find("requests in"), std::string::npos) << outcome;
            EXPECT_EQ(outcome.out.find("Socket errors"), std::string::npos) << outcome;
            EXPECT_EQ(outcome.out.find("Non-2xx"), std::string::npos) << outcome;
        }
    }

    static void stop(test::Process& gateway) {
        gateway.signal(SIGTERM);
        const test::Outcome outcome = gateway.wait();
        EXPECT_EQ(outcome.status, 0) << outcome.err;
    }

    Cores first = start_upstream("first");
    test::Authority authority;
    TlsIdentity identity = authority.issue({.names = "IP:127.0.0.1"});
    std::list<test::Process> gateways;

private:
    Descriptor socket_ = test::listen_on_loopback();
    Descriptor refusing_{::socket(AF_INET, SOCK_STREAM, 0)};
    std::list<test::Process> load_;
};

TEST_F(GatewayExample, StreamsBothWaysFailsOverAndLogs) {
    test::Process& gateway = start();
    const std::string body = pattern(8 * mib);
    EXPECT_TRUE(curl("/echo", {"-T", authority.folder.write("body", body)}).out == body);
    const test::Outcome cut = curl("/cut");
    EXPECT_NE(cut.status, 0);
    EXPECT_NE(cut.err.find("< HTTP/1.1 200 "), std::string::npos) << cut;
    EXPECT_TRUE(gateway.wait_for_output("\"GET /cut HTTP/1.1\" 503 ")) << gateway.out();
    curl("/", {"--request-target", "/a b"});
    EXPECT_TRUE(gateway.wait_for_output("\"PUT /echo HTTP/1.1\" 200 "));
    EXPECT_TRUE(gateway.wait_for_output("\"GET /a b HTTP/1.1\" 400 "));
    first.stop();
    first.join();
    curl("/");
    EXPECT_TRUE(gateway.wait_for_output("\"GET / HTTP/1.1\" 502 "));
    stop(gateway);
}

TEST_F(GatewayExample, FeedsItsLogToAWebSocketUntilItDrains) {
    test::Process& gateway = start();
    Loop loop = open_loop();
    http::Client client{loop, {.tls = TlsClient{{.trust = authority.root()}}}};
    const ConnectResult feed = block_on(loop, connect(client, "wss://" + address() + "/feed"));
    // The two requests reach different cores, if there are several.
    for (const std::string path : {"/?1", "/?2"}) {
        curl(path);
        while (block_on(loop, feed->receive())->data().find(path) == std::string::npos) {
        }
    }
    gateway.signal(SIGTERM);
    EXPECT_TRUE(block_on(loop, feed->wait_closed()));
    EXPECT_EQ(feed->closure().code, 1001);
    EXPECT_EQ(gateway.wait().status, 0);
}

TEST_F(GatewayExample, ReloadsUnderLoadWithoutLosingARequest) {
    const Cores second = start_upstream("second");
    test::Process& gateway = start();
    start_load();
    await_traffic(gateway);

    authority.folder.write("routes", "/{broken http://127.0.0.1:1");
    gateway.signal(SIGHUP);
    EXPECT_TRUE(gateway.wait_for_output("not reloaded"));
    EXPECT_EQ(curl("/").out, "first");

    const TlsIdentity renewed =
        authority.issue({.names = "IP:127.0.0.1", .common_name = "renewed"});
    std::filesystem::rename(renewed.certificate_file, identity.certificate_file);
    std::filesystem::rename(renewed.key_file, identity.key_file);
    route_to(second);
    for (int reload = 0; reload < 5; ++reload) {
        gateway.signal(SIGHUP);
        await_traffic(gateway);
    }
    EXPECT_TRUE(gateway.wait_for_output("reloaded\n"));
    const test::Outcome after = curl("/");
    EXPECT_EQ(after.out, "second");
    EXPECT_NE(after.err.find("renewed"), std::string::npos) << after;
    expect_no_loss();
    stop(gateway);
}

TEST_F(GatewayExample, RestartsOnAnInheritedSocketWithoutLosingARequest) {
    start();
    start_load();
    for (int restart = 0; restart < 3; ++restart) {
        test::Process& old = gateways.back();
        await_traffic(old);
        start();
        stop(old);
    }
    await_traffic(gateways.back());
    expect_no_loss();
    stop(gateways.back());
}

} // namespace
} // namespace evloom::net::websocket
