#include <evloom/net/process.hpp>

#include "net/process/spawn.hpp"
#include "net/socket/system.hpp"

#include <evloom/child.hpp>
#include <evloom/deferred.hpp>
#include <evloom/event.hpp>
#include <evloom/fork_count.hpp>
#include <evloom/timer.hpp>

#include <csignal>
#include <stdexcept>
#include <thread>

#include <sys/resource.h>
#include <sys/wait.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

namespace evloom::net {
namespace {

using RealClock = std::chrono::steady_clock;

/// A process that is stuck in the kernel, as on a dead network file system, outlasts SIGKILL.
constexpr std::chrono::seconds longest_wait_for_death{1};

ExitStatus decode_status(int status) noexcept {
    return WIFSIGNALED(status) ? ExitStatus{.signal = WTERMSIG(status)}
                               : ExitStatus{.code = WEXITSTATUS(status)};
}

// As for a Child watcher, the upper half of the descriptors is left to the host.
Descriptor open_pidfd([[maybe_unused]] pid_t pid) noexcept {
#ifdef SYS_pidfd_open
    Descriptor pidfd = above_standard_streams(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
    if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
                        static_cast<rlim_t>(pidfd.get()) < limit.rlim_cur / 2) {
        return pidfd;
    }
#endif
    return {};
}

} // namespace

/// Shared between the handle and the waiting tasks. Without a handle, it owns itself until the
/// child is reaped.
class Process::State : public std::enable_shared_from_this<State> {
public:
    State(Loop& loop, const Command& command)
        : leads_group_{command.own_group},
          child_{loop, [this](Events events) { on_child(events); }},
          killer_{loop, [this] { signal(SIGKILL); }},
          deferred_{loop, [this] { on_deferred(); }, [this] { end_with_loop(); }} {
        killer_.set_keeps_loop_alive(false);
        killer_.run_last();
        pid = start_command(command, pipes);
        pidfd_ = open_pidfd(pid);
        try {
            child_.start(pid);
        } catch (const std::exception& error) {
            const auto* refusal = dynamic_cast<const std::system_error*>(&error);
            if (refusal == nullptr || refusal->code() != std::errc::no_child_process) {
                reap_until(kill_for_good());
                throw;
            }
            // The host was quicker to reap the child, so even the pidfd may be of another process.
            pidfd_.reset();
            result = refusal->code();
        }
    }

    pid_t pid = 0;
    Streams pipes;
    /// Set once the child has ended.
    std::optional<Result<ExitStatus>> result;

    static Task<Result<ExitStatus>> wait(std::shared_ptr<State> self) {
        if (!self->result) {
            co_await self->over_.wait();
        }
        co_return self->result.value_or(system_error(ECANCELED));
    }

    /// Returns 0 or an errno. The pid is used only while the child is unreaped, since until then it
    /// cannot pass to another process.
    int signal(int number) const noexcept {
        if (inherited()) {
            return ESRCH;
        }
        const core::Uncancellable guard;
        siginfo_t ignored{};
        const bool unreaped = !result && ::waitid(P_PID, static_cast<id_t>(pid), &ignored,
                                                  WEXITED | WNOHANG | WNOWAIT) == 0;
        const int error = leads_group_ ? send(number, true, unreaped) : ESRCH;
        // A leader may have left its group.
        const bool needs_its_own = unreaped && (!leads_group_ || ::getpgid(pid) != pid);
        return needs_its_own ? send(number, false, true) : error;
    }

    void drop_handle(bool detach) noexcept {
        const auto dropped = std::move(on_exit_);
        detached_ = detach;
        child_.set_keeps_loop_alive(!detach && signal(SIGKILL) == 0);
        pipes = {};
        over_.set();
        if (!result && !inherited()) {
            self_ = shared_from_this();
        }
    }

private:
    friend Process;

    /// This process is a forked copy of the child's parent.
    bool inherited() const noexcept { return made_at_fork_count_ != fork_count(); }

    // A pidfd also covers the moment in which the host may reap the child. From Linux 6.9 on, it
    // reaches the group after its leader is gone.
    int send(int number, bool to_group, bool unreaped) const noexcept {
#ifdef SYS_pidfd_open
        // PIDFD_SIGNAL_PROCESS_GROUP, which older kernels refuse with EINVAL.
        const unsigned flags = to_group ? 4 : 0;
        if (pidfd_ && ::syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, flags) == 0) {
            return 0;
        }
#endif
        if (!unreaped || (pidfd_ && errno == ESRCH)) {
            return ESRCH;
        }
        return ::kill(to_group ? -pid : pid, number) == 0 ? 0 : errno;
    }

    void on_child(Events events) {
        const std::shared_ptr<State> hold = std::move(self_);
        if (!leads_group_) {
            pidfd_.reset();
        }
        result = has(events, Events::error) ? Result<ExitStatus>{child_.error()}
                                            : decode_status(child_.status());
        over_.set();
        report();
    }

    // The handler may destroy this object.
    void report() {
        const auto handler = std::move(on_exit_);
        handler(*result);
    }

    // Every child of the loop is killed before any is waited for, so their waits overlap.
    void end_with_loop() noexcept {
        deadline_ = detached_ ? RealClock::now() : kill_for_good();
        deferred_.schedule();
    }

    void on_deferred() {
        if (!deadline_) {
            report();
            return;
        }
        const std::shared_ptr<State> hold = std::move(self_);
        reap_until(*deadline_);
        // The handler may own the handle.
        const auto dropped = std::move(on_exit_);
    }

    /// Returns until when the child's end is worth waiting for.
    RealClock::time_point kill_for_good() const noexcept {
        const bool dying = signal(SIGKILL) == 0;
        return RealClock::now() + (dying ? longest_wait_for_death : std::chrono::seconds{});
    }

    // For when the loop cannot do the reaping.
    void reap_until(RealClock::time_point deadline) noexcept {
        const core::Uncancellable guard;
        // The watcher may have reaped the child, and lost its callback to the end of the loop.
        if (!result && child_.pid() != 0) {
            result = decode_status(child_.status());
        }
        while (!result) {
            int status = 0;
            const pid_t found = inherited() ? -1 : ::waitpid(pid, &status, WNOHANG);
            if (found != 0) {
                result =
                    found > 0 ? decode_status(status) : Result<ExitStatus>{system_error(ECHILD)};
            } else if (RealClock::now() >= deadline) {
                result = system_error(ECANCELED);
            } else {
                std::this_thread::sleep_for(std::chrono::microseconds{200});
            }
        }
        pidfd_.reset();
    }

    Handler<Result<ExitStatus>> on_exit_;
    std::shared_ptr<State> self_;
    /// Set once the loop is being destroyed.
    std::optional<RealClock::time_point> deadline_;
    /// Set when the child has ended, or the handle is gone.
    Event over_;
    Descriptor pidfd_;
    unsigned made_at_fork_count_ = fork_count();
    bool leads_group_;
    bool detached_ = false;
    Child child_;
    Timer killer_;
    Deferred deferred_;
};

Process::Process(Loop& loop, const Command& command)
    : state_{std::make_shared<State>(loop, command)} {}

Process::~Process() {
    if (const std::shared_ptr<State> state = std::move(state_)) {
        state->drop_handle(false);
    }
}

const std::shared_ptr<Process::State>& Process::state() const {
    if (!state_) {
        throw std::logic_error{"evloom: the process handle is empty"};
    }
    return state_;
}

pid_t Process::pid() const {
    return state()->pid;
}

bool Process::running() const {
    return !state()->result;
}

Descriptor Process::take_input() {
    return std::move(state()->pipes[STDIN_FILENO]);
}

Descriptor Process::take_output() {
    return std::move(state()->pipes[STDOUT_FILENO]);
}

Descriptor Process::take_errors() {
    return std::move(state()->pipes[STDERR_FILENO]);
}

void Process::on_exit(Handler<Result<ExitStatus>> handler) {
    std::swap(state()->on_exit_, handler);
    if (state_->result) {
        state_->deferred_.schedule();
    }
}

std::error_code Process::signal(int signal_number) {
    const int error = state()->signal(signal_number);
    return error != 0 ? system_error(error) : std::error_code{};
}

void Process::kill_after(Delay delay) {
    state()->killer_.start(delay);
}

void Process::detach() {
    const std::shared_ptr<State> detached = state();
    state_.reset();
    detached->drop_handle(true);
}

Task<Result<ExitStatus>> Process::wait() const {
    return State::wait(state());
}

} // namespace evloom::net
