// What a server tells of its requests and connections.

#include "tests/net/http/server_fixture.hpp"
#include "tests/support/forked_child.hpp"

namespace evloom::net::http {
namespace {

using Lines = std::vector<std::string>;

std::string because(std::error_code error) {
    return ": " + error.message();
}

const std::string as_cancelled = because(std::make_error_code(std::errc::operation_canceled));
const std::string as_left = because(Error::client_left);

class HttpLog : public HttpServer {
protected:
    HttpLog() { set_hooks(); }
    ~HttpLog() override { server.reset(); }

    void set_hooks() {
        server->on_request_end([this](const RequestRecord& record) { records.push_back(record); });
        server->on_connection_error(
            [this](const Address&, std::error_code error) { failures.push_back(error); });
    }

    /// The records since the last call. A status in brackets was not delivered.
    Lines logged() {
        spin();
        Lines lines;
        for (const RequestRecord& record : std::exchange(records, {})) {
            const std::string status = std::to_string(record.status);
            lines.push_back(record.method + ' ' + record.target.substr(0, 9) + ' ' +
                            (record.delivered ? status : '(' + status + ')') +
                            (record.error ? because(record.error) : ""));
        }
        return lines;
    }

    /// Lets the loop's time pass until there is a record, since the system's does not tell of
    /// acknowledgements.
    Lines await_record() {
        const auto limit = std::chrono::steady_clock::now() + 30s;
        while (records.empty() && std::chrono::steady_clock::now() < limit) {
            pass(1ms);
        }
        return logged();
    }

    std::vector<RequestRecord> records;
    Errors failures;
};

TEST_F(HttpLog, RecordsWhatARequestWasAndHowItWent) {
    server->post("/users/{id}", [this](const Exchange& exchange) { hold(exchange); });
    const std::string request =
        ask("POST /users/7?a", "Content-Length: 3\r\nUser-Agent: me\r\n") + "abc";
    Peer& peer = client(request.substr(0, 5));
    pass(1s);
    say(peer, request.substr(5));
    pass(2s);
    EXPECT_TRUE(records.empty());
    held.reply(201, "hello");
    spin();
    ASSERT_EQ(records.size(), 1U);
    const RequestRecord record = records[0];
    EXPECT_EQ(record.route + ' ' + record.host, "/users/{id} h");
    EXPECT_EQ(record.headers.get("User-Agent"), "me");
    EXPECT_EQ(record.bytes_received, request.size());
    EXPECT_EQ(record.bytes_sent, peer.received.size());
    EXPECT_EQ(record.body_bytes_sent, 5U);
    EXPECT_EQ(record.duration, 3s);
    EXPECT_EQ(logged(), Lines{"POST /users/7? 201"});

    say(peer, ask("HEAD /") + ask("GET /hold"));
    held.write("ab");
    held.end();
    spin();
    ASSERT_EQ(records.size(), 2U);
    EXPECT_EQ(records[0].body_bytes_sent, 0U);
    EXPECT_EQ(records[1].body_bytes_sent, std::string_view{"2\r\nab\r\n0\r\n\r\n"}.size());
    EXPECT_EQ(record.bytes_sent + records[0].bytes_sent + records[1].bytes_sent,
              peer.received.size());
}

TEST_F(HttpLog, HearsOfEachRefusalOnce) {
    const std::string chunked = "Transfer-Encoding: chunked\r\n";
    const std::vector<std::pair<std::string, std::string>> rows{
        {"\x16\x03\x01", "  400" + because(Error::bad_start_line)},
        {"hello there\r\n\r\n", "hello there 400" + because(Error::bad_start_line)},
        {"GET /a HTTP/2.0\r\n\r\n", "GET /a 505" + because(Error::bad_version)},
        {ask("GET /a", "A : b\r\n"), "GET /a 400" + because(Error::bad_field)},
        {ask("GET /a b", "A : b\r\n"), "GET /a b 400" + because(Error::bad_field)},
        {"GET /a HTTP/1.1\r\n\r\n", "GET /a 400" + because(Error::bad_host)},
        {ask("GET /.."), "GET /.. 400" + because(Error::bad_target)},
        {"GET /" + std::string(300 * kib, 'a'),
         "GET /aaaaaaaa 414" + because(Error::start_line_too_long)},
        {ask("GET /a", "A: " + std::string(300 * kib, 'a')),
         "GET /a 431" + because(Error::head_too_large)},
        {ask("PUT /hold", "Content-Length: 999999999\r\n"),
         "PUT /hold 413" + because(Error::body_too_large)},
        {ask("PUT /hold", chunked) + "z\r\n", "PUT /hold 400" + because(Error::bad_chunk)},
        {"GET /slow HT", "GET /slow HT 408" + because(Error::request_timeout)},
        {ask("PUT /hold", chunked), "PUT /hold 408" + because(Error::request_timeout)},
        {ask("POST /stream", chunked), "POST /stream 503" + because(Error::handler_stalled)},
        // The body that is being discarded times out.
        {ask("PUT /none", "Content-Length: 1\r\n"), "PUT /none 404"},
    };
    for (const auto& [request, line] : rows) {
        client(ask("GET /") + request);
        pass(1h);
        peers.clear();
        EXPECT_EQ(logged(), (Lines{"GET / 200", line}));
    }
    const ServerCounters counters = server->counters();
    EXPECT_EQ(counters.connections, rows.size());
    EXPECT_EQ(counters.requests, 2 * rows.size());
    EXPECT_EQ(counters.refusals, rows.size() - 1);
    EXPECT_EQ(counters.failed_connections, 0U);
}

TEST_F(HttpLog, TellsOfHandlersThatFailAndOfUpgrades) {
    Stream upgraded;
    server->get("/drop", [](const Exchange&) {});
    server->get("/up", [&](const Exchange& exchange) { upgraded = exchange.upgrade("echo"); });
    server->get("/{stage}", [](const Exchange& exchange) -> Task<> {
        if (exchange.path() == "/begun") {
            exchange.write("a");
        }
        co_await sleep(0s);
        throw std::runtime_error{"meant"};
    });
    client(ask("GET /drop") + ask("GET /throw") + ask("GET /begun") + ask("GET /unread"));
    const std::string failed = because(Error::handler_failed);
    EXPECT_EQ(logged(), (Lines{"GET /drop 500" + because(Error::abandoned),
                               "GET /throw 500" + failed, "GET /begun (200)" + failed}));
    client(ask("GET /") + ask("GET /up"));
    EXPECT_EQ(logged(), (Lines{"GET / 200", "GET /up 101"}));
    upgraded.write("new");
    EXPECT_TRUE(heard(peers.back()).ends_with("||new"));
}

TEST_F(HttpLog, DoesNotTakeAQueuedReplyForServed) {
    Peer& peer = client(ask("GET /") + ask("GET /hold"));
    peer->pause_reading();
    held.reply(std::string(mib, 'a'));
    EXPECT_EQ(logged(), Lines{"GET / 200"});
    EXPECT_EQ(closes, Errors{success});
    peer->abort();
    spin();
    ASSERT_EQ(records.size(), 1U);
    EXPECT_LT(records[0].body_bytes_sent, mib);
    EXPECT_EQ(logged(), Lines{"GET /hold (200)" + as_left});

    client(ask("GET /hold"))->pause_reading();
    held.reply(std::string(mib, 'a'));
    spin();
    pass(61s);
    EXPECT_EQ(logged(), Lines{"GET /hold (200)" + because(net::Error::write_timeout)});
}

TEST_F(HttpLog, DoesNotTakeAWriteToATcpClientThatHasLeftForServed) {
    for (const char* fields : {"", "Connection: close\r\n"}) {
        for (const bool seen : {false, true}) {
            held = {};
            hold_over_tcp(ask("GET /hold", fields));
            if (seen) {
                spin();
            }
            held.reply("hello");
            EXPECT_EQ(await_record(), Lines{"GET /hold (200)" + as_left}) << fields << seen;
        }
    }
}

TEST_F(HttpLog, WaitsUntilTheClientsSystemHasTheReply) {
    for (const std::string_view ending : {"reads", "half-closes", "leaves", "stalls"}) {
        held = {};
        Descriptor socket = hold_over_tcp(ask("GET /hold", "Connection: close\r\n"));
        // The server's system takes all of the reply, and the client's only a part.
        const int room = mib;
        ::setsockopt(held.transport()->fd(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
        held.reply(std::string(300 * kib, 'a'));
        if (ending != "reads") {
            ::shutdown(socket.get(), SHUT_WR);
        }
        spin();
        pass(5s);
        EXPECT_EQ(logged(), Lines{}) << ending;
        if (ending == "leaves") {
            socket = {};
            EXPECT_EQ(await_record(), Lines{"GET /hold (200)" + as_left});
        } else if (ending == "stalls") {
            for (int i = 0; i < 10 && records.empty(); ++i) {
                pass(61s);
            }
            EXPECT_EQ(records.size(), 1U);
            EXPECT_EQ(std::exchange(records, {}).at(0).error, std::errc::timed_out);
        } else {
            Peer peer{*loop, std::move(socket)};
            while (peer.ends == 0 && !peer.closed) {
                loop->run_once();
            }
            EXPECT_EQ(body_of(brief(peer.received)).size(), 300 * kib);
            EXPECT_EQ(await_record(), Lines{"GET /hold 200"}) << ending;
        }
    }
    spin();
    EXPECT_EQ(server->connections(), 0U);
}

TEST_F(HttpLog, BoundsTheRecordsOfAClientThatDoesNotRead) {
    auto [near, far] = make_transport_pair(*loop, 64 * kib);
    server->serve(Stream{*loop, std::move(near)});
    server->get("/large",
                [](const Exchange& exchange) { exchange.reply(std::string(99'000, 'a')); });
    Peer peer{*loop, std::move(far)};
    peer->pause_reading();
    peer->write(ask("GET /large"));
    for (int i = 0; i < 100; ++i) {
        say(peer, ask("GET /", "A: " + std::string(50 * kib, 'a') + "\r\n"));
    }
    EXPECT_LT(server->counters().requests, 30U);
    peer->resume_reading();
    EXPECT_EQ(await_record().size() + await_record().size(), 101U);
}

TEST_F(HttpLog, HasToldOfEverythingWhenAShutdownIsDoneOrTheServerIsGone) {
    for (const std::string_view victim : {"grace", "server", "loop"}) {
        start({});
        set_hooks();
        client(ask("GET /hold"));
        client("GET /part");
        std::size_t told = 0;
        if (victim == "grace") {
            server->shutdown(1s, [&] { told = records.size(); });
            pass(2s);
        } else {
            victim == "loop" ? loop.reset() : void();
            server.reset();
            told = records.size();
        }
        EXPECT_EQ(told, 2U) << victim;
        Lines lines = logged();
        std::ranges::sort(lines);
        EXPECT_EQ(lines, (Lines{"GET /hold (0)" + as_cancelled, "GET /part (0)" + as_cancelled}));
    }
}

TEST_F(HttpLog, LosesNothingToAHookThatThrowsOrDestroysTheServer) {
    server->on_request_end([this](const RequestRecord& record) {
        records.push_back(record);
        if (record.target == "/?b") {
            server.reset();
        }
        throw std::runtime_error{"meant"};
    });
    EXPECT_THROW(client(ask("GET /?a") + ask("GET /?b") + ask("GET /?c") + ask("GET /hold")),
                 std::runtime_error);
    EXPECT_EQ(records.size(), 1U);
    EXPECT_THROW(spin(), std::runtime_error);
    EXPECT_EQ(logged(),
              (Lines{"GET /?a 200", "GET /?b 200", "GET /?c 200", "GET /hold (0)" + as_cancelled}));
}

TEST_F(HttpLog, LeavesTheRequestsOfAParentToIt) {
    client(ask("GET /hold"));
    for (const bool runs : {false, true}) {
        EXPECT_TRUE(test::passes_in_child([&] {
            runs ? spin() : void();
            server.reset();
            EXPECT_EQ(logged(), Lines{});
        }));
    }
    held.reply(204);
    EXPECT_EQ(logged(), Lines{"GET /hold 204"});
}

TEST_F(HttpLog, HearsOfConnectionsThatFailBeforeARequest) {
    client()->close();
    client(ask("GET /"));
    client();
    pass(61s);
    EXPECT_EQ(failures, Errors{Error::request_timeout});

    Descriptor socket = test::connect_to_loopback(server->listen({"127.0.0.1", 0}).port());
    const Address peer = Address::of_socket(socket.get());
    std::optional<std::error_code> cause;
    server->on_connection_error([&](const Address& address, std::error_code error) {
        EXPECT_EQ(address, peer);
        cause = error;
    });
    while (server->counters().connections < 4) {
        loop->run_once();
    }
    const linger reset{.l_onoff = 1, .l_linger = 0};
    ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    socket = {};
    while (!cause) {
        loop->run_once();
    }
    EXPECT_EQ(cause, std::errc::connection_reset);
    EXPECT_EQ(server->counters().failed_connections, 2U);
    EXPECT_EQ(logged(), Lines{"GET / 200"});
}

TEST(HttpLogLine, IsInTheCombinedFormatAndKeepsAClientsTextAsText) {
    RequestRecord record;
    record.began = WallTime{784'111'777s};
    record.peer = Address::local("/a \"b\"");
    record.error = Error::client_left;
    EXPECT_EQ(combined_log_line(record), R"(- - - [06/Nov/1994:08:49:37 +0000] "-" 499 0 "-" "-")");

    record.peer = {"::1", 80};
    record.method = "GET";
    record.target = "/\" 200 \\\r\n\x1b\xc3";
    record.version = 10;
    record.headers = {{"referer", "a\tb"}, {"User-Agent", "\" \""}};
    record.status = 200;
    record.body_bytes_sent = 7;
    record.delivered = true;
    record.error = {};
    EXPECT_EQ(combined_log_line(record),
              R"(::1 - - [06/Nov/1994:08:49:37 +0000] "GET /\x22 200 \x5C\x0D\x0A\x1B\xC3 )"
              R"(HTTP/1.0" 200 7 "a\x09b" "\x22 \x22")");

    record.delivered = false;
    using Row = std::pair<std::error_code, const char*>;
    for (const auto& [error, status] :
         {Row{Error::handler_failed, "\" 500 7"}, Row{net::Error::file_truncated, "\" 500 7"},
          Row{net::Error::write_timeout, "\" 499 7"},
          Row{std::make_error_code(std::errc::operation_canceled), "\" 503 7"}}) {
        record.error = error;
        EXPECT_NE(combined_log_line(record).find(status), std::string::npos) << error.message();
    }
}

} // namespace
} // namespace evloom::net::http
