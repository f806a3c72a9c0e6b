#pragma once

// Starting programs, waiting for them, and collecting their output.

#include <evloom/descriptor.hpp>
#include <evloom/net/error.hpp>
#include <evloom/net/handler.hpp>
#include <evloom/result.hpp>
#include <evloom/spawn.hpp>
#include <evloom/time.hpp>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <sys/types.h>

namespace evloom::net {

/// Where a standard stream of a child leads.
struct Stdio {
    enum Kind : std::uint8_t {
        /// `inherit` for a Process. A ProcessRun supplies the input and collects the output.
        automatic,
        /// The host's own stream, or /dev/null if the host has closed that stream.
        inherit,
        pipe,
        null,
        /// Only for standard error: wherever standard output leads, like 2>&1.
        same_as_output,
        descriptor,
    };

    constexpr Stdio(Kind given = automatic) noexcept : kind{given} {}
    /// The child gets a copy of the descriptor, which stays the caller's. A connected stream socket
    /// is made blocking, unless it is one of the host's standard streams.
    constexpr Stdio(int given) noexcept : kind{descriptor}, fd{given} {}

    Kind kind;
    int fd = -1;
};

/// A program to start. No shell sees any of it.
struct Command {
    /// The first names the program. Without a slash it is looked up in the child's PATH. Relative
    /// paths start at the child's folder.
    std::vector<std::string> arguments;
    /// Variables to set, or with std::nullopt to remove.
    std::map<std::string, std::optional<std::string>> environment{};
    bool inherit_environment = true;
    /// The child's working folder; empty for that of the host.
    std::string folder{};
    /// The child leads a new process group, and every signal of its Process goes to that group.
    bool own_group = false;
    Stdio input{};
    Stdio output{};
    Stdio errors{};
};

/// How a process ended.
struct ExitStatus {
    /// -1 unless the process exited by itself.
    int code = -1;
    /// The signal that killed the process, or 0.
    int signal = 0;

    bool success() const noexcept { return code == 0; }
    bool operator==(const ExitStatus&) const noexcept = default;
};

/// A child process, which starts with no signal blocked or ignored, and with no descriptors but its
/// three standard streams. It keeps the loop alive until it has ended.
///
/// Process is a handle that can be moved, also while tasks wait, and destroyed in its handler.
/// Destroying the loop kills and reaps the child, without a call to on_exit. Using an empty handle
/// throws std::logic_error.
class EVLOOM_API Process {
public:
    Process() noexcept = default;
    /// Starts the program. Throws std::system_error, which names the program, folder or descriptor
    /// at fault, or std::invalid_argument for a malformed command.
    Process(Loop& loop, const Command& command);
    Process(Process&&) noexcept = default;
    Process& operator=(Process&& other) noexcept {
        Process taken{std::move(other)};
        state_.swap(taken.state_);
        return *this;
    }
    /// Sends SIGKILL and does not wait; the loop reaps the child. A forked child of the host that
    /// destroys its copy of the handle leaves the process alone.
    ~Process();

    explicit operator bool() const noexcept { return state_ != nullptr; }

    /// For logs. Once the process has ended, the number may belong to another.
    pid_t pid() const;
    /// The end of the process has yet to be seen by the loop.
    bool running() const;

    /// The host's end of a Stdio::pipe, for a Stream or another Command. Empty if the stream is no
    /// pipe, or was taken before.
    Descriptor take_input();
    Descriptor take_output();
    Descriptor take_errors();

    /// Called once from the loop, also if the process has ended already. The result is
    /// std::errc::no_child_process if the host reaped the child itself, or ignores SIGCHLD.
    void on_exit(Handler<Result<ExitStatus>> handler);
    /// Gives the same result to any number of tasks, at any time, so a cancelled wait loses
    /// nothing. Fails with std::errc::operation_canceled if the handle is destroyed first.
    Task<Result<ExitStatus>> wait() const;

    /// Signals the child or its group. Fails with std::errc::no_such_process rather than use a
    /// number that may have passed to another process.
    std::error_code signal(int signal_number);
    /// Sends SIGKILL after `delay`, in place of an earlier request.
    void kill_after(Delay delay);
    /// Lets the child run on, and empties the handle. The loop still reaps the child, but is not
    /// kept alive by it, and does not kill it when destroyed.
    void detach();

private:
    class State;

    const std::shared_ptr<State>& state() const;

    std::shared_ptr<State> state_;
};

struct RunOptions {
    /// What the child reads from its standard input. The call that takes the options copies it.
    std::string_view input{};
    /// The most that is collected of standard output, and likewise of standard error.
    std::size_t output_limit = 64 * 1024 * 1024;
    /// For the whole run; zero means none.
    Delay timeout{};
};

struct RunResult {
    /// std::errc::timed_out or Error::output_too_large if the child was killed for that, or an
    /// error as for Process::on_exit(). The other fields hold what is known in any case.
    std::error_code error;
    ExitStatus status;
    std::string output;
    std::string errors;

    bool success() const noexcept { return !error && status.success(); }
};

/// Runs a program until it has ended and its output is complete. Destroying this handle kills the
/// child as for a Process, and the handler is then not called.
class EVLOOM_API ProcessRun {
public:
    ProcessRun() noexcept = default;
    /// Throws like Process, but a lack of descriptors or processes is the result's error. The
    /// handler is called once, from the loop, and may destroy the handle.
    ProcessRun(Loop& loop, Command command, Handler<RunResult> done,
               const RunOptions& options = {});
    ProcessRun(ProcessRun&&) noexcept = default;
    ProcessRun& operator=(ProcessRun&& other) noexcept {
        ProcessRun taken{std::move(other)};
        std::swap(task_, taken.task_);
        return *this;
    }
    ~ProcessRun() { task_.cancel(); }

private:
    TaskHandle<> task_;
};

/// A ProcessRun for tasks. The program starts, or the task throws, when it is awaited.
EVLOOM_API Task<RunResult> run_process(const Command& command, const RunOptions& options = {});

#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13
template <bool in_a_variable = false>
Task<RunResult> run_process(Command&&, const RunOptions& = {}) {
    static_assert(in_a_variable, "g++ 12 corrupts a Command that is written inside a co_await: put "
                                 "the Command in a variable");
    return {};
}
#endif

} // namespace evloom::net
