// Servers that misbehave, and look-ups that are cut short.

#include "tests/net/dns/asking.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/checked.hpp"
#include "tests/support/descriptors.hpp"
#include "tests/support/forked_child.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/net/net.hpp>

#include <deque>
#include <random>
#include <set>

#include <fcntl.h>

namespace evloom::test {
namespace {

using namespace net;
using namespace std::chrono_literals;
using namespace std::string_literals;

const QueryOptions ipv4_only{.family = Address::Family::ipv4};
const Texts loopback{"127.0.0.1:80"};

/// A question as it arrived, and replies to it.
struct Asked {
    std::string message;
    Address from;

    std::string question() const { return message.substr(12, message.find('\0', 12) - 12 + 5); }
    bool wants_ipv4() const { return question().ends_with("\0\1\0\1"s); }

    std::string reply(char code, const Texts& records = {}) const {
        std::string bytes = message.substr(0, 2) + '\x81' + code + "\0\1\0"s +
                            static_cast<char>(records.size()) + "\0\0\0\0"s + question();
        for (const std::string& record : records) {
            bytes += record;
        }
        return bytes;
    }
};

const std::string asked_name = "\xc0\x0c";

std::string record(const std::string& owner, char type, const std::string& data) {
    return owner + '\0' + type + "\0\1\0\0\0\x3c\0"s + static_cast<char>(data.size()) + data;
}

std::string answer_loopback(const Asked& asked) {
    return asked.reply(0,
                       asked.wants_ipv4() ? Texts{record(asked_name, 1, "\x7f\0\0\1"s)} : Texts{});
}

/// A UDP name server on the test's loop. Without a script, or if that gives nothing, it is silent.
class ScriptedServer {
public:
    explicit ScriptedServer(Loop& loop, std::function<std::string(const Asked&)> given = {})
        : script{std::move(given)}, socket_{::socket(AF_INET, SOCK_DGRAM, 0)},
          readable_{loop, [this] { receive(); }} {
        const Address any{"127.0.0.1", 0};
        checked(::bind(socket_.get(), any.data(), any.size()), "bind");
        readable_.set_keeps_loop_alive(false);
        readable_.start(socket_.get(), Events::read);
    }

    Address address() const { return Address::of_socket(socket_.get()); }
    /// From now on the kernel turns others away, while the port stays the test's.
    void go_down() const {
        checked(::connect(socket_.get(), address().data(), address().size()), "connect");
    }
    void send(const Asked& to, const std::string& bytes) const {
        ::sendto(socket_.get(), bytes.data(), bytes.size(), 0, to.from.data(), to.from.size());
    }

    std::function<std::string(const Asked&)> script;
    std::vector<Asked> asked;

private:
    void receive() {
        std::string bytes(512, '\0');
        sockaddr_storage from{};
        socklen_t size = sizeof from;
        auto* sender = reinterpret_cast<sockaddr*>(&from);
        const ssize_t count =
            ::recvfrom(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT, sender, &size);
        if (count > 0) {
            asked.push_back({bytes.substr(0, static_cast<std::size_t>(count)), {sender, size}});
            if (const std::string reply = script ? script(asked.back()) : ""; !reply.empty()) {
                send(asked.back(), reply);
            }
        }
    }

    Descriptor socket_;
    Io readable_;
};

/// A look-up of one question, and how it ended each time that its handler was called.
struct Tracked {
    explicit Tracked(Resolver& resolver, std::string_view host = "a.test")
        : query{resolver.addresses(
              host, 80, [this](const Answer<Address>& answer) { ends.push_back(answer.error); },
              ipv4_only)} {}

    std::vector<std::error_code> ends;
    Query query;
};

using Ends = std::vector<std::error_code>;
const Ends success{std::error_code{}};

EVLOOM_BACKEND_SUITE(DnsHazards, BackendTest);

TEST_P(DnsHazards, FailsOverFromServersThatAreDownOrUnwilling) {
    Loop loop = open();
    const ScriptedServer down{loop};
    down.go_down();
    const ScriptedServer failing{loop, [](const Asked& asked) { return asked.reply(2); }};
    const ScriptedServer good{loop, answer_loopback};
    Resolver resolver{loop, only({down.address(), failing.address(), good.address()})};
    EXPECT_EQ(texts(addresses(loop, resolver, "a.test")), loopback);

    resolver.set_options(only({failing.address(), down.address()}));
    EXPECT_EQ(addresses(loop, resolver, "a.test").error, DnsError::server_failure);
    resolver.set_options(only({down.address()}));
    EXPECT_EQ(addresses(loop, resolver, "a.test").error, DnsError::unreachable);
}

TEST_P(DnsHazards, FailsOverFromASilentServerAndThenAvoidsIt) {
    Loop loop = open();
    const ScriptedServer silent{loop};
    const ScriptedServer good{loop, answer_loopback};
    ResolverOptions options = only({silent.address(), good.address()});
    options.settings.timeout = 200ms;
    Resolver resolver{loop, options};
    for (int i = 0; i < 3; ++i) {
        EXPECT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
    }
    EXPECT_EQ(silent.asked.size(), 1U);
}

TEST_P(DnsHazards, TimesOutAfterItsAttemptsWithoutSearchingOn) {
    Loop loop = open();
    const ScriptedServer silent{loop};
    ResolverOptions options = only({silent.address()});
    options.settings.timeout = 5ms;
    options.settings.attempts = 3;
    options.settings.search = Texts{"a.test", "b.test"};
    Resolver resolver{loop, options};
    EXPECT_EQ(addresses(loop, resolver, "host", ipv4_only).error, std::errc::timed_out);
    EXPECT_TRUE(sleeps(loop));
    EXPECT_EQ(silent.asked.size(), 3U);
}

TEST_P(DnsHazards, RotatesAndAsksFromTheSource) {
    Loop loop = open();
    const ScriptedServer first{loop, answer_loopback};
    const ScriptedServer second{loop, answer_loopback};
    ResolverOptions options = only({first.address(), second.address()});
    options.settings.rotate = true;
    options.source = Address{"127.0.0.2", 0};
    Resolver resolver{loop, options};
    EXPECT_EQ(texts(addresses(loop, resolver, "a.test")), loopback);
    ASSERT_EQ(first.asked.size(), 1U);
    EXPECT_EQ(second.asked.size(), 1U);
    EXPECT_EQ(first.asked[0].from.host(), "127.0.0.2");
}

TEST_P(DnsHazards, IgnoresRepliesToOtherQuestionsAndRecordsOfOtherNames) {
    Loop loop = open();
    ScriptedServer server{loop};
    server.script = [&](const Asked& asked) {
        const std::string wrong = "\x7f\0\0\x09"s;
        for (const std::size_t changed : {0, 13}) { // the identifier, and the name
            Asked other = asked;
            other.message[changed] ^= 2;
            server.send(asked, other.reply(0, {record(asked_name, 1, wrong)}));
        }
        return asked.reply(0, {record("\1b\0"s, 1, wrong), record(asked_name, 1, "\x7f\0\0\1"s)});
    };
    Resolver resolver{loop, only({server.address()})};
    EXPECT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
}

TEST_P(DnsHazards, QuestionsInARowComeFromNewPortsAndLeaveNoSocket) {
    Loop loop = open();
    const ScriptedServer server{loop, answer_loopback};
    ResolverOptions options = only({server.address()});
    options.max_in_flight = 1;
    options.source = Address{"127.0.0.2", 0};
    Resolver resolver{loop, options};
    const std::vector<int> idle = open_descriptors();
    std::deque<Tracked> all;
    while (all.size() < 20) {
        all.emplace_back(resolver);
    }
    loop.run();
    std::set<std::uint16_t> ports;
    for (const Asked& asked : server.asked) {
        ports.insert(asked.from.port());
    }
    EXPECT_GT(ports.size(), 15U);
    EXPECT_EQ(server.asked.back().from.host(), "127.0.0.2");
    EXPECT_EQ(all.back().ends, success);
    EXPECT_EQ(open_descriptors(), idle);
}

TEST_P(DnsHazards, AsksAgainWithoutEdnsIfThatIsNotUnderstood) {
    Loop loop = open();
    const ScriptedServer old{loop, [](const Asked& asked) {
                                 return asked.message[11] != 0 ? asked.reply(1)
                                                               : answer_loopback(asked);
                             }};
    Resolver resolver{loop, only({old.address()})};
    EXPECT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
}

TEST_P(DnsHazards, MalformedRepliesAreErrors) {
    Loop loop = open();
    ScriptedServer server{loop};
    Resolver resolver{loop, only({server.address()})};
    for (const std::string& bad :
         {record(asked_name, 1, "abc"), record(asked_name, 1, "abcde"),
          record(asked_name, 5, asked_name), record("\xc0\x18", 1, "abcd"), asked_name}) {
        server.script = [&](const Asked& asked) { return asked.reply(0, {bad}); };
        EXPECT_EQ(addresses(loop, resolver, "a.test", ipv4_only).error, DnsError::bad_reply);
    }

    std::mt19937 random{1};
    server.script = [&](const Asked& asked) {
        const std::string alias = "\1b" + asked_name;
        std::string reply = asked.reply(
            0, {record(asked_name, 5, alias), record(alias, 33, "\0\1\0\2\0\3\1c"s + asked_name)});
        const std::size_t start = 12 + asked.question().size();
        reply[start + random() % (reply.size() - start)] = static_cast<char>(random());
        return reply;
    };
    std::set<std::error_code> seen;
    for (int round = 0; round < 200; ++round) {
        const auto answer =
            await<SrvRecord>(loop, [&](auto then) { return resolver.srv("a.test", then); });
        EXPECT_EQ(answer.records.size(), answer.error ? 0U : 1U);
        seen.insert(answer.error);
    }
    EXPECT_EQ(seen, (std::set<std::error_code>{{}, DnsError::no_data, DnsError::bad_reply}));
}

TEST_P(DnsHazards, ANameInAReplyHasAtMost253Bytes) {
    Loop loop = open();
    ScriptedServer server{loop};
    Resolver resolver{loop, only({server.address()})};
    const auto label = [](char size, char byte) { return size + std::string(size, byte); };
    for (const char last : {char{61}, char{62}}) {
        const std::string name =
            label(63, 'a') + label(63, '.') + label(63, '\1') + label(last, '1') + '\0';
        server.script = [&](const Asked& asked) {
            return asked.reply(0, {record(name, 1, "abcd")});
        };
        EXPECT_EQ(addresses(loop, resolver, "a.test", ipv4_only).error,
                  last == 61 ? DnsError::no_data : DnsError::bad_reply);
    }
}

TEST_P(DnsHazards, ItsOwnQuestionSentBackIsNoAnswer) {
    Loop loop = open();
    const ScriptedServer mirror{loop, [](const Asked& asked) { return asked.message; }};
    const ScriptedServer good{loop, answer_loopback};
    Resolver resolver{loop, only({mirror.address(), good.address()})};
    EXPECT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
}

TEST_P(DnsHazards, AReverseLookUpGivesOnlyHostNames) {
    Loop loop = open();
    const ScriptedServer server{
        loop, [](const Asked& asked) {
            Texts records;
            for (const std::string& name : Texts{"\3<b>", "\4`id`", "\2 a", "", "\4Good\4test"}) {
                records.push_back(record(asked_name, 12, name + '\0'));
            }
            return asked.reply(0, records);
        }};
    Resolver resolver{loop, only({server.address()})};
    EXPECT_EQ(names(loop, resolver, "127.0.0.9").records, Texts{"Good.test"});
}

TEST_P(DnsHazards, IdentifiersStayRandomInAChroot) {
    const TempFolder empty;
    const auto enter = [&] { return ::chroot(empty.path().c_str()) == 0; };
    if (!passes_in_child([&] { EXPECT_TRUE(enter()); })) {
        GTEST_SKIP() << "this user may not call chroot";
    }
    EXPECT_TRUE(passes_in_child([&] {
        Loop loop = open();
        const ScriptedServer server{loop, answer_loopback};
        Resolver resolver{loop, only({server.address()})};
        ASSERT_TRUE(enter());
        std::set<std::string> identifiers;
        for (int i = 0; i < 4; ++i) {
            std::srand(1);
            ASSERT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
            identifiers.insert(server.asked.back().message.substr(0, 2));
        }
        EXPECT_GT(identifiers.size(), 1U);
    }));
}

TEST_P(DnsHazards, AServerThatHangsUpOnTcpIsAnError) {
    Loop loop = open();
    const Listener rude{loop, Address{"127.0.0.1", 0}, [](Descriptor, const Address&) {}};
    ResolverOptions options = only({rude.local_address()});
    options.settings.tcp_only = true;
    Resolver resolver{loop, options};
    EXPECT_EQ(addresses(loop, resolver, "a.test").error, DnsError::unreachable);
}

TEST_P(DnsHazards, CancellingClosesTheSocketAndMakesRoom) {
    Loop loop = open();
    ScriptedServer server{loop};
    ResolverOptions options = only({server.address()});
    options.max_in_flight = 2;
    Resolver resolver{loop, options};
    const std::vector<int> idle = open_descriptors();
    Tracked first{resolver};
    Tracked second{resolver};
    Tracked third{resolver};
    ASSERT_TRUE(run_until(loop, [&] { return server.asked.size() == 2; }));
    EXPECT_TRUE(sleeps(loop));
    EXPECT_EQ(server.asked.size(), 2U);
    EXPECT_NE(server.asked[0].from, server.asked[1].from);

    server.script = answer_loopback;
    first.query.cancel();
    ASSERT_TRUE(run_until(loop, [&] { return !third.query.active(); }));
    EXPECT_TRUE(second.query.active());
    second.query = {};
    EXPECT_EQ(open_descriptors(), idle);
    EXPECT_FALSE(loop.run_nowait());
    EXPECT_EQ(first.ends, Ends{});
    EXPECT_EQ(second.ends, Ends{});
    EXPECT_EQ(third.ends, success);
}

TEST_P(DnsHazards, DestroyingTheResolverEndsEachLookUpOnce) {
    Loop loop = open();
    const ScriptedServer silent{loop};
    ResolverOptions options = only({silent.address()});
    options.max_in_flight = 1;
    auto resolver = std::make_unique<Resolver>(loop, options);
    const Tracked sent{*resolver};
    const Tracked queued{*resolver};
    const Stream stream{loop, connect(loop, *resolver, "a.test", 1)};
    ASSERT_TRUE(run_until(loop, [&] { return !silent.asked.empty(); }));

    const Query killer = resolver->addresses("::1", 0, [&](auto) { resolver.reset(); });
    const Tracked answered{*resolver, "localhost"};
    loop.run();
    EXPECT_EQ(sent.ends, Ends{DnsError::cancelled});
    EXPECT_EQ(queued.ends, Ends{DnsError::cancelled});
    EXPECT_EQ(answered.ends, success);
    EXPECT_EQ(stream.error(), DnsError::cancelled);
}

TEST_P(DnsHazards, HandlersMayCancelThrowAndStartMore) {
    Loop loop = open();
    Resolver resolver{loop, only({})};
    Query own;
    Query victim;
    own = resolver.addresses("::1", 0, [&](auto) {
        own.cancel();
        victim.cancel();
        throw std::runtime_error{"from the handler"};
    });
    victim = resolver.addresses("::1", 0, [](auto) { ADD_FAILURE(); });
    const Tracked later{resolver, "localhost"};
    EXPECT_THROW(loop.run(), std::runtime_error);
    loop.run();
    EXPECT_EQ(later.ends, success);

    int calls = 0;
    Handler<Answer<Address>> again = [&](auto) {
        ++calls;
        own = resolver.addresses("::1", 0, again);
    };
    own = resolver.addresses("::1", 0, again);
    loop.run_once();
    EXPECT_EQ(calls, 1);
}

TEST_P(DnsHazards, SurvivesItsLoopMovingAndEnding) {
    auto first = std::make_unique<Loop>(open());
    const ScriptedServer silent{*first};
    Resolver resolver{*first, only({silent.address()})};
    auto loop = std::make_unique<Loop>(std::move(*first));
    first.reset();
    const Tracked sent{resolver};
    ASSERT_TRUE(run_until(*loop, [&] { return !silent.asked.empty(); }));

    const Query killer = resolver.addresses("::1", 0, [&](auto) { loop.reset(); });
    const Tracked ready{resolver, "localhost"};
    loop->run();
    EXPECT_FALSE(sent.query.active());
    EXPECT_FALSE(ready.query.active());
    EXPECT_EQ(sent.ends, Ends{});
    EXPECT_EQ(ready.ends, Ends{});
    EXPECT_THROW(Tracked{resolver}, std::logic_error);
}

TEST_P(DnsHazards, NewOptionsApplyToPendingLookUps) {
    Loop loop = open();
    const ScriptedServer silent{loop};
    const ScriptedServer good{loop, answer_loopback};
    Resolver resolver{loop, only({silent.address()})};
    const Tracked tracked{resolver};
    ASSERT_TRUE(run_until(loop, [&] { return !silent.asked.empty(); }));

    resolver.set_options({.resolv_conf = "", .hosts = "", .max_in_flight = 0});
    EXPECT_TRUE(sleeps(loop));
    EXPECT_TRUE(tracked.query.active());
    EXPECT_EQ(resolver.options().max_in_flight, 0U);
    resolver.set_options(only({good.address()}));
    EXPECT_EQ(resolver.options().settings.servers, std::vector{good.address()});
    loop.run();
    EXPECT_EQ(tracked.ends, success);
}

TEST_P(DnsHazards, AForkedChildLeavesTheParentsAnswerAlone) {
    Loop loop = open();
    ScriptedServer server{loop};
    ResolverOptions options = only({server.address()});
    options.settings.timeout = 60s;
    Resolver resolver{loop, options};
    const Tracked tracked{resolver};
    ASSERT_TRUE(run_until(loop, [&] { return !server.asked.empty(); }));
    server.send(server.asked[0], answer_loopback(server.asked[0]));

    server.script = [](const Asked& asked) { return asked.reply(3); };
    EXPECT_TRUE(passes_in_child([&] {
        ASSERT_TRUE(run_until(loop, [&] { return !tracked.query.active(); }));
        EXPECT_EQ(tracked.ends, Ends{DnsError::not_found});
    }));
    ASSERT_TRUE(run_until(loop, [&] { return !tracked.query.active(); }));
    EXPECT_EQ(tracked.ends, success);
}

TEST_P(DnsHazards, ItsSocketsStayOutOfTheProgramsWay) {
    EXPECT_TRUE(passes_in_child([&] {
        Loop loop = open();
        const ScriptedServer silent{loop};
        Resolver resolver{loop, only({silent.address()})};
        ::close(STDIN_FILENO);
        const std::vector<int> before = open_descriptors();
        const Tracked tracked{resolver};
        ASSERT_TRUE(run_until(loop, [&] { return !silent.asked.empty(); }));
        std::vector<int> added = open_descriptors();
        std::erase_if(added, [&](int fd) { return std::count(before.begin(), before.end(), fd); });
        ASSERT_EQ(added.size(), 1U);
        EXPECT_GT(added[0], STDERR_FILENO);
        EXPECT_EQ(::fcntl(added[0], F_GETFD), FD_CLOEXEC);
    }));
}

TEST_P(DnsHazards, ReportsALackOfDescriptorsAndRecovers) {
    EXPECT_TRUE(passes_in_child([&] {
        Loop loop = open();
        const ScriptedServer server{loop, answer_loopback};
        Resolver resolver{loop, only({server.address()})};
        // UBSan needs a descriptor the first time that it checks a type.
        const Tracked first{resolver};
        loop.run();

        const Tracked starved{resolver};
        const Pipe pipe;
        ASSERT_TRUE(set_descriptor_limit(64));
        std::vector<Descriptor> hoard;
        for (int fd = 0; (fd = ::dup(pipe.reader.get())) >= 0;) {
            hoard.emplace_back(fd);
        }
        loop.run();
        hoard.clear();
        ASSERT_EQ(starved.ends.size(), 1U);
        EXPECT_EQ(starved.ends[0], std::errc::too_many_files_open);
        EXPECT_EQ(texts(addresses(loop, resolver, "a.test")), loopback);
    }));
}

TEST_P(DnsHazards, ConnectingDoesNotWaitForAFamilyThatGetsNoAnswer) {
    Loop loop = open();
    const ScriptedServer server{
        loop, [](const Asked& asked) { return asked.wants_ipv4() ? answer_loopback(asked) : ""; }};
    ResolverOptions options = only({server.address()});
    options.settings.timeout = 60s;
    Resolver resolver{loop, options};
    Listener listener{loop, Address{"127.0.0.1", 0}, [](Descriptor, const Address&) {}};
    listener.pause();
    Stream stream{loop, connect(loop, resolver, "a.test", listener.local_address().port())};
    stream.pause_reading();
    ASSERT_TRUE(run_until(loop, [&] { return stream.state() != Stream::State::connecting; }));
    EXPECT_EQ(stream.peer_address(), listener.local_address());
    EXPECT_FALSE(loop.run_nowait()) << "the other question is still being asked";
}

} // namespace
} // namespace evloom::test
