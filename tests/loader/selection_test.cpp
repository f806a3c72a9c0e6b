#include "loader/selection.hpp"
#include "tests/loader/mentions.hpp"

#include <gtest/gtest.h>

#include <algorithm>

namespace evloom::test {
namespace {

using loader::select;

constexpr evloom_backend some_table{};

Candidate plugin(const std::string& name, int rank, Capabilities capabilities = {}) {
    return {.name = name,
            .path = "/plugins/" + name + ".so",
            .rank = rank,
            .capabilities = capabilities,
            .table = &some_table};
}

BackendReport linux_plugins() {
    return {
        .folders = {{"/plugins"}},
        .candidates = {plugin("epoll", 50, Capabilities::embeddable | Capabilities::edge_triggered),
                       plugin("io_uring", 20, Capabilities::embeddable), plugin("poll", 30),
                       plugin("select", 10)}};
}

void fail(Candidate& candidate, std::errc error, const char* reason) {
    candidate.error = std::make_error_code(error);
    candidate.verdict = Verdict::unusable;
    candidate.reason = reason;
}

/// The backends in the order in which they get their turn if each one fails.
std::string order_of(const loader::Request& request, BackendReport report = linux_plugins()) {
    std::string order;
    while (!(report = select(report, request)).error) {
        Candidate& selected =
            *std::ranges::find(report.candidates, Verdict::selected, &Candidate::verdict);
        order += (order.empty() ? "" : " ") + selected.name;
        fail(selected, std::errc::io_error, "failed");
    }
    return order;
}

TEST(Selection, GoesByRankWithoutAList) {
    for (const char* list : {"", " \t\r\n", ",", " , ,", "auto", "AUTO"}) {
        EXPECT_EQ(order_of({list}), "epoll poll io_uring select") << list;
    }
}

TEST(Selection, FollowsTheListAndGoesNoFurther) {
    EXPECT_EQ(order_of({"select,io_uring"}), "select io_uring");
    EXPECT_EQ(order_of({"poll,select,poll"}), "poll select");
}

TEST(Selection, IgnoresCaseSpacesAndHyphens) {
    for (const char* list :
         {"IO_URING,Poll", " io-uring , poll\r\n", "iouring,,poll,", "io uring,poll"}) {
        EXPECT_EQ(order_of({list}), "io_uring poll") << list;
    }
    EXPECT_EQ(order_of({" - EPOLL, -io-uring"}), "poll select");
}

TEST(Selection, AutoStandsForThoseNotNamed) {
    EXPECT_EQ(order_of({"io_uring,auto"}), "io_uring epoll poll select");
    EXPECT_EQ(order_of({"select,auto,epoll"}), "select poll io_uring epoll");
}

TEST(Selection, AnExclusionHoldsWhereverItStands) {
    EXPECT_EQ(order_of({"-epoll"}), "poll io_uring select");
    EXPECT_EQ(order_of({"auto,-poll"}), "epoll io_uring select");
    EXPECT_EQ(order_of({"poll,select,-poll"}), "select");
    EXPECT_EQ(order_of({"-poll,select"}), "select");
}

TEST(Selection, ExcludingEverythingNamedIsAnError) {
    const BackendReport report = select(linux_plugins(), {"poll,-poll"});
    EXPECT_EQ(report.error, std::errc::invalid_argument);
    EXPECT_TRUE(mentions(report.message, "excluded"));
}

TEST(Selection, AnUnknownNameIsAnErrorThatListsTheKnownOnes) {
    BackendReport found = linux_plugins();
    found.candidates.push_back(plugin("mine", 1));
    for (const char* list : {"epol", "poll,epol", "-epol", "epoll poll", "-", "-auto"}) {
        const BackendReport report = select(found, {.list = list, .origin = "THE_VARIABLE"});
        EXPECT_EQ(report.selected(), nullptr) << list;
        EXPECT_EQ(report.error, std::errc::invalid_argument) << list;
        EXPECT_TRUE(mentions(report.message, "THE_VARIABLE"));
        EXPECT_TRUE(mentions(report.message, "epoll, io_uring, kqueue, mine, poll, select"));
    }
}

TEST(Selection, AMessageIsOneShortLineWhateverTheListHolds) {
    const std::string list = "a\nb" + std::string(100'000, 'c');
    const std::string message = select(linux_plugins(), {list}).message;
    EXPECT_FALSE(mentions(message, "\n"));
    EXPECT_LT(message.size(), 500U);
}

TEST(Selection, AStandardNameWithoutAPluginIsAbsentAndNotUnknown) {
    EXPECT_EQ(order_of({"kqueue,poll"}), "poll");
    const BackendReport report = select(linux_plugins(), {"kqueue"});
    EXPECT_EQ(report.error, std::errc::no_such_file_or_directory);
    EXPECT_EQ(report.candidates.back().verdict, Verdict::absent);
    EXPECT_TRUE(mentions(report.message, "kqueue: not available here"));
    EXPECT_TRUE(mentions(report.message, "/plugins"));
}

TEST(Selection, PassesOverThoseThatLackACapability) {
    EXPECT_EQ(order_of({"", Capabilities::embeddable}), "epoll io_uring");
    const BackendReport report = select(
        linux_plugins(), {"io_uring", Capabilities::embeddable | Capabilities::edge_triggered});
    EXPECT_EQ(report.error, std::errc::not_supported);
    EXPECT_TRUE(mentions(report.message, "io_uring: lacks a required capability: edge-triggered"));
}

TEST(Selection, CarriesTheErrorOfTheMostWantedFailureAndEveryReason) {
    BackendReport found = linux_plugins();
    fail(found.candidates[0], std::errc::function_not_supported, "too old");
    fail(found.candidates[1], std::errc::operation_not_permitted, "forbidden");
    const BackendReport report = select(found, {"kqueue,io_uring,epoll"});
    EXPECT_EQ(report.error, std::errc::operation_not_permitted);
    EXPECT_TRUE(mentions(report.message, "io_uring: forbidden; epoll: too old"));
}

TEST(Selection, TheFirstPluginOfANameShadowsTheOthersEvenIfItFails) {
    BackendReport found = linux_plugins();
    found.candidates.insert(found.candidates.begin(), plugin("epoll", 1));
    EXPECT_EQ(select(found, {}).candidates[1].verdict, Verdict::shadowed);
    EXPECT_EQ(order_of({}, found), "poll io_uring select epoll");
}

TEST(Selection, EqualRanksKeepTheOrderOfTheSearch) {
    EXPECT_EQ(order_of({}, {.candidates = {plugin("b", 7), plugin("c", 7), plugin("a", 7)}}),
              "b c a");
}

TEST(Selection, GivesEveryCandidateAVerdictAndAReason) {
    const BackendReport report =
        select(linux_plugins(), {"epoll,io_uring,poll", Capabilities::embeddable});
    std::vector<Verdict> verdicts;
    for (const Candidate& candidate : report.candidates) {
        verdicts.push_back(candidate.verdict);
        EXPECT_NE(candidate.reason, "");
    }
    EXPECT_EQ(verdicts, (std::vector{Verdict::selected, Verdict::spare, Verdict::lacks_capability,
                                     Verdict::unwanted, Verdict::absent}));
}

} // namespace
} // namespace evloom::test
