// Back-pressure, limits and timeouts.

#include "net/buffer/segment.hpp"
#include "tests/net/websocket/fixture.hpp"

namespace evloom::net::websocket {
namespace {

class FlowTest : public SocketTest {
protected:
    /// Has the peer offer copies of `bytes`, up to about this size, for as long as they are taken.
    /// Returns how many copies there were.
    std::size_t flood(const std::string& bytes, std::size_t size) {
        std::string all;
        while (all.size() < size) {
            all += bytes;
        }
        peer->stream.write(all);
        for (std::size_t left = 0; std::exchange(left, unsent()) != unsent();) {
            spin();
        }
        return all.size() / bytes.size();
    }
    std::size_t unsent() const { return peer->stream.output().size(); }

    /// Lets the peer take one piece of the library's output.
    void sip() {
        Buffer piece;
        peer->stream.transport()->read(piece, 200 * kib);
    }

    void pass_seconds(int count) {
        for (int second = 0; second < count; ++second) {
            pass(1s);
        }
    }
};

/// Counts the bytes that it has given out.
struct CountedMemory final : std::pmr::memory_resource {
    void* do_allocate(std::size_t size, std::size_t) override {
        taken += size;
        return ::operator new(size);
    }
    void do_deallocate(void* block, std::size_t, std::size_t) override { ::operator delete(block); }
    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    std::size_t taken = 0;
};

EVLOOM_BACKEND_SUITE(WebSocketFlow, FlowTest);

TEST_P(WebSocketFlow, AMessageBeyondTheLimitIsRefusedByItsHeader) {
    options.message_limit = 200;
    in_both_roles([&] {
        say(0x82, pattern(200));
        say(0x02, pattern(150));
        say(frame(0x80, pattern(51), peer_masks).substr(0, 6));
        expect_failure(1009, Error::message_too_large);
        EXPECT_EQ(messages, Texts{pattern(200)});
    });
}

TEST_P(WebSocketFlow, AHugeLengthTakesNoMemoryBeforeItsBytesArrive) {
    options.message_limit = Buffer::npos;
    open_server();
    say("\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xffmask and a few bytes");
    EXPECT_TRUE(socket.open());
}

TEST_P(WebSocketFlow, APeerThatPingsWithoutReadingGetsTheLatestPong) {
    open_server();
    peer->stream.pause_reading();
    flood(frame(0x89, pattern(125)), 2 * mib);
    say(0x89, "latest");
    EXPECT_EQ(unsent(), 0U);
    EXPECT_LT(socket.unsent(), 257 * kib);
    peer->stream.resume_reading();
    EXPECT_TRUE(eventually([&] { return peer->received.ends_with("\x8a\x06latest"); }));
}

TEST_P(WebSocketFlow, AFloodOfEmptyFragmentsLeavesTheLoopItsTurns) {
    open_server();
    say(0x01, "a");
    std::string fragments = frame(0x00, "");
    while (fragments.size() < mib) {
        fragments += fragments;
    }
    peer->stream.write(fragments + frame(0x80, "b"));
    const std::uint64_t before = loop().iteration();
    ASSERT_TRUE(eventually([&] { return !messages.empty(); }));
    EXPECT_GE(loop().iteration() - before, fragments.size() / (128 * kib));
    EXPECT_EQ(messages, Texts{"ab"});
}

TEST_P(WebSocketFlow, APeerThatDoesNotReadItsAnswersIsHeldBackAndLosesNone) {
    echoes = true;
    options.output_limit = 64 * kib;
    open_server();
    peer->stream.pause_reading();
    const std::size_t count = flood(frame(0x81, pattern(30)), 2 * mib);
    EXPECT_GT(unsent(), 0U);
    EXPECT_LT(socket.unsent(), 65 * kib);
    pass_seconds(100);
    EXPECT_TRUE(socket.open());
    peer->stream.resume_reading();
    EXPECT_TRUE(eventually([&] { return messages.size() == count; }));
}

TEST_P(WebSocketFlow, APeerThatNeverReadsIsCutWhetherItIsHeldBackOrChatters) {
    for (const bool held_back : {true, false}) {
        echoes = held_back;
        open_server();
        peer->stream.pause_reading();
        socket.write(pattern(4 * mib));
        flood(frame(0x81, pattern(1000)), mib);
        int seconds = 0;
        for (; !closure && seconds < 1000; seconds += 5) {
            say(0x8a, "");
            pass(5s);
            if (seconds == 200) {
                sip();
            }
        }
        EXPECT_GE(seconds, 500);
        EXPECT_LE(seconds, 810);
        EXPECT_EQ(socket.closure().error, net::Error::write_timeout);
    }
}

TEST_P(WebSocketFlow, TwoSidesThatWriteMuchBeforeReadingDoNotWaitForEachOther) {
    open_server();
    peer->stream.pause_reading();
    EXPECT_FALSE(socket.write(pattern(mib)));
    const std::size_t count = flood(frame(0x89, "") + frame(0x82, pattern(50'000)), mib);
    EXPECT_EQ(messages.size(), count);
}

TEST_P(WebSocketFlow, APausedSocketAnswersPingsHoldsItsPeerBackAndStaysAlive) {
    open_server();
    socket.pause_reading();
    say(frame(0x81, "first") + frame(0x82, "") + frame(0x89, "behind"));
    EXPECT_EQ(hear(), "8a behind");
    const std::size_t count = flood(frame(0x81, "x"), mib);
    EXPECT_GT(unsent(), 0U);
    pass_seconds(100);
    EXPECT_EQ(hear(), "89 ");
    EXPECT_EQ(messages, Texts{});
    socket.resume_reading();
    ASSERT_TRUE(eventually([&] { return messages.size() == count + 2; }));
    EXPECT_EQ(messages[0] + '|' + messages[1] + '|' + messages.back(), "first||x");
    EXPECT_TRUE(socket.open());
}

TEST_P(WebSocketFlow, WriteReportsCongestionAndOnDrainItsEnd) {
    open_server();
    int drains = 0;
    socket.on_drain([&] { ++drains; });
    peer->stream.pause_reading();
    std::size_t written = 1;
    for (; socket.write(pattern(1000)); ++written) {
    }
    spin();
    drains = 0;
    peer->stream.resume_reading();
    EXPECT_TRUE(eventually([&] { return drains > 0 && peer->received.size() == written * 1004; }));
    EXPECT_EQ(socket.unsent(), 0U);
}

TEST_P(WebSocketFlow, ASlowSubscriberIsCutAndTheOthersGetEverything) {
    options.output_limit = mib;
    open_server();
    const Socket slow = socket;
    slow.on_close({});
    peer->stream.pause_reading();
    open_server();
    const Message news{pattern(50'000)};
    for (int count = 0; count < 40; ++count) {
        slow.write(news);
        socket.write(news);
        EXPECT_TRUE(hear().substr(3) == news.data());
        EXPECT_LT(slow.unsent(), mib + 101'000);
    }
    EXPECT_EQ(slow.closure().error, net::Error::output_overflow);
    EXPECT_TRUE(socket.open());
}

TEST_P(WebSocketFlow, SubscribersShareTheBytesOfOneMessage) {
    const Message news{pattern(2000)};
    for (int subscriber = 0; subscriber < 2; ++subscriber) {
        open_server();
        peer->stream.on_data({});
        socket.write(news);
        spin();
        // A transport in memory passes large segments on as they are.
        peer->stream.input().drain(4);
        EXPECT_EQ(static_cast<const void*>(peer->stream.input().front().data()),
                  news.data().data());
    }
}

TEST_P(WebSocketFlow, ShortMessagesBetweenSharedOnesTakeLittleMemory) {
    open_server();
    const Message news{pattern(600)};
    static CountedMemory memory;
    memory.taken = 0;
    net::detail::set_segment_memory(&memory);
    for (int count = 0; count < 1000; ++count) {
        socket.write(news);
        socket.write("short");
    }
    net::detail::set_segment_memory(nullptr);
    EXPECT_LT(memory.taken, 2 * socket.unsent());
}

TEST_P(WebSocketFlow, MessagesThatWaitKeepTheirOrderTypeAndBytes) {
    in_both_roles([&] {
        socket.pause_reading();
        Texts sent;
        for (const std::size_t size : {1, 0, 128, 129, 512, 513, 3, 70'000, 5}) {
            say(0x81, sent.emplace_back(pattern(size) + (size > 200 ? "é" : "")));
        }
        say(0x82, sent.emplace_back("\xff"));
        socket.resume_reading();
        EXPECT_TRUE(eventually([&] { return messages.size() == sent.size(); }));
        EXPECT_TRUE(messages == sent);
        EXPECT_EQ(last_type, Type::binary);
    });
}

TEST_P(WebSocketFlow, OutputThatHeedsBackPressureIsExemptFromTheLimit) {
    options.output_limit = 100 * kib;
    open_server();
    peer->stream.pause_reading();
    int sent = 0;
    for (int task = 0; task < 3; ++task) {
        run([&]() -> Task<> {
            const std::string text = pattern(mib);
            sent += co_await socket.send(text) ? 1 : 0;
        });
    }
    socket.write("heartbeat");
    EXPECT_EQ(sent, 0);
    peer->stream.resume_reading();
    EXPECT_TRUE(eventually([&] { return sent == 3; }));
}

TEST_P(WebSocketFlow, TheKeepAlivePingsASilentPeerAndCutsOneThatDoesNotAnswer) {
    open_server();
    pass_seconds(29);
    EXPECT_TRUE(silent());
    pass_seconds(1);
    EXPECT_EQ(hear(), "89 ");
    pass_seconds(29);
    say(0x8a, "");
    pass_seconds(59);
    EXPECT_FALSE(closure);
    pass_seconds(1);
    ASSERT_TRUE(closure);
    EXPECT_EQ(closure->error, Error::pong_timeout);
    EXPECT_EQ(closure->error, std::errc::timed_out);

    options.ping_interval = 0s;
    open_server();
    pass(24h);
    EXPECT_TRUE(silent() && socket.open());
}

TEST_P(WebSocketFlow, TheKeepAliveSparesALongMessageThatMovesSlowlyEitherWay) {
    open_server();
    for (const char byte : frame(0x81, "slow")) {
        pass_seconds(45);
        say(std::string{byte});
    }
    EXPECT_EQ(messages, Texts{"slow"});

    peer->stream.pause_reading();
    socket.write(pattern(4 * mib));
    for (int round = 0; round < 8; ++round) {
        pass_seconds(25);
        sip();
    }
    EXPECT_TRUE(socket.open());
    pass_seconds(61);
    EXPECT_EQ(socket.closure().error, Error::pong_timeout);
}

TEST_P(WebSocketFlow, TheClosingHandshakeHasALimitThatChatterDoesNotExtend) {
    open_server();
    socket.close();
    int seconds = 0;
    for (; !closure && seconds < 20; ++seconds) {
        say(frame(0x89, "") + frame(0x81, "chatter"));
        pass(1s);
    }
    EXPECT_GE(seconds, 10);
    EXPECT_LE(seconds, 13);
    EXPECT_EQ(socket.closure().error, Error::close_timeout);
}

TEST_P(WebSocketFlow, ClosingWaitsForAPeerThatStillTakesOutput) {
    open_server();
    peer->stream.pause_reading();
    socket.write(pattern(4 * mib));
    socket.close();
    for (int round = 0; round < 8; ++round) {
        pass_seconds(8);
        sip();
    }
    EXPECT_FALSE(closure);
    pass_seconds(13);
    EXPECT_EQ(socket.closure().error, Error::close_timeout);
}

TEST_P(WebSocketFlow, ClosingGetsPastMessagesThatNobodyTakes) {
    listens = false;
    open_server();
    flood(frame(0x82, pattern(1000)), mib);
    say(0x88, farewell(1000));
    const TaskHandle<> task = run([&]() -> Task<> {
        EXPECT_TRUE(co_await socket.receive());
        socket.close();
        EXPECT_EQ((co_await socket.wait_closed()).error(), success);
    });
    EXPECT_TRUE(hung_up());
    EXPECT_TRUE(eventually([&] { return task.done(); }));
}

} // namespace
} // namespace evloom::net::websocket
