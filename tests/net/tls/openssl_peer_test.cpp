// Against `openssl s_client` and `openssl s_server`, on loopback.

#include "tests/net/tls/end.hpp"
#include "tests/support/loop_test.hpp"
#include "tests/support/process.hpp"

#include <evloom/net/net.hpp>
#include <evloom/timer.hpp>

#include <csignal>

namespace evloom::test {
namespace {

using namespace net;
using namespace std::chrono_literals;
using Words = std::vector<std::string>;

const Words ancient{"-tls1_1", "-cipher", "DEFAULT:@SECLEVEL=0"};

class PeerTest : public LoopTest {
protected:
    void start_openssl(Words arguments, const Words& more, const std::string& input = {}) {
        arguments.insert(arguments.begin(), "openssl");
        arguments.insert(arguments.end(), more.begin(), more.end());
        end.reset();
        peer = std::make_unique<Process>(
            Command{.arguments = arguments, .folder = authority.folder.path(), .input = input});
    }

    /// Connects to a new s_server, and waits for the end of the handshake.
    void connect_to_s_server(const TlsIdentity& identity, const Words& more = {},
                             TlsClientOptions options = {}) {
        start_openssl({"s_server", "-accept", "127.0.0.1:0", "-cert", identity.certificate_file,
                       "-key", identity.key_file},
                      more);
        ASSERT_TRUE(peer->wait_for_output("ACCEPT 127.0.0.1:")) << peer->err();
        const std::string out = peer->out();
        const std::size_t at = out.find("127.0.0.1:");
        const Address address = Address::parse(out.substr(at, out.find('\n', at) - at));
        options.trust = authority.root();
        end = std::make_unique<End>(
            loop(), TlsClient{options}.connect(loop(), connect(loop(), address), "server.test"));
        ASSERT_TRUE(until([&] { return end->settled(); }));
    }

    /// Accepts a new s_client, and waits for the end of the handshake.
    void accept_s_client(const TlsServer& server, const Words& more,
                         const std::string& input = {}) {
        const Listener listener{
            loop(), Address{"127.0.0.1", 0}, [&](Descriptor socket, const Address&) {
                end = std::make_unique<End>(
                    loop(), server.accept(loop(), make_transport(loop(), std::move(socket))));
            }};
        start_openssl({"s_client", "-connect", listener.local_address().to_string(), "-CAfile",
                       authority.root(), "-verify_return_error"},
                      more, input);
        ASSERT_TRUE(until([&] { return end && end->settled(); })) << peer->err();
    }

    testing::AssertionResult until(const std::function<bool()>& done) {
        Timer look_again{loop(), [] {}};
        look_again.start(5ms, 5ms);
        return run_until(loop(), done);
    }
    testing::AssertionResult closes() {
        return until([&] { return end->closed; });
    }
    testing::AssertionResult peer_prints(const std::string& words) {
        return until([&] { return contains(peer->out() + peer->err(), words); })
               << peer->out() << peer->err();
    }

    Authority authority;
    std::unique_ptr<Process> peer;
    std::unique_ptr<End> end;
};

EVLOOM_BACKEND_SUITE(TlsWithOpenssl, PeerTest);

TEST_P(TlsWithOpenssl, TheClientTalksToSServer) {
    const TlsIdentity named = authority.issue({.common_name = "by name"});
    for (const auto& [flag, version] : {std::pair{"-tls1_2", "TLSv1.2"}, {"-tls1_3", "TLSv1.3"}}) {
        connect_to_s_server(authority.issue({.names = "DNS:default.test"}),
                            {flag, "-alpn", "h2", "-servername", "server.test", "-cert2",
                             named.certificate_file, "-key2", named.key_file},
                            {.alpn = {"http/1.1", "h2"}});
        ASSERT_EQ(end->error, success) << end->error.message();
        EXPECT_EQ(end->version, version);
        EXPECT_EQ(end->subject, "CN=by name");
        end->stream.write("from evloom\n");
        EXPECT_TRUE(peer_prints("from evloom\n"));
        put(peer->input(), "from openssl\n");
        EXPECT_TRUE(until([&] { return end->received == "from openssl\n"; }));
        end->stream.close();
        EXPECT_TRUE(peer_prints("DONE")) << "it saw no close_notify";
        ASSERT_TRUE(closes());
        EXPECT_EQ(end->error, success);
    }
}

TEST_P(TlsWithOpenssl, TheClientDownloadsWithItsCertificate) {
    const std::string bytes = pattern(5'000'000);
    authority.folder.write("large", bytes);
    connect_to_s_server(authority.issue(),
                        {"-WWW", "-alpn", "http/1.0", "-Verify", "1", "-verify_return_error",
                         "-CAfile", authority.root()},
                        {.identity = authority.issue(), .alpn = {"h2", "http/1.0"}});
    EXPECT_EQ(end->alpn, "http/1.0");
    end->stream.write("GET /large HTTP/1.0\r\n\r\n");
    end->stream.on_end({});
    ASSERT_TRUE(closes());
    EXPECT_EQ(end->error, success);
    EXPECT_TRUE(end->received.ends_with("\r\n\r\n" + bytes));
}

TEST_P(TlsWithOpenssl, TheClientRefusesBadServers) {
    connect_to_s_server(authority.issue({.names = "DNS:other.test"}));
    EXPECT_EQ(end->error, TlsError::wrong_host);
    connect_to_s_server(authority.issue({.first_day = -2, .last_day = -1}));
    EXPECT_EQ(end->error, TlsError::certificate_expired);
    EXPECT_TRUE(peer_prints("certificate expired"));
    connect_to_s_server(authority.issue({}, nullptr));
    EXPECT_EQ(end->error, TlsError::unknown_issuer);
    connect_to_s_server(authority.issue(), ancient);
    EXPECT_EQ(end->error, TlsError::no_common_version);
}

TEST_P(TlsWithOpenssl, AServerThatIsKilledHasTruncatedItsData) {
    connect_to_s_server(authority.issue());
    ASSERT_TRUE(peer_prints("CIPHER is"));
    put(peer->input(), "a part\n");
    ASSERT_TRUE(until([&] { return end->received == "a part\n"; }));
    peer->signal(SIGKILL);
    ASSERT_TRUE(closes());
    EXPECT_FALSE(end->ended);
    EXPECT_EQ(end->error, TlsError::truncated);
}

TEST_P(TlsWithOpenssl, TheServerTalksToSClient) {
    const TlsServer server{
        {.identities = {authority.issue({.names = "DNS:default.test"}), authority.issue()},
         .alpn = {"h2", "http/1.1"}}};
    const std::string bytes = pattern(2'000'000);
    for (const char* version : {"-tls1_2", "-tls1_3"}) {
        accept_s_client(server,
                        {version, "-quiet", "-servername", "server.test", "-verify_hostname",
                         "server.test", "-alpn", "http/1.1,h2"},
                        "hello\n");
        EXPECT_EQ(end->server_name + ' ' + end->alpn, "server.test h2");
        ASSERT_TRUE(until([&] { return end->received == "hello\n"; })) << peer->err();
        end->stream.write(bytes);
        end->stream.close();
        ASSERT_TRUE(closes());
        EXPECT_EQ(end->error, success);
        const auto outcome = peer->wait();
        EXPECT_EQ(outcome.status, 0) << outcome.err;
        EXPECT_TRUE(outcome.out == bytes);
    }
}

TEST_P(TlsWithOpenssl, TheServerResumesAVerifiedClientsSession) {
    const TlsServer server{{.identities = {authority.issue()}, .client_trust = authority.root()}};
    const TlsIdentity alice = authority.issue({.common_name = "alice"});
    accept_s_client(
        server, {"-sess_out", "session", "-cert", alice.certificate_file, "-key", alice.key_file});
    end->stream.close();
    ASSERT_TRUE(closes());
    EXPECT_TRUE(contains(peer->wait().out, "New, TLSv1.3"));

    accept_s_client(server, {"-sess_in", "session"});
    EXPECT_EQ(end->subject, "CN=alice");
    peer->input().reset();
    EXPECT_TRUE(until([&] { return end->ended; })) << end->error.message();
    end->stream.abort();
    EXPECT_TRUE(contains(peer->wait().out, "Reused, TLSv1.3"));
}

TEST_P(TlsWithOpenssl, TheServerRefusesOldVersionsAndRenegotiation) {
    const TlsServer server{{.identities = {authority.issue()}}};
    accept_s_client(server, ancient);
    EXPECT_EQ(end->error, TlsError::no_common_version);
    accept_s_client(server, {"-tls1_2"});
    put(peer->input(), "R\n");
    EXPECT_TRUE(peer_prints("no renegotiation"));
}

} // namespace
} // namespace evloom::test
