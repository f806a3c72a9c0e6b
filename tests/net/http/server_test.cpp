// Routes, requests and replies.

#include "tests/net/http/server_fixture.hpp"

#include <unistd.h>

namespace evloom::net::http {
namespace {

TEST_F(HttpServer, RoutesByMethodAndDecodedPath) {
    const auto add = [&](const char* method, const char* pattern, const char* name = nullptr) {
        server->route(method, pattern, [=](const Exchange& exchange) {
            exchange.reply(
                std::string{pattern} + '=' +
                std::string{name != nullptr ? exchange.parameter(name) : exchange.host()});
        });
    };
    add("GET", "/u/{id}", "id");
    add(" delete ", "/u/me");
    add("GET", "/u/a b");
    add("PUT", "/u/{name}/x", "name");
    add("GET", "/f/{rest...}", "rest");
    add("GET", "/f/one/two");
    add("CONNECT", "*");
    for (const auto& [line, expected] : std::vector<std::pair<const char*, const char*>>{
             {"GET /u/7?x=/y", "/u/{id}=7"},
             {"GET /u/me", "/u/{id}=me"},
             {"DELETE /u/m%65", "/u/me=h"},
             {"GET /u/a%20b", "/u/a b=h"},
             {"GET /u/a b", "/u/a b=h"},
             {"GET /u/a%2Fb+", "/u/{id}=a/b+"},
             {"PUT /u/me/x", "/u/{name}/x=me"},
             {"GET /f/", "/f/{rest...}="},
             {"GET /f/one/.t%77o/", "/f/{rest...}=one/.two/"},
             {"GET /f//%2Fetc", "/f/{rest...}=etc"},
             {"GET HTTP://other:1/f/one/two", "/f/one/two=other:1"},
             {"GET http://other?a", "hello"},
             {"HEAD /u/7", ""},
             {"GET /u/%2Fetc%2Fpasswd", "404 Not Found\nNothing is served at this path.\n"},
             {"GET /u/", "404 Not Found\nNothing is served at this path.\n"},
             {"GET /f", "404 Not Found\nNothing is served at this path.\n"},
         }) {
        EXPECT_EQ(body_of(answer(ask(line))), expected) << line;
    }
    const std::string allow = "|Allow: DELETE, GET, HEAD, OPTIONS|";
    EXPECT_TRUE(answer(ask("POST /u/me")).starts_with("405 Method Not Allowed" + allow));
    EXPECT_EQ(answer(ask("OPTIONS /u/me")), "204 No Content" + allow + "|");
    for (const char* pattern :
         {"", "u", "/u/{other}", "/a{b}", "/{}", "/{a...}/b", "/{a}/{a}", "/a/*", "/a?b"}) {
        EXPECT_THROW(add("GET", pattern), std::invalid_argument) << pattern;
    }
}

TEST_F(HttpServer, LetsNoSpellingOfSlashesGetRoundARoute) {
    for (const char* guarded : {"/admin/{page...}", "/files/secret/key", "/a/{b}/c", "/folder/"}) {
        server->get(guarded, [](const Exchange& exchange) { exchange.reply("guard"); });
    }
    for (const char* open : {"/{path...}", "/files/{path}"}) {
        server->get(open,
                    [](const Exchange& exchange) { exchange.reply(exchange.parameter("path")); });
    }
    for (const std::string path : {"//admin/x", "/admin%2Fx", "/%2fadmin/x", "/admin%2F", "/a//b/c",
                                   "/files/secret%2Fkey", "/files/secret//key", "/folder//"}) {
        EXPECT_TRUE(answer(ask("GET " + path)).starts_with("400 ")) << path;
    }
    for (const auto& [path, expected] :
         std::vector<std::pair<std::string, std::string>>{{"/admin/x", "guard"},
                                                          {"/admin//x%2Fy", "guard"},
                                                          {"//other%2Fx", "other/x"},
                                                          {"/files/a%2Fb", "a/b"},
                                                          {"/to/http://h/", "to/http://h/"}}) {
        EXPECT_EQ(body_of(answer(ask("GET " + path))), expected) << path;
    }
}

TEST_F(HttpServer, RefusesWithAStatusAndItsCause) {
    start({.limits = {.head = 2 * mib, .body = 10}});
    const std::vector<std::pair<std::string, Error>> rows{
        {ask("GET /a/../b"), Error::bad_target},
        {ask("GET /a%2F%2e%2E"), Error::bad_target},
        {ask("GET /%00"), Error::bad_target},
        {ask("GET /%4"), Error::bad_target},
        {ask("GET a"), Error::bad_target},
        {ask("GET http://user@h/"), Error::bad_target},
        {"GET / HTTP/1.1\r\n\r\n", Error::bad_host},
        {"GET / HTTP/1.0\r\nHost: a/b\r\n\r\n", Error::bad_host},
        {ask("GET /", "Host: i\r\n"), Error::bad_host},
        {ask("GET /", "Expect: more\r\n"), Error::unknown_expectation},
        {ask("POST /stream", "Expect: 100-continue\r\nContent-Length: 11\r\n"),
         Error::body_too_large},
        {ask("POST /hold", "Transfer-Encoding: chunked\r\n") + "b\r\n", Error::body_too_large},
        {ask("GET /", "A: " + std::string(2 * mib, 'a')), Error::head_too_large},
    };
    for (const auto& [request, cause] : rows) {
        const std::string reply = answer(request + ask("GET /"));
        EXPECT_TRUE(reply.starts_with(std::to_string(status_for(cause))) &&
                    reply.ends_with(make_error_code(cause).message() + ".\n$"))
            << request.substr(0, 99) << reply;
    }
    EXPECT_FALSE(held);
}

TEST_F(HttpServer, LimitsChunkExtensionsByTheDataThatTheyComeWith) {
    const auto send = [&](const std::string& chunk) {
        std::string request = ask("PUT /hold", "Transfer-Encoding: chunked\r\n");
        while (request.size() < mib) {
            request += chunk;
        }
        held = {};
        return answer(request + "0\r\n\r\n");
    };
    const std::string extension = ';' + std::string(4000, 'x') + "\r\n";
    EXPECT_TRUE(send('1' + extension + "a\r\n").starts_with("413 ") && !held);
    EXPECT_TRUE(send("1000" + extension + std::string(4096, 'a') + "\r\n").empty() && held);
    EXPECT_TRUE(send("00000001\r\na\r\n").empty() && held);
}

TEST_F(HttpServer, RepliesInOrderAndKeepsARequestForItsCopies) {
    Peer& peer = client(ask("PUT /hold?a=1+%32&b&a=3&c=%", "Transfer-Encoding: chunked\r\n") +
                        "2\r\nab\r\n0\r\nT: u\r\n\r\n" + ask("GET /") + ask("HEAD /"));
    EXPECT_EQ(heard(peer), "");
    held.inform(103, {{"Link", "l"}});
    held.reply_headers() = {
        {"Content-Length", "99"}, {"Content-Type", "a/b"}, {"Transfer-Encoding", "chunked"}};
    held.reply(201, held.body());
    EXPECT_THROW(held.reply(200), std::logic_error);
    EXPECT_EQ(heard(peer),
              "103 Early Hints|Link: l||201 Created|Content-Type: a/b|Content-Length: 2||ab" +
                  hello + "200 OK|Content-Length: 5||");
    EXPECT_EQ(closes, Errors{success});

    server.reset();
    loop.reset();
    EXPECT_TRUE(held.closed() && held.method() == "PUT" && held.path() == "/hold" &&
                held.trailers().get("t") == "u");
    EXPECT_TRUE(held.query("a") == "1 2" && held.query("b") == "" && held.query("c") == "%" &&
                !held.query("d"));
}

TEST_F(HttpServer, ServesAGivenSocketAndTellsWhoAsksAndHow) {
    Descriptor listening = test::listen_on_loopback();
    const std::uint16_t port = test::port_of(listening);
    ASSERT_EQ(server->listen(std::move(listening)), Address("127.0.0.1", port));
    const Descriptor socket = test::connect_to_loopback(port);
    test::put(socket, "GET /hold HTTP/1.0\r\n\r\n");
    ASSERT_TRUE(test::run_until(*loop, [&] { return static_cast<bool>(held); }));
    EXPECT_EQ(held.version(), 10);
    EXPECT_EQ(held.peer_address(), Address::of_socket(socket.get()));
    ASSERT_NE(held.transport(), nullptr);
    EXPECT_EQ(Address::of_socket(held.transport()->fd()).port(), port);
    held.reply(204);
    spin();
    EXPECT_EQ(held.transport(), nullptr);

    client(ask("GET /hold"));
    EXPECT_EQ(held.version(), 11);
}

TEST_F(HttpServer, AsksForABodyOnlyWhenItIsWanted) {
    const std::string expecting = "Expect: 100-Continue\r\nContent-Length: 2\r\n";
    EXPECT_EQ(answer(ask("POST /hold", expecting)), "100 Continue||");
    const std::string refusal = answer(ask("POST /", expecting));
    EXPECT_TRUE(refusal.starts_with("405 ") && refusal.ends_with('$')) << refusal;

    Peer& peer = client(ask("POST /stream", expecting));
    EXPECT_EQ(heard(peer), "");
    held.on_end([this] { held.reply(200, held.body()); });
    EXPECT_EQ(heard(peer), "100 Continue||");
    say(peer, "ab");
    EXPECT_EQ(heard(peer), "200 OK|Content-Length: 2||ab");
}

TEST_F(HttpServer, NeverTakesAnUnreadBodyForARequest) {
    const std::string inner = ask("GET /hold");
    Peer& peer =
        client(ask("POST /stream", "Content-Length: " + std::to_string(inner.size()) + "\r\n"));
    std::exchange(held, {}).reply(403);
    EXPECT_EQ(heard(peer), "403 Forbidden|Content-Length: 0||");
    say(peer, inner + ask("GET /") + ask("POST /stream", "Content-Length: 9999999\r\n") + inner);
    std::exchange(held, {}).reply(403);
    EXPECT_EQ(heard(peer), hello + "403 Forbidden|Content-Length: 0|Connection: close||$");
    EXPECT_FALSE(held);
}

TEST_F(HttpServer, GetsALargeEarlyReplyToAClientThatSendsBeforeItReads) {
    const std::string content = pattern(2 * mib);
    for (const bool whole : {true, false}) {
        Peer& peer = client();
        peer->pause_reading();
        say(peer, ask("POST /stream", "Content-Length: 4194304\r\n") + pattern(4 * mib));
        if (whole) {
            held.reply(content);
        } else {
            held.begin_reply(200, content.size());
            held.write(content);
            held.end();
        }
        spin();
        spin();
        EXPECT_EQ(peer->output().size(), 0U) << whole;
        peer->resume_reading();
        EXPECT_TRUE(heard(peer).ends_with(brief(content) + '$')) << whole;
    }
}

TEST_F(HttpServer, StreamsAReplyNoFasterThanItIsRead) {
    std::size_t written = 0;
    Result<> ending;
    server->get("/endless", [&](const Exchange& exchange) -> Task<> {
        const std::string piece(kib, 'a');
        for (ending = {}; ending; written += kib) {
            ending = co_await exchange.send(piece);
        }
    });
    EXPECT_EQ(answer(ask("HEAD /endless") + ask("GET /")), in_chunks + hello);
    EXPECT_EQ(ending.error(), std::errc::broken_pipe);
    Peer& peer = client();
    peer->pause_reading();
    say(peer, ask("GET /endless"));
    EXPECT_TRUE(written > 200 * kib && written < mib) << written;
    pass(61s);
    pass(61s);
    EXPECT_EQ(ending.error(), net::Error::write_timeout);

    Peer& other = client(ask("GET /hold"));
    held.on_drain([this] { held.end({{"T", "u"}}); });
    held.write("ab");
    EXPECT_EQ(heard(other), in_chunks + "2|ab|0|T: u||");
}

TEST_F(HttpServer, TakesOneWriteOfAnySizeButBoundsAHandlerThatIgnoresCongestion) {
    const std::string piece(mib, 'a');
    const auto write_huge = [&] {
        Buffer huge;
        for (int i = 0; i < 65; ++i) {
            huge.append_borrowed(piece, [] {});
        }
        held.write(huge);
    };
    Peer& peer = client(ask("GET /hold"));
    std::size_t received = 0;
    peer->on_data([&](Buffer& input) {
        received += input.size();
        input.clear();
    });
    write_huge();
    held.end();
    for (int round = 0; round < 100 && received < 65 * mib; ++round) {
        spin();
    }
    EXPECT_GT(received, 65 * mib);

    say(peer, ask("GET /hold"));
    write_huge();
    write_huge();
    spin();
    EXPECT_EQ(closes, (Errors{success, net::Error::output_overflow}));
}

TEST_F(HttpServer, GivesTheLastReplyTheWholeWriteTimeout) {
    const std::string content(200 * kib, 'a');
    Peer& peer = client();
    peer->pause_reading();
    for (int i = 0; i < 2; ++i) {
        say(peer, ask("GET /hold", i == 0 ? "" : "Connection: close\r\n"));
        held.reply(content);
    }
    spin();
    pass(50s);
    peer->resume_reading();
    EXPECT_GT(heard(peer).size(), 2 * content.size());
}

TEST_F(HttpServer, NeverLetsAReplyThatTimedOutPassForWholeInHttp10) {
    const Descriptor socket = hold_over_tcp("GET /hold HTTP/1.0\r\n\r\n");
    std::string bytes(32 * mib, 'a');
    held.write(bytes);
    held.end();
    while (server->connections() > 0) {
        pass(61s);
    }
    ssize_t count = 1;
    while (count > 0) {
        count = ::read(socket.get(), bytes.data(), bytes.size());
    }
    EXPECT_TRUE(count < 0 && errno == ECONNRESET) << count;
}

TEST_F(HttpServer, TakesABodyNoFasterThanItIsUsed) {
    const std::string content = pattern(4 * mib);
    Peer& peer = client(ask("POST /stream", "Content-Length: 4194304\r\n") + content);
    std::string taken;
    held.on_data([](Buffer&) {});
    pass(4min);
    EXPECT_GT(peer->output().size(), mib);
    held.on_data([&](Buffer& body) {
        taken += body.read_string();
        held.pause_reading();
    });
    held.on_end([this] { held.reply("hello"); });
    spin();
    EXPECT_GT(peer->output().size(), mib);
    for (int round = 0; round < 100 && !held.closed(); ++round) {
        held.resume_reading();
        spin();
    }
    EXPECT_TRUE(taken == content);
    EXPECT_EQ(heard(peer), hello);
}

TEST_F(HttpServer, HandsOverTheStreamWithWhatFollowedTheRequest) {
    for (const auto& [line, reply] :
         {std::pair{"GET /hold", "101 Switching Protocols|Upgrade: echo|Connection: Upgrade||"},
          {"CONNECT a:1", "200 OK||"}}) {
        start({});
        server->route("CONNECT", "*", [this](const Exchange& exchange) { hold(exchange); });
        Peer& peer = client(ask("GET /") + ask(line) + "early ");
        Stream stream = held.upgrade("echo");
        stream.on_data([&](Buffer& input) { stream.write(input); });
        say(peer, "late");
        pass(1h);
        EXPECT_EQ(heard(peer), hello + reply + "early late");
        EXPECT_EQ(server->connections(), 0U);
    }
    EXPECT_EQ(closes, (Errors{success, success}));
}

TEST_F(HttpServer, NeverTakesTheBytesOfARefusedTunnelForARequest) {
    const std::string reply = answer(ask("CONNECT a:1") + ask("GET /hold"));
    EXPECT_TRUE(reply.starts_with("404 ") && reply.ends_with('$') && !held) << reply;
}

} // namespace
} // namespace evloom::net::http
