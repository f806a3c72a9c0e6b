// A server that runs short of memory or descriptors, shuts down, stalls or forks.

#include "tests/net/http/server_fixture.hpp"
#include "tests/support/process.hpp"
#include "tests/support/temp_folder.hpp"

#ifdef EVLOOM_HAVE_TLS
#include "tests/net/tls/authority.hpp"
#endif

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace evloom::net::http {
namespace {

const std::string last_hello = "200 OK|Content-Length: 5|Connection: close||hello";

/// What has arrived at a socket.
std::string arrived_at(const Descriptor& socket) {
    std::string bytes(4096, '\0');
    bytes.resize(
        std::max<ssize_t>(0, ::recv(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT)));
    return brief(bytes);
}

/// Lowers the limit on descriptors, and takes all but `spare` of them.
std::vector<Descriptor> hoard_descriptors(std::size_t spare) {
    EXPECT_TRUE(test::set_descriptor_limit(256));
    std::vector<Descriptor> hoard;
    while (Descriptor copy{::dup(STDERR_FILENO)}) {
        hoard.push_back(std::move(copy));
    }
    hoard.resize(hoard.size() - spare);
    return hoard;
}

class WithoutMemoryToRead final : public Layer {
public:
    using Layer::Layer;
    Outcome read(Buffer&, std::size_t) override { throw std::bad_alloc{}; }
};

/// Reads ten bytes in an iteration.
class SlowReader final : public Layer {
public:
    using Layer::Layer;
    Outcome read(Buffer& into, std::size_t) override { return Layer::read(into, 10); }
};

TEST_F(HttpServer, LosesOneRequestToALackOfMemory) {
    int accepted = 0;
    Errors errors;
    server->on_accept_error([&](std::error_code error) { errors.push_back(error); });
    const Address address =
        server->listen({"127.0.0.1", 0}, {},
                       [&](Loop&, std::unique_ptr<Transport> lower) -> std::unique_ptr<Transport> {
                           if (++accepted == 1) {
                               throw std::bad_alloc{};
                           }
                           return std::make_unique<WithoutMemoryToRead>(std::move(lower));
                       });
    for (int i = 0; i < 2; ++i) {
        const Descriptor socket = test::connect_to_loopback(address.port());
        test::put(socket, ask("GET /"));
        spin();
        EXPECT_EQ(server->connections(), 0U);
    }
    EXPECT_EQ(errors, Errors{std::make_error_code(std::errc::not_enough_memory)});

    server->on_error([](const Exchange&, const std::exception_ptr&) { throw std::bad_alloc{}; });
    server->get("/drop", [](const Exchange&) {});
    EXPECT_EQ(answer(ask("GET /drop")).substr(0, 3), "500");
    EXPECT_EQ(answer(ask("GET /")), hello);
}

#if defined(__GLIBC__) && !defined(EVLOOM_SANITIZED)
TEST_F(HttpServer, GivesBackTheMemoryOfAnOddRequest) {
    const auto in_use = [] { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; };
    const std::string long_text(200'000, '/');
    const std::string streamed = ask("POST /", "Transfer-Encoding: chunked\r\n");
    server->post("/", [](const Exchange& exchange) { exchange.reply("hello"); });
    for (const std::string& request :
         {ask("GET " + long_text), ask("GET /", "A: " + long_text + "\r\n"),
          streamed + "0\r\nA: " + long_text + "\r\n\r\n"}) {
        EXPECT_NE(answer(request), "");
        const std::size_t before = in_use();
        for (int i = 0; i < 20; ++i) {
            EXPECT_FALSE(answer(request).ends_with('$'));
        }
        EXPECT_LT(in_use(), before + 20 * 32 * kib);
    }
}
#endif

TEST_F(HttpServer, RefusesAFormOfCountlessFields) {
    std::string form;
    for (int i = 0; i <= 10'000; ++i) {
        form += "a&";
    }
    EXPECT_EQ(parse_form(form, 10'001).size(), 10'001U);
    server->get("/form", [](const Exchange& exchange) {
        EXPECT_EQ(exchange.query("b c"), "1");
        parse_form(exchange.query());
    });
    EXPECT_EQ(answer(ask("GET /form?" + form + "b+c=1")).substr(0, 3), "413");
}

TEST_F(HttpServer, MakesRoomWhenDescriptorsRunOut) {
    const test::TempFolder folder;
    folder.write("a", "file");
    const auto in_child = [&] {
        server->get("/file",
                    [&](const Exchange& exchange) { exchange.reply_file(folder.path(), "a"); });
        Errors errors;
        server->on_accept_error([&](std::error_code error) { errors.push_back(error); });
        const Address address = server->listen({"127.0.0.1", 0});
        spin();
        std::vector<Descriptor> clients(30);
        for (Descriptor& socket : clients) {
            socket = test::duplicate(test::connect_to_loopback(address.port()), 200);
            test::put(socket, ask("GET /"));
            if (&socket == &clients[4]) {
                spin();
            }
        }
        EXPECT_TRUE(test::set_descriptor_limit(256));
        std::vector<Descriptor> hoard;
        const auto fill = [&] {
            while (Descriptor copy{::dup(STDERR_FILENO)}) {
                hoard.push_back(std::move(copy));
            }
        };
        fill();
        hoard.resize(hoard.size() - 12);
        spin();
        EXPECT_LT(server->connections(), 17U);
        EXPECT_EQ(errors, Errors{std::make_error_code(std::errc::too_many_files_open)});

        const auto fetch_file = [&](const Descriptor& socket) {
            arrived_at(socket);
            test::put(socket, ask("GET /file"));
            spin();
            return arrived_at(socket);
        };
        EXPECT_TRUE(fetch_file(clients[0]).ends_with("Connection: close||file"));
        pass(1s);
        fill();
        const std::size_t before = server->connections();
        EXPECT_TRUE(fetch_file(clients[1]).ends_with("||file"));
        EXPECT_LT(server->connections(), before) << "idle connections give way";

        hoard.clear();
        pass(1s);
        EXPECT_TRUE(arrived_at(clients.back()).ends_with("hello"));
        return HasFailure() ? 1 : 0;
    };
    const test::Outcome outcome = test::Process{in_child, 60s}.wait();
    EXPECT_EQ(outcome.status, 0) << outcome;
}

TEST_F(HttpServer, KeepsAConnectionThatWasJustUsedWhenAFileNeedsADescriptor) {
    const test::TempFolder folder;
    folder.write("a", "file");
    const auto in_child = [&] {
        server->get("/file",
                    [&](const Exchange& exchange) { exchange.reply_file(folder.path(), "a"); });
        const Address address = server->listen({"127.0.0.1", 0});
        const Descriptor busy = test::connect_to_loopback(address.port());
        const Descriptor fetching = test::connect_to_loopback(address.port());
        const auto reply_to = [&](const Descriptor& socket, const char* request) {
            test::put(socket, ask(request));
            spin();
            return arrived_at(socket);
        };
        EXPECT_TRUE(reply_to(busy, "GET /").ends_with("hello"));
        const std::vector<Descriptor> hoard = hoard_descriptors(0);
        EXPECT_TRUE(reply_to(fetching, "GET /file").ends_with("||file"));
        EXPECT_TRUE(reply_to(busy, "GET /").ends_with("hello"));
        return HasFailure() ? 1 : 0;
    };
    const test::Outcome outcome = test::Process{in_child, 60s}.wait();
    EXPECT_EQ(outcome.status, 0) << outcome;
}

TEST_F(HttpServer, ServesFilesToMoreClientsThanItHasDescriptors) {
    const test::TempFolder folder;
    folder.write("a", "file");
    for (const bool shut_down : {false, true}) {
        const auto in_child = [&] {
            server->get("/file",
                        [&](const Exchange& exchange) { exchange.reply_file(folder.path(), "a"); });
            const Address address = server->listen({"127.0.0.1", 0});
            spin();
            std::vector<Descriptor> clients(100);
            for (Descriptor& socket : clients) {
                socket = test::duplicate(test::connect_to_loopback(address.port()), 300);
                test::put(socket, ask("GET /file", "Connection: close\r\n"));
            }
            // The free numbers are low ones, so the server accepts until none is left.
            std::vector<Descriptor> hoard = hoard_descriptors(0);
            hoard.erase(hoard.begin(), hoard.begin() + 40);
            if (shut_down) {
                server->shutdown();
            }
            for (Descriptor& socket : clients) {
                spin();
                EXPECT_TRUE(arrived_at(socket).ends_with("||file"));
                socket = {};
            }
            EXPECT_EQ(reports, std::vector<std::string>{});
            return HasFailure() ? 1 : 0;
        };
        const test::Outcome outcome = test::Process{in_child, 60s}.wait();
        EXPECT_EQ(outcome.status, 0) << outcome;
    }
}

#ifdef __linux__
TEST_F(HttpServer, AcceptsNoMoreThanItsBacklogWhileItShutsDownWithoutDescriptors) {
    const auto in_child = [&] {
        const Address address = server->listen({"127.0.0.1", 0});
        spin();
        const auto connect = [](const Descriptor& socket, const Address& to) {
            const std::string request = ask("GET /");
            return ::connect(socket.get(), to.data(), to.size()) == 0 &&
                   ::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL) > 0;
        };
        std::vector<Descriptor> clients(200);
        for (Descriptor& socket : clients) {
            socket = test::duplicate(Descriptor{::socket(AF_INET, SOCK_STREAM, 0)}, 300);
        }
        constexpr std::size_t early = 50;
        for (std::size_t index = 0; index < early; ++index) {
            EXPECT_TRUE(connect(clients[index], address));
        }
        std::vector<Descriptor> hoard = hoard_descriptors(0);
        hoard.erase(hoard.begin(), hoard.begin() + 10);
        server->shutdown();
        // Each client that is served makes way for a new one, so the backlog never runs empty.
        std::size_t served = 0;
        while (early + served < clients.size() && connect(clients[early + served], address)) {
            spin();
            EXPECT_EQ(arrived_at(clients[served]), last_hello);
            clients[served++] = {};
        }
        EXPECT_LE(served, early);
        for (; served < early; clients[served++] = {}) {
            spin();
            EXPECT_EQ(arrived_at(clients[served]), last_hello);
        }
        return HasFailure() ? 1 : 0;
    };
    const test::Outcome outcome = test::Process{in_child, 60s}.wait();
    EXPECT_EQ(outcome.status, 0) << outcome;
}
#endif

TEST_F(HttpServer, KeepsFewFilesOpenAndGivesThemUp) {
    const test::TempFolder folder;
    const auto in_child = [&] {
        server->get("/{name}", [&](const Exchange& exchange) {
            exchange.reply_file(folder.path(), exchange.parameter("name"));
        });
        spin();
        EXPECT_TRUE(test::set_descriptor_limit(256));
        const std::size_t before = test::open_descriptors().size();
        const auto get_all = [&] {
            for (int number = 0; number < 40; ++number) {
                const std::string name = std::to_string(number);
                folder.write(name, name);
                EXPECT_EQ(body_of(answer(ask("GET /" + name))), name);
            }
        };
        get_all();
        EXPECT_LE(test::open_descriptors().size(), before + 256 / 16);
        pass(1s);
        EXPECT_EQ(test::open_descriptors().size(), before);

        get_all();
        const bool kept_any = test::open_descriptors().size() > before;
        const std::vector<Descriptor> hoard = hoard_descriptors(kept_any ? 0 : 2);
        EXPECT_EQ(body_of(answer(ask("GET /39"))), "39");
        EXPECT_EQ(server->connections(), peers.size());
        return HasFailure() ? 1 : 0;
    };
    const test::Outcome outcome = test::Process{in_child, 60s}.wait();
    EXPECT_EQ(outcome.status, 0) << outcome;
}

TEST_F(HttpServer, LetsFileRepliesWaitForADescriptorInTurn) {
    const test::TempFolder folder;
    folder.write("a", "file");
    const auto in_child = [&] {
        std::string order;
        server->get("/file", [&](const Exchange& exchange) {
            exchange.on_close([&order, name = std::string{exchange.query()}](
                                  std::error_code error) { order += error ? "!" : name; });
            exchange.reply_headers().add("A", "b");
            exchange.reply_file(folder.path(), "a");
            EXPECT_THROW(exchange.reply("twice"), std::logic_error);
            exchange.reply_headers().clear();
        });
        spin();
        std::vector<Descriptor> hoard = hoard_descriptors(0);
        Peer& late = client(ask("GET /file?0"));
        pass(4min);
        Peer& first = client(ask("GET /file?1"));
        Peer& second = client(ask("GET /file?2"));
        EXPECT_EQ(heard(late), "");
        pass(2min);
        EXPECT_EQ(heard(late).substr(0, 3), "503");

        hoard.resize(hoard.size() - 2);
        Peer& third = client(ask("GET /file?3"));
        for (Peer* peer : {&first, &second, &third}) {
            const std::string reply = heard(*peer);
            EXPECT_TRUE(reply.starts_with("200 OK|A: b|") &&
                        reply.find("||file") != std::string::npos)
                << reply;
        }
        EXPECT_EQ(order, "!123");

        const std::vector<Descriptor> rest = hoard_descriptors(0);
        client(ask("GET /file?4"));
        server.reset();
        spin();
        return HasFailure() ? 1 : 0;
    };
    const test::Outcome outcome = test::Process{in_child, 60s}.wait();
    EXPECT_EQ(outcome.status, 0) << outcome;
}

TEST_F(HttpServer, KeepsSilentConnectionsUntilTheIdleTimeoutAtEitherLimit) {
    for (const bool few_descriptors : {false, true}) {
        const auto in_child = [&] {
            start({.connection_limit = few_descriptors ? 100U : 4U});
            const Address address = server->listen({"127.0.0.1", 0});
            spin();
            std::vector<Descriptor> clients(8);
            for (Descriptor& socket : clients) {
                socket = test::duplicate(test::connect_to_loopback(address.port()), 300);
            }
            test::put(clients.back(), ask("GET /"));
            const std::vector<Descriptor> hoard = hoard_descriptors(few_descriptors ? 12 : 100);
            spin();
            pass(59s);
            EXPECT_GE(server->connections(), 4U);
            EXPECT_EQ(arrived_at(clients.back()), "");
            for (int i = 0; i < 40; ++i) {
                pass(1s);
            }
            EXPECT_TRUE(arrived_at(clients.back()).ends_with("hello"));
            return HasFailure() ? 1 : 0;
        };
        const test::Outcome outcome = test::Process{in_child, 60s}.wait();
        EXPECT_EQ(outcome.status, 0) << outcome;
    }
}

TEST_F(HttpServer, AnswersWhatHasArrivedBeforeAShutdown) {
    start({.connection_limit = 2});
    const Address address = server->listen({"127.0.0.1", 0});
    const Descriptor kept = test::connect_to_loopback(address.port());
    test::put(kept, ask("GET /"));
    spin();
    EXPECT_EQ(arrived_at(kept), hello);
    test::put(kept, ask("GET /") + ask("GET /"));
    std::vector<Descriptor> backlog(70);
    for (Descriptor& socket : backlog) {
        socket = test::connect_to_loopback(address.port());
        test::put(socket, ask("GET /"));
    }
    server->shutdown();
    test::put(kept, ask("GET /"));
    spin();
    EXPECT_EQ(arrived_at(kept), hello + last_hello);
    for (const Descriptor& socket : backlog) {
        EXPECT_EQ(arrived_at(socket), last_hello);
    }
}

TEST_F(HttpServer, WaitsForTasksWithinTheGracePeriod) {
    for (const auto work : {3s, 60s}) {
        start({});
        bool finished = false;
        bool done = false;
        server->get("/work", [&](Exchange exchange) -> Task<> {
            exchange.reply("hello");
            co_await sleep(work);
            finished = true;
        });
        client(ask("GET /work"));
        server->shutdown(10s, [&] { done = true; });
        pass(2s);
        EXPECT_FALSE(done);
        pass(2s);
        EXPECT_EQ(done, work == 3s);
        pass(7s);
        EXPECT_TRUE(done);
        pass(60s);
        EXPECT_EQ(finished, work == 3s);
    }
}

TEST_F(HttpServer, TakesARequestThatArrivedBeforeAStall) {
    auto [near, far] = make_transport_pair(*loop);
    server->serve(Stream{*loop, std::make_unique<SlowReader>(std::move(near))});
    Peer& peer = peers.emplace_back(*loop, std::move(far));
    const std::string request = ask("GET /", "A: " + std::string(100, 'a') + "\r\n");
    say(peer, request.substr(0, 1));
    peer->write(request.substr(1));
    peer->flush();
    pass(60s);
    EXPECT_EQ(heard(peer), hello);
}

TEST_F(HttpServer, KeepsAndSendsAllThatTasksAwait) {
    Peer& peer = client(ask("GET /hold"));
    held.begin_reply(200, 100 * mib);
    heard(peer);
    std::size_t received = 0;
    peer->on_data([&](Buffer& input) { received += std::ranges::count(input.read_string(), 'x'); });
    std::vector<TaskHandle<Result<>>> tasks(100);
    for (auto& task : tasks) {
        task = spawn(*loop, held.send(std::string(mib, 'x')));
    }
    while (received < 100 * mib && closes.empty()) {
        spin();
    }
    spin();
    EXPECT_EQ(received, 100 * mib);
    EXPECT_TRUE(std::ranges::all_of(tasks, [](const auto& task) { return bool{task.result()}; }));
}

TEST_F(HttpServer, LeavesOpenConnectionsToTheParentAfterAFork) {
    const Descriptor socket = hold_over_tcp(ask("GET /hold") + ask("GET /"));
    held.reply("hello");
    const auto in_child = [&] {
        spin();
        return server->connections() == 0 && answer(ask("GET /")) == hello ? 0 : 1;
    };
    const test::Outcome outcome = test::Process{in_child, 60s}.wait();
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_EQ(arrived_at(socket), "");
    spin();
    EXPECT_EQ(arrived_at(socket), hello + hello);
}

#ifdef EVLOOM_HAVE_TLS
TEST_F(HttpServer, AnswersATlsClientThatEndsWithoutCloseNotify) {
    test::Authority authority;
    const TlsServer accepting{{.identities = {authority.issue()}}};
    auto [near, far] = make_transport_pair(*loop);
    Transport& below_tls = *far;
    server->serve(Stream{*loop, accepting.accept(*loop, std::move(near))});
    Peer& peer = peers.emplace_back(*loop, TlsClient{{.trust = authority.root()}}.connect(
                                               *loop, std::move(far), "server.test"));
    say(peer, ask("GET /hold"));
    EXPECT_NE(dynamic_cast<TlsTransport*>(held.transport()), nullptr);
    below_tls.shutdown();
    spin();
    held.reply(std::string(mib, 'x'));
    EXPECT_EQ(std::ranges::count(heard(peer), 'x'), mib);
}
#endif

} // namespace
} // namespace evloom::net::http
