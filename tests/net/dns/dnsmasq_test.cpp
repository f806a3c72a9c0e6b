// Against a real dnsmasq, which listens on loopback and has no upstream server.

#include "tests/net/dns/asking.hpp"
#include "tests/support/checked.hpp"
#include "tests/support/loop_test.hpp"
#include "tests/support/loopback.hpp"
#include "tests/support/process.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/net/net.hpp>

#include <set>

namespace evloom::test {
namespace {

using namespace net;

constexpr std::string_view zone = R"(
no-resolv
no-hosts
bind-interfaces
listen-address=127.0.0.1
local=/test/
local=/arpa/
local-ttl=300
host-record=both.test,203.0.113.1,2001:db8::1
host-record=four.test,203.0.113.4,60
host-record=db.first.test,203.0.113.11
host-record=db.second.test,203.0.113.12,2001:db8::12
host-record=web.second.test,203.0.113.13
host-record=four.test.first.test,203.0.113.14
host-record=loopback.test,127.0.0.1,::1
cname=alias.test,both.test,30
srv-host=_imap._tcp.test,backup.test,1143,20,100
srv-host=_imap._tcp.test,heavy.test,143,10,90
srv-host=_imap._tcp.test,light.test,143,10,10
srv-host=_none._tcp.test
txt-record=text.test,"v=spf1 ","-all"
)";
constexpr int many = 200;

class DnsmasqTest : public LoopTest {
protected:
    void SetUp() override {
        LoopTest::SetUp();
        if (IsSkipped() || std::string_view{DNSMASQ}.empty()) {
            GTEST_SKIP() << "needs the backend, and dnsmasq (dnsmasq-base)";
        }
        std::string conf{zone};
        for (int i = 1; i <= many; ++i) {
            conf += "host-record=many.test,198.51.100." + std::to_string(i) + '\n';
        }
        // Another program may take the port first.
        for (int tries = 0; tries < 5 && server.port() == 0; ++tries) {
            const std::uint16_t port = free_port();
            dnsmasq_ = std::make_unique<Process>(
                Command{{DNSMASQ, "--no-daemon", "--conf-file=" + folder.write("zone", conf),
                         "--port=" + std::to_string(port)}});
            server = Address{"127.0.0.1", dnsmasq_->wait_for_output("started") ? port : no_port};
        }
        ASSERT_NE(server.port(), 0) << dnsmasq_->err();
        resolver_ = std::make_unique<Resolver>(loop(), only({server}));
    }

    Resolver& resolver() { return *resolver_; }
    Answer<Address> find(std::string_view host, const QueryOptions& options = {}) {
        return addresses(loop(), resolver(), host, options);
    }
    Answer<SrvRecord> services(std::string_view name) {
        return await<SrvRecord>(loop(), [&](auto then) { return resolver().srv(name, then); });
    }

    TempFolder folder;
    Address server;

private:
    static constexpr std::uint16_t no_port = 0;

    std::unique_ptr<Process> dnsmasq_;
    std::unique_ptr<Resolver> resolver_;
};

EVLOOM_BACKEND_SUITE(Dnsmasq, DnsmasqTest);

TEST_P(Dnsmasq, GivesAddressesWithTheirNameAndTtl) {
    const Texts both{"203.0.113.1:80", "[2001:db8::1]:80"};
    EXPECT_EQ(texts(find(" Both.TEST. ")), both);
    EXPECT_EQ(texts(find("both.test", {.family = Address::Family::ipv4})), Texts{both[0]});
    EXPECT_EQ(texts(find("both.test", {.family = Address::Family::ipv6})), Texts{both[1]});
    EXPECT_EQ(find("four.test").ttl.count(), 60);

    const auto alias = find("alias.test");
    EXPECT_EQ(texts(alias), both);
    EXPECT_EQ(alias.name, "both.test");
    EXPECT_EQ(alias.ttl.count(), 30);
    EXPECT_FALSE(loop().run_nowait()) << "an idle resolver keeps the loop alive";
}

TEST_P(Dnsmasq, TellsTheFailuresApart) {
    EXPECT_EQ(find("absent.test").error, DnsError::not_found);
    EXPECT_EQ(find("text.test").error, DnsError::no_data);
    EXPECT_EQ(find("four.test", {.family = Address::Family::ipv6}).error, DnsError::no_data);
    EXPECT_EQ(find("outside.example").error, DnsError::refused);
    EXPECT_EQ(services("_none._tcp.test").error, DnsError::no_data);
}

TEST_P(Dnsmasq, GivesNamesAndTexts) {
    const auto four = names(loop(), resolver(), "203.0.113.4");
    EXPECT_EQ(four.records, Texts{"four.test"});
    EXPECT_EQ(four.ttl.count(), 60);
    EXPECT_EQ(names(loop(), resolver(), "::ffff:203.0.113.4").records, Texts{"four.test"});
    EXPECT_EQ(names(loop(), resolver(), "2001:db8::12").records, Texts{"db.second.test"});
    EXPECT_EQ(names(loop(), resolver(), "203.0.113.99").error, DnsError::not_found);

    const auto text =
        await<TxtRecord>(loop(), [&](auto then) { return resolver().txt("text.test", then); });
    ASSERT_EQ(text.records.size(), 1U);
    EXPECT_EQ(text.records[0].strings, (Texts{"v=spf1 ", "-all"}));
    EXPECT_EQ(text.records[0].joined(), "v=spf1 -all");
}

TEST_P(Dnsmasq, OrdersServicesByPriorityAndWeight) {
    int heavy_first = 0;
    for (int round = 0; round < 300; ++round) {
        const std::vector<SrvRecord> records = services("_imap._tcp.test").records;
        ASSERT_EQ(records.size(), 3U);
        const auto& [target, port, priority, weight] = records[2];
        ASSERT_EQ(std::tuple(target, port, priority, weight),
                  std::tuple("backup.test", 1143, 20, 100));
        heavy_first += records[0].target == "heavy.test" ? 1 : 0;
    }
    // 270 are expected. Chance leaves these bounds less than once in 10^12 runs.
    EXPECT_GT(heavy_first, 210);
    EXPECT_LT(heavy_first, 300);
}

TEST_P(Dnsmasq, RetriesATruncatedAnswerOverTcp) {
    const Texts all = texts(find("many.test"));
    EXPECT_EQ(std::set(all.begin(), all.end()).size(), many);
}

TEST_P(Dnsmasq, SearchesTheDomainsOfResolvConf) {
    const std::string name_server = "nameserver " + server.to_string() + '\n';
    resolver().set_options(
        {.resolv_conf = folder.write("conf", name_server + "search first.test second.test\n"),
         .hosts = ""});
    EXPECT_EQ(texts(find("db")), Texts{"203.0.113.11:80"}) << "two hosts' addresses are mixed";
    EXPECT_EQ(find("web").name, "web.second.test");
    EXPECT_EQ(find("four.test").name, "four.test");
    EXPECT_EQ(find("absent.test").error, DnsError::not_found);
    EXPECT_TRUE(find("db.").error);
    EXPECT_TRUE(find("db", {.search = false}).error);

    folder.write("conf", name_server + "search first.test\noptions ndots:2 use-vc\n");
    EXPECT_EQ(find("four.test").name, "four.test.first.test");
}

TEST_P(Dnsmasq, TheHostsFileComesFirst) {
    ResolverOptions options = only({server});
    options.hosts = folder.write("hosts", "203.0.113.77 both.test\n");
    resolver().set_options(options);
    EXPECT_EQ(texts(find("both.test")), Texts{"203.0.113.77:80"});
    EXPECT_EQ(texts(find("both.test", {.family = Address::Family::ipv6})),
              Texts{"[2001:db8::1]:80"});
    EXPECT_EQ(find("both.test", {.servers_only = true}).records.size(), 2U);
}

TEST_P(Dnsmasq, AnswersABurst) {
    std::size_t good = 0;
    std::vector<Query> queries(500);
    for (Query& query : queries) {
        query = resolver().addresses("both.test", 80, [&](const Answer<Address>& answer) {
            good += answer.records.size() == 2 ? 1 : 0;
        });
    }
    loop().run();
    EXPECT_EQ(good, queries.size());
}

TEST_P(Dnsmasq, ConnectsByNameToWhicheverAddressListens) {
    for (const auto& [open_host, closed_host] :
         {std::pair{"127.0.0.1", "::1"}, std::pair{"::1", "127.0.0.1"}}) {
        // Bound but not listening, so that the port is the test's and refuses connections.
        const Address any_port{closed_host, 0};
        const Descriptor closed{::socket(any_port.data()->sa_family, SOCK_STREAM, 0)};
        std::optional<Listener> listener;
        try {
            checked(::bind(closed.get(), any_port.data(), any_port.size()), "bind");
            listener.emplace(loop(), Address{open_host, Address::of_socket(closed.get()).port()},
                             [](Descriptor, const Address&) {});
        } catch (const std::system_error& error) {
            GTEST_SKIP() << "needs one port on both 127.0.0.1 and ::1: " << error.what();
        }
        const Address listening = listener->local_address();
        Stream stream{loop(), connect(loop(), resolver(), "loopback.test", listening.port())};
        Address reached;
        stream.on_connect([&] { reached = stream.peer_address(); });
        ASSERT_TRUE(run_until(loop(), [&] { return reached.port() != 0 || stream.error(); }));
        EXPECT_EQ(reached.to_string(), listening.to_string()) << stream.error().message();
    }
}

TEST_P(Dnsmasq, AStreamReportsAFailedLookUp) {
    const Stream stream{loop(), connect(loop(), resolver(), "absent.test", 1)};
    loop().run();
    EXPECT_EQ(stream.error(), DnsError::not_found);
}

#ifdef RESOLVE_EXAMPLE
TEST_P(Dnsmasq, TheExampleResolves) {
    const auto resolve = [&](const std::string& type, const std::string& name) {
        const auto outcome = run_program(
            {.arguments = {RESOLVE_EXAMPLE, "--resolv-conf", "/dev/null", "--hosts", "/dev/null",
                           "--server", server.to_string(), "--type", type, name},
             .environment = {{"EVLOOM_BACKEND", GetParam().name},
                             {"EVLOOM_PLUGIN_PATH", GetParam().folder}}});
        return std::to_string(outcome.status) + ' ' + outcome.out + outcome.err;
    };
    EXPECT_EQ(resolve("host", "both.test"), "0 203.0.113.1\n2001:db8::1\n");
    EXPECT_EQ(resolve("host", "203.0.113.4"), "0 four.test\n");
    EXPECT_EQ(resolve("TXT", "text.test"), "0 v=spf1 -all\n");
    EXPECT_TRUE(resolve("srv", "_imap._tcp.test").ends_with("\nbackup.test:1143\n"));
    EXPECT_EQ(resolve("host", "absent.test"), "1 absent.test: The name does not exist\n");
}
#endif

} // namespace
} // namespace evloom::test
