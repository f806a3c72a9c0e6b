#include "tools/evinfo/isolation.hpp"

#include <cerrno>
#include <csignal>
#include <cstring>
#include <memory>

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace evloom::evinfo {
namespace {

/// What the child leaves in memory that it shares with the parent. A pipe would not do, since a
/// trial may close descriptors.
struct Answer {
    bool given;
    int error;
    char reason[1024];
};

struct Unmap {
    void operator()(Answer* answer) const noexcept { ::munmap(answer, sizeof *answer); }
};

[[noreturn]] void throw_errno(const char* attempt) {
    throw std::system_error{errno, std::generic_category(), attempt};
}

std::unique_ptr<Answer, Unmap> share_answer() {
    void* memory =
        ::mmap(nullptr, sizeof(Answer), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) {
        throw_errno("cannot map memory to share with a child");
    }
    return std::unique_ptr<Answer, Unmap>{new (memory) Answer{}};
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
    std::signal(SIGALRM, SIG_DFL);
    ::alarm(static_cast<unsigned>(time_limit.count()));

    if (const auto failure = trial()) {
        answer.error = failure->error.value();
        failure->reason.copy(answer.reason, sizeof answer.reason - 1);
    }
    answer.given = true;
    ::_exit(0);
}

loader::Failure explain_end(int status, std::chrono::seconds time_limit) {
    using loader::failure;
    if (!WIFSIGNALED(status)) {
        return failure(std::errc::io_error,
                       "it ends the process, with status " + std::to_string(WEXITSTATUS(status)));
    }
    switch (WTERMSIG(status)) {
    case SIGALRM:
        return failure(std::errc::timed_out,
                       "it hangs: no answer in " + std::to_string(time_limit.count()) + " s");
    case SIGSYS:
        return failure(std::errc::operation_not_permitted,
                       "a sandbox kills any process that tries it (SIGSYS)");
    default:
        return failure(std::errc::io_error,
                       std::string{"it crashes: "} + ::strsignal(WTERMSIG(status)));
    }
}

} // namespace

std::optional<loader::Failure> run_isolated(const Trial& trial, std::chrono::seconds time_limit) {
    const auto answer = share_answer();
    // An ignored SIGCHLD is inherited, and would discard the child's status.
    std::signal(SIGCHLD, SIG_DFL);
    const pid_t child = ::fork();
    if (child < 0) {
        throw_errno("cannot start a child to try a backend in");
    }
    if (child == 0) {
        run_child(trial, time_limit, *answer);
    }
    int status = 0;
    while (::waitpid(child, &status, 0) < 0) {
        if (errno != EINTR) {
            throw_errno("cannot wait for a child");
        }
    }
    if (!answer->given) {
        return explain_end(status, time_limit);
    }
    if (answer->error != 0) {
        return loader::Failure{{answer->error, std::generic_category()}, answer->reason};
    }
    return std::nullopt;
}

} // namespace evloom::evinfo
