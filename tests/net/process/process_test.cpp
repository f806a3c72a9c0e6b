// Starting, signalling and reaping processes, and collecting their output.

#include "tests/net/fixture.hpp"
#include "tests/support/forked_child.hpp"
#include "tests/support/temp_folder.hpp"

#include <evloom/coroutines.hpp>
#include <evloom/inspection.hpp>
#include <evloom/virtual_clock.hpp>

#include <csignal>

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>
#ifdef __linux__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#endif

namespace evloom::net {
namespace {

const ExitStatus killed{.signal = SIGKILL};

Command shell(const std::string& script) {
    return {.arguments = {"/bin/sh", "-c", script}};
}

Command sleeper() {
    return {.arguments = {"sleep", "100"}, .output = Stdio::null, .errors = Stdio::null};
}

bool has_no_children() {
    siginfo_t found{};
    return ::waitid(P_ALL, 0, &found, WEXITED | WNOHANG | WNOWAIT) != 0 && errno == ECHILD;
}

void wait_for_zombie(pid_t pid) {
    siginfo_t found{};
    ASSERT_EQ(::waitid(P_PID, pid, &found, WEXITED | WNOWAIT), 0);
}

/// Whether every process that holds the other end of an empty pipe ends.
bool writers_end(const Descriptor& pipe) {
    return test::wait_for(pipe.get(), POLLIN) && test::drain(pipe).empty();
}

#ifdef __linux__
/// Has this process and its children see a kernel without the call.
void withdraw_system_call(unsigned number) {
    sock_filter filter[] = {{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                            {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, number},
                            {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | ENOSYS},
                            {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}};
    const sock_fprog program{4, filter};
    ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}
#endif

class ProcessFixture : public test::LoopTest {
protected:
    Result<ExitStatus> end_of(Process& process) {
        Result<ExitStatus> result = std::make_error_code(std::errc::operation_in_progress);
        bool ended = false;
        process.on_exit([&](const Result<ExitStatus>& given) {
            result = given;
            ended = true;
        });
        EXPECT_TRUE(until([&] { return ended; }));
        return result;
    }

    RunResult run(const Command& command, const RunOptions& options = {}) {
        std::optional<RunResult> result;
        const ProcessRun running{loop(), command,
                                 [&](RunResult given) { result = std::move(given); }, options};
        EXPECT_TRUE(until([&] { return result.has_value(); }));
        return result.value_or(RunResult{});
    }

    void expect_refusal(const Command& command, std::errc cause, const std::string& words) {
        const std::vector<int> before = test::open_descriptors();
        try {
            const Process process{loop(), command};
            ADD_FAILURE() << "it started, but should say: " << words;
        } catch (const std::system_error& error) {
            EXPECT_EQ(error.code(), cause) << error.what();
            EXPECT_NE(std::string{error.what()}.find(words), std::string::npos) << error.what();
        }
        EXPECT_EQ(test::open_descriptors(), before);
        EXPECT_TRUE(has_no_children());
    }

    std::string write_program(const std::string& name, std::string_view text) {
        std::string path = folder.write(name, text);
        ::chmod(path.c_str(), 0755);
        return path;
    }

    /// Starts a group whose leader has a child of its own, which holds `output` open.
    Process start_family(const char* then, Descriptor& output) {
        Command command = shell(std::string{"sleep 20 & printf x; "} + then);
        command.own_group = true;
        command.input = command.output = Stdio::pipe;
        command.errors = Stdio::null;
        Process process{loop(), command};
        output = process.take_output();
        char mark = 0;
        EXPECT_EQ(::read(output.get(), &mark, 1), 1);
        return process;
    }

    test::TempFolder folder;
};

EVLOOM_BACKEND_SUITE(Processes, ProcessFixture);

TEST_P(Processes, ReportTheirExitCodeOrSignalAlsoAfterTheEnd) {
    Process exits{loop(), shell("exit 3")};
    Process waits{loop(), sleeper()};
    EXPECT_EQ(end_of(exits).value(), ExitStatus{.code = 3});
    EXPECT_EQ(end_of(exits).value(), ExitStatus{.code = 3});
    EXPECT_EQ(exits.signal(SIGTERM), std::errc::no_such_process);
    EXPECT_TRUE(waits.running());
    EXPECT_EQ(waits.signal(-5), std::errc::invalid_argument);
    EXPECT_EQ(waits.signal(SIGTERM), success);
    EXPECT_EQ(end_of(waits).value(), ExitStatus{.signal = SIGTERM});
    EXPECT_FALSE(waits.running());
    EXPECT_TRUE(has_no_children());
}

TEST_P(Processes, GetTheirArgumentsEnvironmentAndFolderAsGiven) {
    EXPECT_EQ(run({.arguments = {"printf", "[%s]", "a b", "", "$HOME; *"}}).output,
              "[a b][][$HOME; *]");
    EXPECT_EQ(
        run({.arguments = {"env"}, .environment = {{"A", "1=2\n"}}, .inherit_environment = false})
            .output,
        "A=1=2\n\n");
    ::setenv("EVLOOM_KEPT", "kept", 1);
    ::setenv("EVLOOM_GONE", "here", 1);
    ::setenv("EVLOOM_SET", "old", 1);
    Command command = shell("echo $EVLOOM_KEPT ${EVLOOM_GONE-gone} $EVLOOM_SET; pwd -P");
    command.environment = {{"EVLOOM_GONE", std::nullopt}, {"EVLOOM_SET", "new"}};
    command.folder = folder.path();
    EXPECT_EQ(run(command).output, "kept gone new\n" + folder.path() + "\n");
}

TEST_P(Processes, AreFoundByTheirOwnPathAndFolder) {
    folder.write("first/tool", "not executable");
    folder.write("second/tool/is-a-folder", "");
    write_program("third/tool", "#!/bin/sh\necho third");
    write_program("tool", "#!/bin/sh\necho here");
    const auto output = [&](const char* name, const std::string& path) {
        return run({.arguments = {name}, .environment = {{"PATH", path}}, .folder = folder.path()})
            .output;
    };
    EXPECT_EQ(output("tool", "first:second:" + folder / "third"), "third\n");
    EXPECT_EQ(output("tool", "third:"), "third\n");
    EXPECT_EQ(output("tool", "first:"), "here\n");
    EXPECT_EQ(output("third/tool", ""), "third\n");
    expect_refusal({.arguments = {"sh"}, .environment = {{"PATH", folder / "third"}}},
                   std::errc::no_such_file_or_directory, "program 'sh'");
    expect_refusal({.arguments = {"tool"}, .environment = {{"PATH", folder / "first"}}},
                   std::errc::permission_denied, "program 'tool'");
}

TEST_P(Processes, ThatCannotStartNameTheCauseAndLeaveNothing) {
    using enum std::errc;
    expect_refusal({.arguments = {folder / "absent"}}, no_such_file_or_directory,
                   "program '" + folder / "absent'");
    expect_refusal({.arguments = {"true"}, .folder = folder / "absent"}, no_such_file_or_directory,
                   "folder '" + folder / "absent'");
    expect_refusal({.arguments = {"true"}, .folder = folder.write("file", "")}, not_a_directory,
                   "folder '");
    expect_refusal(
        {.arguments = {write_program("a", "#!" + folder / "absent\n")}, .output = Stdio::pipe},
        no_such_file_or_directory, "interpreter of '" + folder / "a'");
    expect_refusal({.arguments = {write_program("b", "echo only a shell would run this")}},
                   executable_format_error, folder / "b");
    expect_refusal({.arguments = {"true", std::string(8 * mib, 'x')}}, argument_list_too_long,
                   "true");
    const int next_free = test::duplicate(test::Pipe{}.reader).get();
    expect_refusal({.arguments = {"true"}, .input = Stdio::pipe, .errors = next_free},
                   bad_file_descriptor, "standard error of 'true' on descriptor");

    const std::string nul{"a\0b", 3};
    for (const Command& bad :
         std::vector<Command>{{},
                              {.arguments = {""}},
                              {.arguments = {"true", nul}},
                              {.arguments = {"true"}, .environment = {{"A=", "b"}}},
                              {.arguments = {"true"}, .environment = {{"A", nul}}},
                              {.arguments = {"true"}, .folder = nul},
                              {.arguments = {"true"}, .output = Stdio::same_as_output}}) {
        EXPECT_THROW(Process(loop(), bad), std::invalid_argument);
    }
    EXPECT_THROW(Process{}.pid(), std::logic_error);
}

TEST_P(Processes, FailCleanlyAtEachLackOfDescriptors) {
    EXPECT_TRUE(test::passes_in_child([&] {
        ASSERT_TRUE(run(shell(":")).success());
        ASSERT_TRUE(test::set_descriptor_limit(64));
        std::vector<Descriptor> hoard;
        while (Descriptor one{::dup(STDERR_FILENO)}) {
            hoard.push_back(std::move(one));
        }
        for (int free = 0; free < 6; ++free, hoard.pop_back()) {
            const std::size_t before = test::open_descriptors().size();
            const RunResult result = run({.arguments = {"cat"}}, {.input = "x"});
            EXPECT_EQ(result.error, std::errc::too_many_files_open);
            EXPECT_FALSE(result.success());
            EXPECT_EQ(test::open_descriptors().size(), before);
        }
        EXPECT_EQ(run({.arguments = {"cat"}}, {.input = "x"}).output, "x");
    }));
}

#ifdef SYS_close_range
TEST_P(Processes, InheritNoSignalStateAndNoOtherDescriptors) {
    EXPECT_TRUE(test::passes_in_child([&] {
        sigset_t mask;
        sigemptyset(&mask);
        sigaddset(&mask, SIGUSR1);
        ::sigprocmask(SIG_SETMASK, &mask, nullptr);
        std::signal(SIGPIPE, SIG_IGN);
        const std::string status = run({.arguments = {"cat", "/proc/self/status"}}).output;
        for (const char* field : {"SigBlk:", "SigIgn:"}) {
            // glibc keeps signals 32 and 33 to itself.
            EXPECT_EQ(std::stoull(status.substr(status.find(field) + 7), nullptr, 16) &
                          ~(3ULL << 31),
                      0U);
        }
        ::sigprocmask(SIG_SETMASK, nullptr, &mask);
        EXPECT_TRUE(sigismember(&mask, SIGUSR1) && !sigismember(&mask, SIGTERM));
        EXPECT_EQ(std::signal(SIGPIPE, SIG_IGN), SIG_IGN);

        std::vector<Descriptor> inheritable;
        while (inheritable.size() < 200) {
            inheritable.emplace_back(::dup(STDERR_FILENO));
        }
        const Command list = shell(
            "n=0; while [ $n -lt 300 ]; do [ -e /proc/$$/fd/$n ] && echo $n; n=$((n+1)); done");
        EXPECT_EQ(run(list).output, "0\n1\n2\n");
        withdraw_system_call(SYS_close_range);
        EXPECT_EQ(run(list).output, "0\n1\n2\n");
        withdraw_system_call(SYS_readv);
        ASSERT_TRUE(test::set_descriptor_limit(100));
        inheritable.erase(inheritable.begin(), inheritable.begin() + 50);
        EXPECT_EQ(run(list).output, "0\n1\n2\n");
    }));
}
#endif

TEST_P(Processes, GetGivenDescriptorsThatAreSwappedOrShared) {
    EXPECT_TRUE(test::passes_in_child([&] {
        const test::Pipe first;
        const test::Pipe second;
        const Descriptor report{::dup(STDOUT_FILENO)};
        ::dup2(first.writer.get(), 1);
        ::dup2(second.writer.get(), 2);
        Command command = shell("printf out; printf err >&2");
        for (const auto& [output, errors] : {std::pair<Stdio, Stdio>{2, 1},
                                             {1, 1},
                                             {Stdio::inherit, Stdio::inherit},
                                             {second.writer.get(), Stdio::same_as_output},
                                             {Stdio::null, 1}}) {
            command.output = output;
            command.errors = errors;
            run(command);
            test::put(first.writer, "|");
            test::put(second.writer, "|");
        }
        ::dup2(report.get(), 1);
        ::dup2(report.get(), 2);
        EXPECT_EQ(test::drain(first.reader), "err|outerr|out||err|");
        EXPECT_EQ(test::drain(second.reader), "out||err|outerr||");
    }));
}

TEST_P(Processes, StartFromAHostWithoutStandardStreams) {
    EXPECT_TRUE(test::passes_in_child([&] {
        for (const int stream : {0, 1, 2}) {
            ::close(stream);
        }
        const RunResult piped = run(shell("cat; echo err >&2"), {.input = "in"});
        EXPECT_EQ(piped.output + piped.errors, "inerr\n");
        Command command = shell("cat && echo a && echo b >&2");
        command.input = Stdio::pipe;
        Process holds_pipe{loop(), command};
        EXPECT_GT(test::open_descriptors().front(), 2);

        // The host's own descriptors have taken the numbers 0 and 1.
        const test::SocketPair own;
        command.input = Stdio::inherit;
        Process inherits{loop(), command};
        EXPECT_TRUE(end_of(inherits)->success());
        EXPECT_EQ(test::drain(own.near) + test::drain(own.far), "");
    }));
}

TEST_P(Processes, TalkOverAConnectionAndInAPipeline) {
    Process first{loop(), {.arguments = {"cat"}, .input = Stdio::pipe, .output = Stdio::pipe}};
    Process second{
        loop(), {.arguments = {"cat"}, .input = first.take_output().get(), .output = Stdio::pipe}};
    EXPECT_FALSE(first.take_errors());
    Connection pipes{
        Stream{loop(), make_transport(loop(), second.take_output(), first.take_input())}};
    const auto talk = [&]() -> Task<> {
        (co_await pipes.write("hello\n")).value();
        const auto line = co_await pipes.read_line();
        EXPECT_EQ(*line, "hello");
        pipes.shutdown();
        const auto status = co_await second.wait();
        EXPECT_TRUE(status->success());
    };
    const auto task = spawn(loop(), talk);
    EXPECT_TRUE(until([&] { return task.done(); }));
}

TEST_P(Processes, ThatCloseTheirInputAreStillHeard) {
    // One write is done before the failure is known, and the other is waiting then.
    for (const std::size_t size : {100 * kib, 2 * mib}) {
        // The answer comes only when `hold` closes.
        test::Pipe hold;
        ::fcntl(hold.reader.get(), F_SETFL, 0);
        Command command = shell("read word; exec <&2; cat; printf $word");
        command.input = command.output = Stdio::pipe;
        command.errors = hold.reader.get();
        Process process{loop(), command};
        Connection pipes{
            Stream{loop(), make_transport(loop(), process.take_output(), process.take_input())}};
        const auto talk = [&]() -> Task<> {
            Result<> written = co_await pipes.write("answer\n" + std::string(size, 'x'));
            while (written) {
                written = co_await pipes.write("more");
            }
            EXPECT_EQ(written.error(), std::errc::broken_pipe);
            hold.writer.reset();
            const auto line = co_await pipes.read_line();
            EXPECT_EQ(line.value_or(""), "answer");
            const auto closed = co_await pipes.close();
            EXPECT_EQ(closed.error(), std::errc::broken_pipe);
        };
        const auto task = spawn(loop(), talk);
        EXPECT_TRUE(until([&] { return task.done(); }));
        EXPECT_TRUE(end_of(process)->success());
    }
}

TEST_P(Processes, ThatCloseTheirInputAreStillHeardByCallbacks) {
    // The answer comes only when `hold` closes.
    test::Pipe hold;
    ::fcntl(hold.reader.get(), F_SETFL, 0);
    Command command = shell("read word; exec <&2; cat; printf $word");
    command.input = command.output = Stdio::pipe;
    command.errors = hold.reader.get();
    Process process{loop(), command};
    Peer pipes{loop(), make_transport(loop(), process.take_output(), process.take_input())};
    pipes->write("answer\n" + std::string(2 * mib, 'x'));
    ASSERT_TRUE(until([&] { return !pipes->writable(); }));
    EXPECT_EQ(pipes->error(), std::errc::broken_pipe);
    hold.writer.reset();
    ASSERT_TRUE(until([&] { return pipes.closed.has_value(); }));
    EXPECT_EQ(pipes.received, "answer");
    EXPECT_EQ(*pipes.closed, std::errc::broken_pipe);
}

TEST_P(Processes, GetAConnectionThatBlocksButLeaveAListenerAlone) {
    const TcpPair pair;
    const Descriptor listener = test::listen_on_loopback();
    for (const int fd : {pair.near.get(), listener.get()}) {
        ::fcntl(fd, F_SETFL, O_NONBLOCK);
        EXPECT_TRUE(run({.arguments = {"true"}, .input = fd}).success());
        EXPECT_EQ((::fcntl(fd, F_GETFL) & O_NONBLOCK) != 0, fd == listener.get());
    }
}

TEST_P(Processes, ThatAreDetachedDoNotHoldUpVirtualTime) {
    VirtualClock clock;
    Loop own = open({.clock = &clock});
    Process process{own, sleeper()};
    const pid_t pid = process.pid();
    process.detach();
    block_on(own, sleep(1h));
    ASSERT_EQ(::waitpid(pid, nullptr, WNOHANG), 0);
    ::kill(pid, SIGKILL);
    ::waitpid(pid, nullptr, 0);
}

TEST_P(Processes, ACancelledWaitLosesNothingAndALostHandleEndsTheWait) {
    Process process{loop(), sleeper()};
    const auto wait = [&]() -> Task<Result<ExitStatus>> { co_return co_await process.wait(); };
    const auto impatient = [&]() -> Task<Result<ExitStatus>> {
        const auto early = co_await timeout(1ms, process.wait());
        EXPECT_EQ(early.error(), std::errc::timed_out);
        process.kill_after(1ms);
        co_return co_await process.wait();
    };
    auto cancelled = spawn(loop(), wait);
    auto patient = spawn(loop(), impatient);
    process.on_exit([&](const Result<ExitStatus>&) { cancelled.cancel(); });
    ASSERT_TRUE(until([&] { return patient.done(); }));
    EXPECT_EQ(patient.result().value(), killed);
    auto late = spawn(loop(), wait);
    spin();
    EXPECT_EQ(late.result().value(), killed);

    process = Process{loop(), sleeper()};
    auto abandoned = spawn(loop(), wait);
    spin();
    process = {};
    loop().run();
    EXPECT_EQ(abandoned.result().error(), std::errc::operation_canceled);
}

TEST_P(Processes, WinARaceThatVirtualTimeWouldDecideAtOnce) {
    VirtualClock clock;
    Loop own = open({.clock = &clock});
    Process process{own, {.arguments = {"sleep", "0.02"}}};
    const auto wait = [&]() -> Task<ExitStatus> {
        const auto first = co_await race(process.wait(), sleep(1h));
        co_return std::get<0>(first).value();
    };
    EXPECT_TRUE(block_on(own, Task<ExitStatus>{wait}).success());
}

TEST_P(Processes, DieWithTheirHandleAndAreWatchedUntilReaped) {
    const auto child_watchers = [&] { return loop().active_watchers()[WatcherKind::child]; };
    Process process{loop(), sleeper()};
    EXPECT_EQ(child_watchers(), 1U);
    process = {};
    EXPECT_EQ(child_watchers(), 1U);
    loop().run();
    EXPECT_TRUE(has_no_children());

    process = Process{loop(), shell(":")};
    process.on_exit([&](const Result<ExitStatus>&) {
        process = {};
        throw std::runtime_error{"from the handler"};
    });
    EXPECT_THROW(loop().run(), std::runtime_error);
    EXPECT_EQ(loop().active_watchers()[WatcherKind::cleanup], 0U);
}

TEST_P(Processes, ThatAreDetachedRunOnAndAreStillReaped) {
    Process process{loop(), {.arguments = {"cat"}, .input = Stdio::pipe}};
    Descriptor input = process.take_input();
    process.detach();
    EXPECT_FALSE(process);
    loop().run();
    EXPECT_FALSE(has_no_children());
    input.reset();
    EXPECT_TRUE(until(has_no_children));
}

TEST_P(Processes, AreKilledAndReapedWithTheLoopUnlessDetached) {
    Process outlives{loop(), sleeper()};
    outlives.on_exit([](const Result<ExitStatus>&) { ADD_FAILURE(); });
    static_cast<void>(Process{loop(), sleeper()});
    Process ended{loop(), shell(":")};
    wait_for_zombie(ended.pid());
    ended.detach();
    const Command command = sleeper();
    const auto task = spawn(loop(), run_process(command));
    const ProcessRun running{loop(), command, [](const RunResult&) { ADD_FAILURE(); }};
    Process detached{loop(), {.arguments = {"cat"}, .input = Stdio::pipe}};
    Descriptor input = detached.take_input();
    const pid_t pid = detached.pid();
    detached.detach();
    task.start_now();

    destroy_loop();
    EXPECT_FALSE(outlives.running());
    EXPECT_EQ(outlives.signal(SIGKILL), std::errc::no_such_process);
    input.reset();
    int status = -1;
    EXPECT_EQ(::waitpid(pid, &status, 0), pid);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(has_no_children());
}

TEST_P(Processes, AreLeftAloneByAForkedCopyOfTheHost) {
    Process process{loop(), {.arguments = {"cat"}, .input = Stdio::pipe}};
    Process kept{loop(), {.arguments = {"cat"}, .input = Stdio::pipe}};
    std::optional<RunResult> result;
    const ProcessRun running{loop(),
                             {.arguments = {"cat"}},
                             [&](RunResult given) { result = std::move(given); },
                             {.input = "once"}};
    EXPECT_TRUE(test::passes_in_child([&] {
        EXPECT_EQ(process.signal(SIGKILL), std::errc::no_such_process);
        process = {};
        loop().run();
        EXPECT_EQ(result->error, std::errc::no_child_process);
        destroy_loop();
    }));
    for (Process* one : {&process, &kept}) {
        one->take_input().reset();
        EXPECT_TRUE(end_of(*one)->success());
    }
    ASSERT_TRUE(until([&] { return result.has_value(); }));
    EXPECT_EQ(result->output, "once");
}

TEST_P(Processes, ThatTheHostReapsEndWithAnError) {
    EXPECT_TRUE(test::passes_in_child([&] {
        Process process{loop(), shell(":")};
        EXPECT_EQ(::waitpid(process.pid(), nullptr, 0), process.pid());
        EXPECT_EQ(process.signal(SIGKILL), std::errc::no_such_process);
        EXPECT_EQ(end_of(process).error(), std::errc::no_child_process);

        std::signal(SIGCHLD, SIG_IGN);
        for (int round = 0; round < 10; ++round) {
            const RunResult result = run(shell("echo kept"));
            EXPECT_EQ(result.output, "kept\n");
            EXPECT_TRUE(result.success() || result.error == std::errc::no_child_process);
        }
        EXPECT_THROW(run({.arguments = {write_program("bad", "?")}}), std::system_error);
    }));
}

TEST_P(Processes, AGroupIsSignalledAsAWhole) {
    Descriptor output;
    Process process = start_family("read line", output);
    EXPECT_EQ(::getpgid(process.pid()), process.pid());
    EXPECT_EQ(process.signal(SIGTERM), success);
    EXPECT_TRUE(writers_end(output));

    process = start_family("exit", output);
    wait_for_zombie(process.pid());
    process = {};
    EXPECT_TRUE(writers_end(output));
}

TEST_P(Processes, AGroupWithoutItsLeaderIsSignalledOnlyIfThatIsSafe) {
    const auto signal_orphans = [&] {
        Descriptor output;
        Process process = start_family("exit", output);
        EXPECT_TRUE(end_of(process)->success());
        const std::error_code error = process.signal(SIGKILL);
        if (error) {
            EXPECT_EQ(error, std::errc::no_such_process);
            // The member that still holds the pipe keeps the number in use.
            ASSERT_FALSE(test::wait_for(output.get(), POLLIN, 0));
            ::kill(-process.pid(), SIGKILL);
        }
        EXPECT_TRUE(writers_end(output));
    };
    signal_orphans();
#ifdef SYS_pidfd_send_signal
    EXPECT_TRUE(test::passes_in_child([&] {
        withdraw_system_call(SYS_pidfd_send_signal);
        signal_orphans();
        Descriptor output;
        EXPECT_EQ(start_family("read line", output).signal(SIGTERM), success);
        EXPECT_TRUE(writers_end(output));
    }));
#endif
}

TEST_P(Processes, ARunMovesLargeInputAndOutputAtOnce) {
    const std::string text = pattern(3 * mib);
    const RunResult result = run(shell("tee /dev/stderr; exit 2"), {.input = text});
    EXPECT_TRUE(result.output == text && result.errors == text);
    EXPECT_EQ(result.error, success);
    EXPECT_EQ(result.status.code, 2);
    EXPECT_FALSE(result.success());
    EXPECT_TRUE(run(shell("exec <&-; echo"), {.input = text}).success());
    EXPECT_TRUE(run({.arguments = {"cat"}}).success());
    EXPECT_THROW(run({.arguments = {"cat"}, .input = Stdio::null}, {.input = "x"}),
                 std::invalid_argument);
}

TEST_P(Processes, ARunStopsAtItsOutputLimit) {
    EXPECT_TRUE(run(shell("printf 1234; printf 1234 >&2"), {.output_limit = 4}).success());
    const RunResult result = run({.arguments = {"yes"}}, {.output_limit = 5});
    EXPECT_EQ(result.error, Error::output_too_large);
    EXPECT_EQ(result.output, "y\ny\ny");
    EXPECT_EQ(result.status, killed);
}

TEST_P(Processes, ARunTimesOutAlthoughAGrandchildHoldsThePipes) {
    for (const char* then : {"exit 0", "exec sleep 100"}) {
        fake_time();
        // The grandchild ends when `hold` closes.
        test::Pipe hold;
        test::Pipe started;
        ::fcntl(hold.reader.get(), F_SETFL, 0);
        Command command =
            shell(std::string{"exec 3<&0; cat <&3 & printf early; printf x >&2; "} + then);
        command.input = hold.reader.get();
        command.errors = started.writer.get();
        std::optional<RunResult> result;
        const ProcessRun running{loop(),
                                 command,
                                 [&](RunResult given) { result = std::move(given); },
                                 {.timeout = 1min}};
        ASSERT_TRUE(test::wait_for(started.reader.get(), POLLIN));
        pass(59s);
        EXPECT_FALSE(result);
        pass(1s);
        loop().run();
        EXPECT_EQ(result.value().error, std::errc::timed_out);
        EXPECT_EQ(result->output, "early");
        EXPECT_TRUE(has_no_children());
    }
}

TEST_P(Processes, ARunThatEndedInTimeSucceedsAlthoughTheLoopIsLate) {
    fake_time();
    std::optional<RunResult> result;
    const ProcessRun running{loop(),
                             shell("printf done"),
                             [&](RunResult given) { result = std::move(given); },
                             {.timeout = 1s}};
    siginfo_t ended{};
    ASSERT_EQ(::waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT), 0);
    pass(1min);
    loop().run();
    EXPECT_TRUE(result.value().success()) << result->error.message();
    EXPECT_EQ(result->output, "done");
}

TEST_P(Processes, ATaskRunsAProgramAndCancellingKillsIt) {
    const Command cat{.arguments = {"cat"}};
    const Command absent{.arguments = {folder / "absent"}};
    const Command slow = sleeper();
    const auto work = [&]() -> Task<> {
        Task<RunResult> later = run_process(cat, {.input = std::string(100, 'x')});
        const RunResult result = co_await later;
        EXPECT_EQ(result.output, std::string(100, 'x'));
        const auto cut = co_await timeout(1ms, run_process(slow));
        EXPECT_EQ(cut.error(), std::errc::timed_out);
        co_await run_process(absent);
    };
    spawn(loop(), work);
    EXPECT_THROW(loop().run(), std::system_error);
    loop().run();
    EXPECT_TRUE(has_no_children());
}

} // namespace
} // namespace evloom::net
