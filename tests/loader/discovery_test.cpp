#include "loader/drop_in.hpp"
#include "loader/standard_backends.hpp"
#include "tests/loader/mentions.hpp"
#include "tests/loader/toys.hpp"
#include "tests/support/descriptors.hpp"

#include <evloom/evloom.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include <elf.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

namespace evloom::test {
namespace {

class Discovery : public testing::Test {
protected:
    Discovery() { clear_variables(); }
    ~Discovery() override { clear_variables(); }

    static void clear_variables() {
        ::unsetenv("EVLOOM_BACKEND");
        ::unsetenv("EVLOOM_PLUGIN_PATH");
    }

    Wishes wishing(const char* list) const {
        return {.backend = list, .plugin_path = {folder.path()}};
    }

    static std::string chosen(const Wishes& wishes = {}) {
        return std::string{open_loop(wishes).backend_name()};
    }

    static BackendReport refusal(const Wishes& wishes) {
        try {
            ADD_FAILURE() << "got " << chosen(wishes);
            return {};
        } catch (const BackendError& error) {
            EXPECT_EQ(error.code(), error.report().error);
            EXPECT_EQ(error.what(), error.report().message);
            return error.report();
        }
    }

    /// Expects that the file does not keep a loop from opening, and returns what is wrong with it.
    std::string why_passed_over(const std::string& path) const {
        rescan_backends();
        EXPECT_EQ(chosen(wishing("")), "epoll");
        for (const Candidate& candidate : inspect_backends(wishing("")).candidates) {
            if (candidate.path == path && candidate.verdict == Verdict::unusable) {
                return candidate.reason;
            }
        }
        return "it was not passed over";
    }

    TempFolder folder;
};

TEST_F(Discovery, TheVariableChoosesUnlessTheProgramDoes) {
    EXPECT_EQ(chosen(), "epoll");
    ::setenv("EVLOOM_BACKEND", " Select ", 1);
    EXPECT_EQ(chosen(), "select");
    EXPECT_EQ(chosen({.backend = " "}), "select");
    EXPECT_EQ(chosen({.backend = "poll"}), "poll");
    ::setenv("EVLOOM_BACKEND", "", 1);
    EXPECT_EQ(chosen(), "epoll");
}

TEST_F(Discovery, ABadVariableIsAnErrorAndNoFallback) {
    ::setenv("EVLOOM_BACKEND", "pol", 1);
    EXPECT_TRUE(mentions(refusal({}).message, "\"pol\" in EVLOOM_BACKEND"));
    ::setenv("EVLOOM_BACKEND", "poll", 1);
    EXPECT_EQ(refusal({.required = Capabilities::embeddable}).error, std::errc::not_supported);
}

TEST_F(Discovery, TheRanksThatSpareLoadingAreThoseOfThePlugins) {
    for (const Candidate& candidate : inspect_backends().candidates) {
        const auto* standard = std::ranges::find(loader::standard_backends, candidate.name,
                                                 &loader::StandardBackend::name);
        ASSERT_NE(standard, std::end(loader::standard_backends)) << candidate.name;
        EXPECT_EQ(candidate.rank, standard->rank) << candidate.name;
    }
}

TEST_F(Discovery, APluginOfOnesOwnCompetesByRank) {
    add_toy(folder, "top_rank");
    ::setenv("EVLOOM_PLUGIN_PATH", (":/no/such/folder: " + folder.path() + "/\n").c_str(), 1);
    EXPECT_EQ(chosen(), "toy");
}

TEST_F(Discovery, TheProgramsFoldersComeFirstThenTheVariablesThenTheInstalledOne) {
    const TempFolder other;
    const std::string first = add_toy(folder, "own_poll");
    const std::string second = add_toy(other, "own_poll");
    ::setenv("EVLOOM_PLUGIN_PATH", other.path().c_str(), 1);
    EXPECT_EQ(inspect_backends({.backend = "poll"}).selected()->path, second);

    const BackendReport report = inspect_backends(wishing("poll"));
    EXPECT_EQ(report.selected()->path, first);
    EXPECT_EQ(std::ranges::count(report.candidates, "shadowed by " + first, &Candidate::reason), 2);
}

TEST_F(Discovery, RelativeFoldersAreNeverSearched) {
    add_toy(folder, "toy");
    std::string relative = folder.path().substr(1);
    for (int depth = 0; depth < 30; ++depth) {
        relative.insert(0, "../");
    }
    ASSERT_EQ(::access((relative + "/toy.so").c_str(), R_OK), 0);
    EXPECT_THROW(open_loop({.plugin_path = {relative}}), std::system_error);
    ::setenv("EVLOOM_PLUGIN_PATH", relative.c_str(), 1);
    EXPECT_TRUE(mentions(refusal({.backend = "toy"}).message, "not an absolute path"));
}

TEST_F(Discovery, PassesOverFilesThatAreNoLibraries) {
    EXPECT_TRUE(mentions(why_passed_over(folder.write("empty.so", "")), "empty"));
    EXPECT_TRUE(mentions(why_passed_over(folder.write("text.so", "INPUT(-lc)")), "not a shared"));
    std::string foreign = toy_bytes("toy");
    foreign[EI_CLASS] ^= ELFCLASS32 ^ ELFCLASS64;
    EXPECT_TRUE(mentions(why_passed_over(folder.write("foreign.so", foreign)), "kind of machine"));
}

TEST_F(Discovery, PassesOverWhatIsNoRegularFile) {
    ASSERT_EQ(::mkfifo((folder / "fifo.so").c_str(), 0600), 0);
    ASSERT_EQ(::mkdir((folder / "folder.so").c_str(), 0700), 0);
    ASSERT_EQ(::symlink("nothing", (folder / "dangling.so").c_str()), 0);
    EXPECT_TRUE(mentions(why_passed_over(folder / "fifo.so"), "not a regular file"));
    EXPECT_TRUE(mentions(why_passed_over(folder / "folder.so"), "not a regular file"));
    EXPECT_TRUE(mentions(why_passed_over(folder / "dangling.so"), "ENOENT"));
}

TEST_F(Discovery, PassesOverALibraryThatIsCutOffAnywhere) {
    const std::string whole = toy_bytes("toy");
    for (std::size_t missing = 1; missing + SELFMAG < whole.size(); missing += whole.size() / 50) {
        const std::string path = folder.write("cut.so", whole.substr(0, whole.size() - missing));
        EXPECT_TRUE(mentions(why_passed_over(path), "truncated")) << missing;
    }
    EXPECT_TRUE(
        mentions(why_passed_over(folder.write("cut.so", whole.substr(0, 20))), "truncated"));
}

TEST_F(Discovery, NoticesTruncationWithoutASectionTable) {
    std::string bytes = toy_bytes("toy").substr(0, 5000);
    bytes.replace(offsetof(ElfW(Ehdr), e_shoff), sizeof(ElfW(Off)), sizeof(ElfW(Off)), '\0');
    bytes.replace(offsetof(ElfW(Ehdr), e_shnum), sizeof(ElfW(Half)), sizeof(ElfW(Half)), '\0');
    EXPECT_TRUE(mentions(why_passed_over(folder.write("cut.so", bytes)), "truncated"));
}

TEST_F(Discovery, PassesOverLibrariesThatAreNoSoundPlugins) {
    for (const auto& [toy, reason] : {std::pair{"no_plugin", "does not export evloom_backend_v1"},
                                      {"version_2", "interface version 2"},
                                      {"unresolved", "defined_nowhere"},
                                      {"no_table", "no table"},
                                      {"small_table", "too small"},
                                      {"no_wait", "slot wait"},
                                      {"false_embed", "slot pollable_fd"},
                                      {"bad_name", "bad name"},
                                      {"null_name", "bad name"},
                                      {"named_auto", "bad name"}}) {
        EXPECT_TRUE(mentions(why_passed_over(add_toy(folder, toy)), reason)) << toy;
    }
}

TEST_F(Discovery, ABadFileShadowsNothingAndExplainsItselfWhenAskedFor) {
    folder.write("poll.so", "");
    folder.write("mine.so", "");
    EXPECT_EQ(chosen(wishing("mine,poll")), "poll");
    EXPECT_TRUE(mentions(refusal(wishing("mine")).message, "mine: the file is empty"));
}

TEST_F(Discovery, APluginsOwnProbeSaysWhyItCannotWork) {
    add_toy(folder, "refusing");
    EXPECT_EQ(chosen(wishing("toy,poll")), "poll");
    const BackendReport report = refusal(wishing("toy"));
    EXPECT_EQ(report.error, std::errc::function_not_supported);
    EXPECT_TRUE(mentions(report.message, "toy: the toy is broken"));
    EXPECT_TRUE(mentions(report.message, "ENOSYS"));
}

TEST_F(Discovery, APluginThatReportsNothingFailsTheProbeAndLeaksNoDescriptor) {
    add_toy(folder, "mute");
    const std::vector<int> before = open_descriptors();
    EXPECT_TRUE(mentions(refusal(wishing("toy")).message, "did not report"));
    EXPECT_EQ(open_descriptors(), before);
}

TEST_F(Discovery, ARescanTakesUpANewPluginAndARepairedOne) {
    folder.write("toy.so", "half written");
    EXPECT_EQ(inspect_backends(wishing("toy")).selected(), nullptr);
    add_toy(folder, "toy");
    const std::string own_poll = add_toy(folder, "own_poll");
    EXPECT_EQ(inspect_backends(wishing("toy")).selected(), nullptr);
    EXPECT_NE(inspect_backends(wishing("poll")).selected()->path, own_poll);

    rescan_backends();
    EXPECT_EQ(chosen(wishing("toy")), "toy");
    EXPECT_EQ(inspect_backends(wishing("poll")).selected()->path, own_poll);
}

TEST_F(Discovery, ASwitchKeepsTheWatchers) {
    add_toy(folder, "toy");
    Loop loop = open_loop();
    const Pipe pipe;
    int calls = 0;
    Io input{loop, [&](Events) { ++calls; }};
    input.start(pipe.reader.get(), Events::read);
    loop.run_nowait();

    switch_backend(loop, wishing("toy"));
    EXPECT_EQ(loop.backend_name(), "toy");
    put(pipe.writer);
    loop.run_once();
    EXPECT_EQ(calls, 1);
}

TEST_F(Discovery, ASwitchRequiresTheCapabilitiesInUse) {
    Loop loop = open_loop();
    loop.pollable_fd();
    try {
        switch_backend(loop, {.backend = "poll"});
        ADD_FAILURE() << "it switched";
    } catch (const BackendError& error) {
        EXPECT_TRUE(mentions(error.what(), "poll: lacks a required capability: embeddable"));
    }
    EXPECT_EQ(loop.backend_name(), "epoll");
}

using DropIn = Discovery;

TEST_F(DropIn, TheVariableBeatsTheProgram) {
    EXPECT_STREQ(loader::choose_for_drop_in({.backend = "poll"}).name, "poll");
    ::setenv("EVLOOM_BACKEND", "select", 1);
    EXPECT_STREQ(loader::choose_for_drop_in({.backend = "-select"}).name, "select");
}

TEST_F(DropIn, ARequiredCapabilityBeatsTheVariable) {
    ::setenv("EVLOOM_BACKEND", "select", 1);
    EXPECT_STREQ(loader::choose_for_drop_in({.required = Capabilities::embeddable}).name, "epoll");
    const Wishes wishes{.backend = "poll", .required = Capabilities::peer_close};
    EXPECT_STREQ(loader::choose_for_drop_in(wishes).name, "poll");
    ::setenv("EVLOOM_BACKEND", "select,epoll", 1);
    EXPECT_STREQ(loader::choose_for_drop_in(wishes).name, "epoll");
}

TEST_F(DropIn, AVariableThatFailsForAnotherReasonIsAnError) {
    for (const char* list : {"select,typo", "poll,-poll"}) {
        ::setenv("EVLOOM_BACKEND", list, 1);
        EXPECT_THROW(loader::choose_for_drop_in({.required = Capabilities::embeddable}),
                     BackendError);
    }
}

TEST_F(DropIn, ARememberedBackendThatFailsIsStartedOnce) {
    const Wishes wishes{.backend = "poll,select"};
    for (const int error : {EPERM, EMFILE}) {
        ASSERT_STREQ(loader::choose_for_drop_in(wishes).name, "poll");
        std::string started;
        const auto start = [&](const evloom_backend& backend) {
            started.append(backend.name).append(" ");
            if (started == "poll ") {
                throw std::system_error{error, std::generic_category()};
            }
        };
        try {
            loader::choose_for_drop_in(wishes, start);
        } catch (const std::system_error& thrown) {
            started += std::to_string(thrown.code().value());
        }
        EXPECT_EQ(started, error == EPERM ? "poll select " : "poll " + std::to_string(EMFILE));
    }
}

TEST_F(DropIn, TheListOfBackendsFollowsTheVariableAndARescan) {
    const std::size_t installed = loader::loaded_backends().size();
    add_toy(folder, "own_poll");
    const auto poll = [] {
        const auto backends = loader::loaded_backends();
        return *std::ranges::find(backends, std::string_view{"poll"}, &evloom_backend::name);
    };
    const evloom_backend* installed_poll = poll();
    ::setenv("EVLOOM_PLUGIN_PATH", folder.path().c_str(), 1);
    EXPECT_NE(poll(), installed_poll);

    add_toy(folder, "toy");
    EXPECT_EQ(loader::loaded_backends().size(), installed);
    rescan_backends();
    EXPECT_EQ(loader::loaded_backends().size(), installed + 1);
}

TEST_F(DropIn, ListsTheLoadedBackendsByRankWithoutProbing) {
    add_toy(folder, "crashing");
    add_toy(folder, "own_poll");
    add_toy(folder, "no_plugin");
    ::setenv("EVLOOM_PLUGIN_PATH", folder.path().c_str(), 1);
    std::string names;
    for (const evloom_backend* backend : loader::loaded_backends()) {
        names.append(backend->name).append(" ");
    }
    EXPECT_TRUE(names.starts_with("epoll ")) << names;
    EXPECT_TRUE(names.ends_with(" select toy poll ")) << names;
    EXPECT_EQ(names.find(" poll"), names.rfind(" poll")) << names;
}

} // namespace
} // namespace evloom::test
