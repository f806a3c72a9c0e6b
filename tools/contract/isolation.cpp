#include "tools/contract/isolation.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <thread>

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace evloom::contract {
namespace {

/// What the child leaves in memory that it shares with the parent. A pipe would not do, since a
/// trial may close descriptors.
struct Answer {
    bool given;
    int error;
    char reason[1024];
};

[[noreturn]] void throw_errno(const char* attempt) {
    throw std::system_error{errno, std::generic_category(), attempt};
}

// NOLINTNEXTLINE(bugprone-exception-escape): one must end the child, not unwind the parent's frames
[[noreturn]] void run_child(const Trial& trial, std::chrono::seconds time_limit,
                            Answer& answer) noexcept {
    const rlimit no_core_file{};
    ::setrlimit(RLIMIT_CORE, &no_core_file);
    // What a plugin prints must stay out of the report.
    ::dup2(STDERR_FILENO, STDOUT_FILENO);

    sigset_t none;
    sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    // The parent keeps the time. This ends a hung child whose parent was killed.
    std::signal(SIGALRM, SIG_DFL);
    ::alarm(2 * static_cast<unsigned>(time_limit.count()));

    if (const auto failure = trial()) {
        answer.error = failure->error.value();
        failure->reason.copy(answer.reason, sizeof answer.reason - 1);
    }
    answer.given = true;
    ::_exit(0);
}

/// Returns the child's status, or nothing if it had to be killed. A timer in the child would not
/// do, since a plugin can block signals or stop the process.
std::optional<int> await_end(pid_t child, std::chrono::seconds time_limit) {
    using namespace std::chrono_literals;
    // Counting pauses, and not reading a clock, leaves out the time for which both were suspended.
    std::chrono::microseconds waited{};
    int status = 0;
    for (auto pause = 250us; waited < time_limit; pause = std::min(2 * pause, 5'000us)) {
        const pid_t ended = ::waitpid(child, &status, WNOHANG);
        if (ended == child) {
            return status;
        }
        if (ended < 0) {
            throw_errno("cannot wait for a child");
        }
        std::this_thread::sleep_for(pause);
        waited += pause;
    }
    ::kill(child, SIGKILL);
    while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    return std::nullopt;
}

loader::Failure explain_end(std::optional<int> end, std::chrono::seconds time_limit) {
    using loader::failure;
    if (!end || (WIFSIGNALED(*end) && WTERMSIG(*end) == SIGALRM)) {
        return failure(std::errc::timed_out,
                       "it hangs: no answer in " + std::to_string(time_limit.count()) + " s");
    }
    const int status = *end;
    if (!WIFSIGNALED(status)) {
        return failure(std::errc::io_error,
                       "it ends the process, with status " + std::to_string(WEXITSTATUS(status)));
    }
    if (WTERMSIG(status) == SIGSYS) {
        return failure(std::errc::operation_not_permitted,
                       "a sandbox kills any process that tries it (SIGSYS)");
    }
    return failure(std::errc::io_error,
                   std::string{"it crashes: "} + ::strsignal(WTERMSIG(status)));
}

} // namespace

std::shared_ptr<void> map_shared(std::size_t size) {
    void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) {
        throw_errno("cannot map memory to share with a child");
    }
    return {memory, [size](void* mapped) { ::munmap(mapped, size); }};
}

std::optional<loader::Failure> run_isolated(const Trial& trial, std::chrono::seconds time_limit) {
    const auto answer = share_with_children<Answer>();
    // The child would print again what is buffered, if a plugin flushed it.
    std::fflush(nullptr);
    // An ignored SIGCHLD is inherited, and would discard the child's status.
    std::signal(SIGCHLD, SIG_DFL);
    const pid_t child = ::fork();
    if (child < 0) {
        throw_errno("cannot start a child to try a backend in");
    }
    if (child == 0) {
        run_child(trial, time_limit, *answer);
    }
    const std::optional<int> status = await_end(child, time_limit);
    if (!answer->given) {
        return explain_end(status, time_limit);
    }
    if (answer->error != 0) {
        return loader::Failure{{answer->error, std::generic_category()}, answer->reason};
    }
    return std::nullopt;
}

} // namespace evloom::contract
