#include "tests/api/tasks/fixture.hpp"
#include "tests/core/seeded.hpp"
#include "tests/loader/sandbox.hpp"
#include "tests/support/forked_child.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/folder.hpp>
#include <evloom/virtual_clock.hpp>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include <fcntl.h>
#include <sys/stat.h>

namespace evloom::test {
namespace {

namespace fs = std::filesystem;
using Kind = FolderChange::Kind;
using Lines = std::vector<std::string>;
/// The content of each file, and "/" for each folder.
using Contents = std::map<std::string, std::string>;

std::string content_of(const fs::path& file) {
    std::ifstream in{file};
    std::string text;
    std::getline(in, text);
    return text;
}

std::string line_for(const FolderChange& change) {
    constexpr const char* kinds[] = {"found ",   "listed",   "created ",
                                     "written ", "removed ", "renamed "};
    return kinds[static_cast<int>(change.kind)] + change.former_name +
           (change.former_name.empty() ? "" : " ") + change.name + (change.is_folder ? "/" : "");
}

/// A program that knows a folder only from its reports, and fails the test if one makes no sense.
struct Mirror {
    void apply(const FolderChange& change) {
        SCOPED_TRACE(lines.emplace_back(line_for(change)));
        const std::string& name = change.name;
        const std::string parent = fs::path{name}.parent_path();
        EXPECT_TRUE(parent.empty() || contents.contains(parent));
        if (change.kind == Kind::listed) {
            EXPECT_FALSE(std::exchange(listed, true));
        } else if (change.kind == Kind::found || change.kind == Kind::created) {
            EXPECT_TRUE(contents.emplace(name, change.is_folder ? "/" : "incomplete").second);
        } else if (change.kind == Kind::removed) {
            EXPECT_EQ(contents.erase(name), 1U);
            EXPECT_TRUE(take_below(name).empty());
        } else if (change.kind == Kind::renamed) {
            EXPECT_EQ(contents.erase(change.former_name), 1U);
            contents[name] = change.is_folder ? "/" : "incomplete";
            for (const auto& [rest, content] : take_below(change.former_name)) {
                contents[name + rest] = content;
            }
        }
        if (change.kind == Kind::written || (change.kind == Kind::found && !change.is_folder)) {
            contents.at(name) = content_of(root / name);
        }
    }

    Contents take_below(const std::string& folder) {
        Contents below;
        auto at = contents.lower_bound(folder + '/');
        for (; at != contents.end() && at->first.starts_with(folder + '/');
             at = contents.erase(at)) {
            below[at->first.substr(folder.size())] = at->second;
        }
        return below;
    }

    Contents on_disk() const {
        Contents all;
        std::error_code missing;
        for (const auto& entry : fs::recursive_directory_iterator{root, missing}) {
            const bool is_folder = fs::is_directory(entry.symlink_status());
            all[entry.path().lexically_relative(root)] = is_folder ? "/" : content_of(entry);
        }
        return all;
    }

    fs::path root;
    Contents contents{};
    Lines lines{};
    bool listed = false;
};

class FolderFixture : public CoroTest {
protected:
    /// So long that a test which passes has not been helped by a scan.
    static constexpr auto never = 1h;

    /// Runs `body` with inotify and then without, each time in a new, empty folder.
    void in_both_ways(const std::function<void()>& body) {
        for (const bool inotify : {true, false}) {
            SCOPED_TRACE(inotify ? "with inotify" : "polling");
            folder.reset();
            loop() = open({.facilities = {.inotify = inotify}});
            fs::remove_all(temp.path());
            fs::create_directories(root);
            body();
        }
    }

    /// Returns the first listing.
    Lines watch(Delay interval = 20ms, bool recursive = true) {
        // Younger files would also be reported as written.
        std::this_thread::sleep_for(25ms);
        mirror = {root};
        folder.emplace(
            loop(), root, [this](const FolderChange& change) { mirror.apply(change); },
            WatchOptions{.recursive = recursive, .interval = interval});
        return lines_until("listed");
    }

    Lines lines_until(const std::string& last) {
        EXPECT_TRUE(until([&] { return std::ranges::count(mirror.lines, last) > 0; })) << last;
        return std::exchange(mirror.lines, {});
    }

    void expect_to_catch_up() {
        const Contents expected = mirror.on_disk();
        EXPECT_TRUE(until([&] { return mirror.contents == expected; }));
        EXPECT_EQ(mirror.contents, expected);
        mirror.lines.clear();
    }

    void write(const std::string& name, std::string_view content = "text") const {
        temp.write("root/" + name, content);
    }

    void rename(const std::string& from, const std::string& to) const {
        fs::rename(root / from, root / to);
    }

    /// Makes more events than the kernel's queue holds.
    void overflow() const {
        const int room = std::stoi(content_of("/proc/sys/fs/inotify/max_queued_events"));
        for (int count = 0; count <= room; ++count) {
            const Descriptor file{::open((root / (count % 2 == 0 ? "even" : "odd")).c_str(),
                                         O_WRONLY | O_CREAT, 0600)};
        }
    }

    void SetUp() override {
        CoroTest::SetUp();
        fs::create_directory(root);
    }

    TempFolder temp;
    const fs::path root = temp / "root";
    Mirror mirror{root};
    std::optional<Folder> folder;
};

EVLOOM_BACKEND_SUITE(FolderTest, FolderFixture);

TEST_P(FolderTest, ReportsWhatIsThereAndThenEachChange) {
    in_both_ways([&] {
        write("sub/old");
        EXPECT_EQ(watch(), (Lines{"found sub/", "found sub/old", "listed"}));
        write("sub/a");
        EXPECT_EQ(lines_until("written sub/a"), (Lines{"created sub/a", "written sub/a"}));
        write("sub/a", "more");
        EXPECT_EQ(lines_until("written sub/a"), Lines{"written sub/a"});
        rename("sub/a", "b");
        EXPECT_EQ(lines_until("written b"), (Lines{"renamed sub/a b", "written b"}));
        rename("sub", "new");
        EXPECT_EQ(lines_until("renamed sub new/"), Lines{"renamed sub new/"});
        write("new/old", "again");
        EXPECT_EQ(lines_until("written new/old"), Lines{"written new/old"});
        fs::remove_all(root / "new");
        EXPECT_EQ(lines_until("removed new/"), (Lines{"removed new/old", "removed new/"}));
    });
}

TEST_P(FolderTest, StaysOutOfSubfoldersUnlessRecursive) {
    in_both_ways([&] {
        write("sub/old");
        EXPECT_EQ(watch(20ms, false), (Lines{"found sub/", "listed"}));
        write("sub/new");
        write("a");
        EXPECT_EQ(lines_until("written a"), (Lines{"created a", "written a"}));
    });
}

TEST_P(FolderTest, AFileWrittenBeforeTheFirstRunIsReportedAsWritten) {
    in_both_ways([&] {
        write("sub/a");
        std::this_thread::sleep_for(25ms);
        Folder changes{loop(), root, {.recursive = true, .interval = 10ms}};
        write("sub/a", "news");
        Lines lines;
        while (lines.size() < 4) {
            lines.push_back(line_for(*await(changes.next())));
        }
        EXPECT_EQ(lines.back(), "written sub/a");
    });
}

TEST_P(FolderTest, AnOpenFileIsWrittenOnlyOnceItIsClosed) {
    watch(10ms);
    std::ofstream file{root / "a"};
    file << "half" << std::flush;
    EXPECT_EQ(lines_until("created a"), Lines{"created a"});
    rename("a", "b");
    // A link has to settle, which the open file would have done by then too.
    fs::create_symlink("nowhere", root / "link");
    EXPECT_EQ(lines_until("written link"), (Lines{"renamed a b", "created link", "written link"}));
    file.close();
    EXPECT_EQ(lines_until("written b"), Lines{"written b"});
}

TEST_P(FolderTest, AReaderDoesNotMakeAnOpenFileWritten) {
    write("a");
    watch(10ms);
    std::ofstream file{root / "a", std::ios::app};
    EXPECT_NE(content_of(root / "a"), "");
    file << "more" << std::flush;
    fs::create_symlink("nowhere", root / "link");
    EXPECT_EQ(lines_until("written link"), (Lines{"created link", "written link"}));
    file.close();
    EXPECT_EQ(lines_until("written a"), Lines{"written a"});
}

TEST_P(FolderTest, AFileThatIsTruncatedByItsWriterIsWrittenOnlyOnceItIsClosed) {
    write("a");
    watch(10ms);
    std::ofstream file{root / "a"};
    EXPECT_EQ(content_of(root / "a"), "");
    // A link has to settle, which the open file would have done by then too.
    fs::create_symlink("nowhere", root / "link");
    EXPECT_EQ(lines_until("written link"), (Lines{"created link", "written link"}));
    file.close();
    EXPECT_EQ(lines_until("written a"), Lines{"written a"});
}

TEST_P(FolderTest, PollsOnVirtualTimeOnceAnInterval) {
    VirtualClock clock;
    Loop own = open({.clock = &clock, .facilities = {.inotify = false}});
    const Folder changes{own, root, {.interval = 10s}};
    EXPECT_EQ(block_on(own, changes.next())->kind, Kind::listed);
    EXPECT_EQ(block_on(own, timeout(1h, changes.next())).error(), std::errc::timed_out);
    EXPECT_EQ(clock.elapsed(), 1h);
    EXPECT_LT(own.iteration(), 4 * 360U);
    write("a");
    EXPECT_EQ(line_for(*block_on(own, changes.next())), "created a");
    EXPECT_EQ(line_for(*block_on(own, changes.next())), "written a");
    EXPECT_LE(clock.elapsed(), 1h + 20s);
}

TEST_P(FolderTest, DoesNotSpinOnceVirtualTimeHasRunOut) {
    VirtualClock clock;
    Loop own = open({.clock = &clock, .facilities = {.inotify = false}});
    const Folder changes{own, root, [](const FolderChange&) {}, {.interval = 24h * 365}};
    // The clock has only 292 years, and jumps through them while the loop waits for the thread.
    Async answer{own, [&] { own.stop(); }};
    answer.start();
    const std::jthread slow{[&] {
        while (clock.elapsed() < 24h * 365 * 291) {
            std::this_thread::sleep_for(1ms);
        }
        std::this_thread::sleep_for(100ms);
        answer.send();
    }};
    own.run();
    EXPECT_LT(own.iteration(), 300 * 366 * 4U);
}

TEST_P(FolderTest, PollingWaitsUntilAFileHasStoppedChanging) {
    FakeClock clock;
    loop() = open({.clock = &clock, .facilities = {.inotify = false}});
    folder.emplace(loop(), root, [this](const FolderChange& change) { mirror.apply(change); });
    spin();
    std::ofstream file{root / "a"};
    for (int piece = 0; piece < 10; ++piece) {
        file << "piece" << std::flush;
        clock.advance(300ms);
        spin();
    }
    EXPECT_EQ(mirror.lines, (Lines{"listed", "created a"}));
    for (int wait = 0; wait < 4; ++wait) {
        clock.advance(500ms);
        spin();
    }
    EXPECT_EQ(mirror.lines, (Lines{"listed", "created a", "written a"}));
    destroy_loop();
}

TEST_P(FolderTest, AnAtomicSaveAndARotationNeedNoScan) {
    write("a");
    watch(never);
    write("a.tmp", "saved");
    rename("a.tmp", "a");
    EXPECT_EQ(lines_until("written a"), Lines{"written a"});
    fs::permissions(root / "a", fs::perms::owner_all);
    rename("a", "a.1");
    write("a");
    EXPECT_EQ(lines_until("written a"),
              (Lines{"renamed a a.1", "written a.1", "created a", "written a"}));
    EXPECT_TRUE(sleeps(loop()));
}

TEST_P(FolderTest, ARenameThatIsSplitAcrossReadsStaysARename) {
    for (int number = 0; number < 300; ++number) {
        write("a" + std::to_string(number));
    }
    watch(never);
    // The events have one size, and one before the pairs makes a read end between two halves.
    fs::create_directory(root / "first");
    for (int number = 0; number < 300; ++number) {
        rename("a" + std::to_string(number), "b" + std::to_string(number));
    }
    const auto is_rename = [](const std::string& line) { return line.starts_with("renamed"); };
    EXPECT_EQ(std::ranges::count_if(lines_until("written b299"), is_rename), 300);
}

TEST_P(FolderTest, FollowsFoldersThatAreFilledMovedInAndMovedOut) {
    in_both_ways([&] {
        watch();
        write("x/y/z/early");
        expect_to_catch_up();
        temp.write("outside/deep/file", "far");
        rename("../outside", "x/in");
        expect_to_catch_up();
        write("x/in/deep/later");
        rename("x/y", "../gone");
        expect_to_catch_up();
        temp.write("gone/z/unseen", "");
        write("last");
        EXPECT_EQ(lines_until("written last"), (Lines{"created last", "written last"}));
    });
}

TEST_P(FolderTest, FollowsThePathWhenTheFolderAppearsIsReplacedOrVanishes) {
    in_both_ways([&] {
        fs::remove(root);
        EXPECT_EQ(watch(), Lines{"listed"});
        write("sub/a");
        expect_to_catch_up();
        fs::remove_all(root);
        write("sub/b");
        expect_to_catch_up();
        temp.write("one/sub/b", "one");
        fs::rename(root, temp / "old");
        fs::create_symlink("one", root);
        expect_to_catch_up();
        temp.write("two/sub/b", "two");
        fs::create_symlink("two", temp / "next");
        fs::rename(temp / "next", root);
        EXPECT_EQ(lines_until("written sub/b"), Lines{"written sub/b"});
        fs::remove(root);
        EXPECT_EQ(lines_until("removed sub/"), (Lines{"removed sub/b", "removed sub/"}));
    });
}

TEST_P(FolderTest, AnUpdatedConfigMapHasItsKeysWritten) {
    in_both_ways([&] {
        write("..1/key", "one");
        fs::create_symlink("..1", root / "..data");
        fs::create_symlink("..data/key", root / "key");
        // A full scan would come after the test's patience has ended.
        watch(200ms, false);
        write("..2/key", "two");
        fs::create_symlink("..2", root / "..data_tmp");
        rename("..data_tmp", "..data");
        fs::remove_all(root / "..1");
        lines_until("written key");
        EXPECT_EQ(mirror.contents["key"], "two");
    });
}

TEST_P(FolderTest, LinksAreNotEnteredAndAFifoIsNotOpened) {
    in_both_ways([&] {
        fs::create_symlink(".", root / "here");
        fs::create_symlink("self", root / "self");
        EXPECT_EQ(watch().size(), 3U);
        ASSERT_EQ(::mkfifo((root / "fifo").c_str(), 0600), 0);
        EXPECT_EQ(lines_until("created fifo").front(), "created fifo");
        fs::create_hard_link(temp.write("outside", "text"), root / "hard");
        EXPECT_EQ(std::ranges::count(lines_until("written hard"), "written fifo"), 0);
    });
}

TEST_P(FolderTest, AFullScanFindsWhatInotifyDoesNotReport) {
    fs::create_symlink(temp.write("outside", "one"), root / "link");
    watch(10ms);
    temp.write("outside", "other");
    EXPECT_EQ(lines_until("written link"), Lines{"written link"});
}

TEST_P(FolderTest, NoChangeIsLostWhenTheKernelsQueueOverflows) {
    write("sub/changed");
    write("sub/removed");
    watch(200ms);
    std::ofstream open_file{root / "open"};
    open_file << "text" << std::flush;
    lines_until("created open");
    overflow();
    open_file.close();
    const auto time = fs::last_write_time(root / "sub/changed");
    write("sub/changed", "TEXT");
    fs::last_write_time(root / "sub/changed", time);
    fs::remove(root / "sub/removed");
    write("new/file");
    expect_to_catch_up();
}

// Where inodes are reused, a new file is found before the hint of the old one's removal is read.
TEST_P(FolderTest, NoFileIsLostThatIsRemovedBeforeAnOverflowAndWrittenAfterIt) {
    constexpr int files = 1000;
    for (int number = 0; number < files; ++number) {
        write(std::to_string(number), "old");
    }
    watch(100ms);
    for (int number = 0; number < files; ++number) {
        fs::remove(root / std::to_string(number));
    }
    overflow();
    for (int number = files; number-- > 0;) {
        write(std::to_string(number), "newer");
    }
    expect_to_catch_up();
}

TEST_P(FolderTest, PollsWhenInstancesOrWatchesRunOut) {
    for (const auto& shortage :
         {std::pair{"inotify_init1", EMFILE}, std::pair{"inotify_add_watch", ENOSPC}}) {
        EXPECT_TRUE(passes_in_child([&] {
            std::string log;
            loop() = open();
            loop().on_log([&](std::string_view message) { log += message; });
            if (shortage.second == ENOSPC) {
                watch();
            }
            filter_calls(SCMP_ACT_ERRNO(shortage.second), {shortage.first});
            if (!folder) {
                watch();
            }
            write(std::string{shortage.first} + "/a");
            expect_to_catch_up();
            write(std::string{shortage.first} + "/b");
            expect_to_catch_up();
            EXPECT_NE(log.find("polled"), std::string::npos);
        }));
    }
}

TEST_P(FolderTest, BothSidesOfAForkGetAChange) {
    watch();
    EXPECT_TRUE(passes_in_child([&] {
        write("a");
        expect_to_catch_up();
        folder.reset();
    }));
    EXPECT_EQ(lines_until("written a"), (Lines{"created a", "written a"}));
}

TEST_P(FolderTest, TheReportsAddUpAfterRandomChanges) {
    in_both_ways([&] {
        watch(10ms);
        // Each backend tries a seed of its own, and --gtest_shuffle tries others.
        const int run =
            GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
        Random random{GetParam().name + std::to_string(run)};
        const auto any_path = [&] {
            fs::path path = random.one_in(8) ? fs::path{temp / "outside"} : root;
            for (auto depth = random.below(3) + 1; depth > 0; --depth) {
                path /= std::string(1, static_cast<char>('a' + random.below(3)));
            }
            return path;
        };
        for (int step = 1; step <= 2000 && !HasFailure(); ++step) {
            std::error_code ignored;
            const fs::path path = any_path();
            const auto action = random.below(12);
            if (action < 3) {
                std::ofstream{path} << step;
            } else if (action < 5) {
                fs::create_directories(path, ignored);
            } else if (action < 9) {
                fs::rename(path, any_path(), ignored);
            } else if (action < 10) {
                ::renameat2(AT_FDCWD, path.c_str(), AT_FDCWD, any_path().c_str(), RENAME_EXCHANGE);
            } else if (action < 11) {
                fs::remove_all(path, ignored);
            } else {
                loop().run_nowait();
            }
            if (step % 100 == 0) {
                expect_to_catch_up();
            }
            // The mirror reads a file when it is told of it, so no report may be left waiting.
            while (loop().pending_count() > 0) {
                loop().invoke_pending();
            }
        }
    });
}

TEST_P(FolderTest, MayBeDestroyedInItsCallbackAndSurvivesItsException) {
    write("a");
    write("b");
    write("c");
    int calls = 0;
    folder.emplace(loop(), root, [&, owned = std::string(100, 'x')](const FolderChange& change) {
        if (++calls == 1) {
            throw std::runtime_error{"first"};
        }
        folder.reset();
        EXPECT_EQ(owned.size() + change.name.size(), 101U);
    });
    EXPECT_THROW(loop().run(), std::runtime_error);
    EXPECT_FALSE(loop().run());
    EXPECT_EQ(calls, 2);
}

TEST_P(FolderTest, ACancelledWaitLosesNothingAndOnlyAWaitKeepsTheLoopAlive) {
    folder.emplace(loop(), root);
    EXPECT_EQ(await(folder->next())->kind, Kind::listed);
    EXPECT_TRUE(idle());
    EXPECT_TRUE(times_out(folder->next()));
    const auto cancelled = begin(folder->next());
    const auto first = begin(folder->next());
    const auto second = begin(folder->next());
    EXPECT_FALSE(idle());
    write("a");
    cancelled.cancel();
    EXPECT_EQ(line_for(*finish(first)), "created a");
    EXPECT_EQ(line_for(*finish(second)), "written a");
    const auto last = begin(folder->next());
    folder.reset();
    EXPECT_EQ(finish(last).error(), std::errc::operation_canceled);
}

TEST_P(FolderTest, ChangesThatNobodyTakesDoNotPileUp) {
    folder.emplace(loop(), root);
    for (int number = 0; number < 2000; ++number) {
        std::ofstream{root / "a", std::ios::app} << 'x';
        loop().run_nowait();
    }
    write("last");
    EXPECT_TRUE(sleeps(loop()));
    while (mirror.lines.empty() || mirror.lines.back() != "written last") {
        mirror.apply(*await(folder->next()));
    }
    EXPECT_LT(mirror.lines.size(), 1100U);
    EXPECT_EQ(mirror.contents, mirror.on_disk());
}

TEST_P(FolderTest, RefusesWhatIsNoFolderAndMayOutliveItsLoop) {
    write("file");
    fs::create_symlink("self", root / "self");
    EXPECT_THROW((Folder{loop(), ""}), std::invalid_argument);
    EXPECT_THROW((Folder{loop(), root / "file"}), std::system_error);
    EXPECT_THROW((Folder{loop(), root / "self"}), std::system_error);
    watch();
    EXPECT_THROW((void)folder->next(), std::logic_error);
    EXPECT_FALSE(idle());
    folder->set_keeps_loop_alive(false);
    EXPECT_TRUE(idle());
    destroy_loop();
    EXPECT_EQ(folder->path(), root);
}

TEST(LargeFolderTest, IsScannedInSlicesAndAChangeCostsNoScan) {
    constexpr int count = 50'000;
    const TempFolder temp;
    for (int number = 0; number < count; ++number) {
        ASSERT_EQ(::mknod((temp / std::to_string(number)).c_str(), S_IFREG | 0600, 0), 0);
    }
    Loop loop = open_loop();
    std::map<Kind, int> reports;
    const Folder folder{loop,
                        temp.path(),
                        [&](const FolderChange& change) { ++reports[change.kind]; },
                        {.interval = 1h}};
    // Processor time, which other programs do not stretch.
    std::clock_t longest = 0;
    const auto time_until = [&](Kind kind) {
        const std::clock_t began = std::clock();
        while (reports[kind] == 0) {
            const std::clock_t before = std::clock();
            loop.run_once();
            longest = std::max(longest, std::clock() - before);
        }
        return std::clock() - began;
    };
    const std::clock_t scan = time_until(Kind::listed);
    EXPECT_EQ(reports[Kind::found], count);
    EXPECT_LT(longest, scan / 10);
    temp.write("7", "text");
    EXPECT_LT(time_until(Kind::written), scan / 20);
}

} // namespace
} // namespace evloom::test
