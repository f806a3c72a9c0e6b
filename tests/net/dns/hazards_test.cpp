// Servers that misbehave.

#include "tests/net/dns/scripted_server.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/forked_child.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/virtual_clock.hpp>

#include <random>
#include <set>
#include <thread>

namespace evloom::test {
namespace {

using namespace net;
using namespace std::chrono_literals;
using namespace std::string_literals;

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

TEST_P(DnsHazards, AvoidsASilentServerWhenAndWhileItIsToldTo) {
    Loop loop = open();
    const ScriptedServer good{loop, answer_loopback};
    for (const auto& [avoid_for, questions] : {std::pair{1h, 2U}, std::pair{0h, 4U}}) {
        ScriptedServer silent{loop};
        ResolverOptions options = only({silent.address(), good.address()});
        options.avoid_after = 2;
        options.avoid_for = avoid_for;
        Resolver resolver{loop, options};
        // The good server has all the time that a busy machine may need.
        const auto set_timeout = [&](Delay timeout) {
            options.settings.timeout = timeout;
            resolver.set_options(options);
        };
        silent.script = [&](const Asked&) {
            set_timeout(60s);
            return "";
        };
        for (unsigned i = 0; i < 4; ++i) {
            set_timeout(i < questions ? 1ms : 60'000ms);
            EXPECT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
        }
        EXPECT_EQ(silent.asked.size(), questions);
    }
}

TEST_P(DnsHazards, GivesUpTheSearchAfterTwoNamesThatTimeOut) {
    Loop loop = open();
    const ScriptedServer silent{loop};
    ResolverOptions options = only({silent.address()});
    options.settings.timeout = 5ms;
    options.settings.attempts = 3;
    options.settings.search = Texts{"a.test", "b.test"};
    Resolver resolver{loop, options};
    EXPECT_EQ(addresses(loop, resolver, "host", ipv4_only).error, std::errc::timed_out);
    EXPECT_TRUE(sleeps(loop));
    ASSERT_EQ(silent.asked.size(), 6U);
    EXPECT_EQ(silent.asked.back().question(), "\4host\0\0\1\0\1"s);
}

TEST_P(DnsHazards, TimeoutsFollowTheClockOfTheLoop) {
    VirtualClock clock;
    Loop loop = open({.clock = &clock});
    const ScriptedServer silent{loop};
    ResolverOptions options = only({silent.address()});
    options.settings.timeout = 1h;
    Resolver resolver{loop, options};
    const Tracked tracked{resolver};
    for (int round = 0; round < 100 && tracked.query.active(); ++round) {
        loop.run_once();
    }
    EXPECT_EQ(tracked.ends, Ends{DnsError::timeout});
    EXPECT_EQ(clock.elapsed(), 2h);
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

TEST_P(DnsHazards, SendsEdnsOnlyOnRequestAndDropsItIfTheServerFails) {
    Loop loop = open();
    for (const char code : "\0\1\2\4\5"s) {
        const ScriptedServer old{loop, [&](const Asked& asked) {
                                     if (asked.message[11] == 0) {
                                         return answer_loopback(asked);
                                     }
                                     return code == 0 ? "" : asked.reply(code);
                                 }};
        ResolverOptions options = only({old.address()});
        Resolver resolver{loop, options};
        EXPECT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
        EXPECT_EQ(old.asked.size(), 1U);
        options.settings.edns = true;
        options.settings.timeout = 200ms;
        resolver.set_options(options);
        EXPECT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
        EXPECT_EQ(old.asked.at(1).message[11], 1);
    }
}

TEST_P(DnsHazards, PassesOverAServerThatDoesNotRecurse) {
    Loop loop = open();
    const ScriptedServer lame{loop, [](const Asked& asked) { return asked.reply(0); }};
    const ScriptedServer good{loop, answer_loopback};
    Resolver resolver{loop, only({lame.address(), good.address()})};
    EXPECT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
    resolver.set_options(only({lame.address()}));
    EXPECT_EQ(addresses(loop, resolver, "a.test", ipv4_only).error, DnsError::no_data);
    EXPECT_EQ(lame.asked.size(), 2U);
}

TEST_P(DnsHazards, PausesWhileItsServerRestarts) {
    Loop loop = open();
    std::optional<ScriptedServer> server{std::in_place, loop};
    const Address address = server->address();
    server.reset();
    Resolver resolver{loop, only({address})};
    const Tracked tracked{resolver};
    for (int round = 0; round < 5; ++round) {
        loop.run_nowait();
    }
    server.emplace(loop, answer_loopback, address);
    loop.run();
    EXPECT_EQ(tracked.ends, success);
}

TEST_P(DnsHazards, TakesALateAnswerToAnEarlierTry) {
    Loop loop = open();
    ScriptedServer slow{loop};
    slow.script = [&](const Asked&) {
        slow.send(slow.asked[0], slow.asked.size() == 2 ? answer_loopback(slow.asked[0]) : "");
        return "";
    };
    ResolverOptions options = only({slow.address()});
    options.settings.timeout = 5ms;
    options.settings.attempts = 255;
    Resolver resolver{loop, options};
    const std::vector<int> before = open_descriptors();
    EXPECT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
    EXPECT_EQ(ports_opened_since(before), 0U);
}

TEST_P(DnsHazards, AnAnswerThatHasArrivedBeatsTheDeadline) {
    Loop loop = open();
    ScriptedServer server{loop};
    ResolverOptions options = only({server.address()});
    options.settings.timeout = 100ms;
    options.settings.attempts = 1;
    Resolver resolver{loop, options};
    server.script = [&](const Asked& asked) {
        for (int stray = 0; stray < 40; ++stray) {
            server.send(asked, "stray");
        }
        server.send(asked, answer_loopback(asked));
        std::this_thread::sleep_for(110ms);
        return "";
    };
    EXPECT_EQ(texts(addresses(loop, resolver, "a.test", ipv4_only)), loopback);
}

TEST_P(DnsHazards, AnAnswerThatHasArrivedBeatsTheProgramsTimeout) {
    Loop loop = open();
    ScriptedServer server{loop};
    Resolver resolver{loop, only({server.address()})};
    Tracked tracked{resolver};
    ASSERT_TRUE(run_until(loop, [&] { return !server.asked.empty(); }));
    server.send(server.asked[0], answer_loopback(server.asked[0]));
    Timer timeout{loop, [&] { tracked.query.cancel(); }};
    timeout.run_last();
    timeout.start_at({});
    loop.run();
    EXPECT_EQ(tracked.ends, success);
}

TEST_P(DnsHazards, AsksForAnyServiceOrTextName) {
    Loop loop = open();
    const ScriptedServer server{
        loop, [](const Asked& asked) { return asked.reply(0, {record(asked_name, 16, "\1x")}); }};
    Resolver resolver{loop, only({server.address()})};
    for (const char* name : {"bob's printer (2)._ipp._tcp.test", "b\xc3\xbcro.test", "a.onion"}) {
        const auto answer =
            await<TxtRecord>(loop, [&](auto then) { return resolver.txt(name, then); });
        EXPECT_EQ(answer.records.size(), 1U) << name;
        EXPECT_EQ(answer.name, name);
    }
}

TEST_P(DnsHazards, AReplyWithoutTheQuestionCanRefuseButNotDenyTheName) {
    Loop loop = open();
    ScriptedServer server{loop};
    ResolverOptions options = only({server.address()});
    options.randomize_case = true;
    Resolver resolver{loop, options};
    for (const auto& each : {std::pair{0, std::error_code{}},
                             {1, DnsError::format_error},
                             {2, DnsError::server_failure},
                             {3, {}},
                             {5, DnsError::refused}}) {
        server.script = [&](const Asked& asked) {
            server.send(asked, asked.message.substr(0, 2) + '\x81' + static_cast<char>(each.first) +
                                   std::string(8, '\0'));
            return answer_loopback(asked);
        };
        EXPECT_EQ(addresses(loop, resolver, "a.test", ipv4_only).error, each.second) << each.first;
    }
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

TEST_P(DnsHazards, AReplyInAnotherLetterCaseIsNotTaken) {
    Loop loop = open();
    std::optional<ScriptedServer> udp;
    std::optional<Listener> tcp;
    int connections = 0;
    while (!tcp) {
        try {
            tcp.emplace(loop, udp.emplace(loop, answer_loopback).address(),
                        [&](Descriptor, const Address&) { ++connections; });
        } catch (const std::system_error& failure) {
            ASSERT_EQ(failure.code(), std::errc::address_in_use);
        }
    }
    ScriptedServer& server = *udp;
    ResolverOptions options = only({server.address()});
    options.randomize_case = true;
    Resolver resolver{loop, options};
    const std::string name = std::string(60, 'a') + ".test";
    const Answer<Address> answer = addresses(loop, resolver, name);
    EXPECT_EQ(texts(answer), loopback);
    EXPECT_EQ(answer.name, name);
    EXPECT_NE(server.asked[0].message.substr(13, 60), server.asked[1].message.substr(13, 60));

    server.script = [](Asked asked) {
        asked.message[13] ^= 'a' ^ 'A';
        return answer_loopback(asked);
    };
    EXPECT_EQ(addresses(loop, resolver, name).error, DnsError::bad_reply);
    EXPECT_GT(connections, 0);
}

TEST_P(DnsHazards, AReplyOverTcpMayComeByteByByteButMustMatch) {
    Loop loop = open();
    Descriptor peer;
    const Listener server{loop, Address{"127.0.0.1", 0},
                          [&](Descriptor socket, const Address&) { peer = std::move(socket); }};
    ResolverOptions options = only({server.local_address()});
    options.settings.tcp_only = true;
    options.settings.attempts = 1;
    Resolver resolver{loop, options};
    for (const int flaw : {0, 1}) {
        peer = {};
        const Tracked tracked{resolver};
        std::string bytes(512, '\0');
        ASSERT_TRUE(run_until(loop, [&] { return static_cast<bool>(peer); }));
        while (::recv(peer.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) <= 0) {
            ASSERT_TRUE(tracked.query.active());
            loop.run_nowait();
        }
        std::string reply = answer_loopback({bytes.substr(2), {}});
        reply[0] = static_cast<char>(reply[0] ^ flaw);
        for (const char byte : "\0"s + static_cast<char>(reply.size()) + reply) {
            EXPECT_EQ(::send(peer.get(), &byte, 1, MSG_NOSIGNAL), 1);
            loop.run_nowait();
        }
        ASSERT_TRUE(run_until(loop, [&] { return !tracked.query.active(); }));
        EXPECT_EQ(tracked.ends, flaw == 0 ? success : Ends{DnsError::bad_reply});
    }
}

TEST_P(DnsHazards, AServerThatHangsUpOnTcpIsAnError) {
    Loop loop = open();
    const Listener rude{loop, Address{"127.0.0.1", 0}, [](Descriptor, const Address&) {}};
    ResolverOptions options = only({rude.local_address()});
    options.settings.tcp_only = true;
    Resolver resolver{loop, options};
    EXPECT_EQ(addresses(loop, resolver, "a.test").error, DnsError::unreachable);
}

} // namespace
} // namespace evloom::test
