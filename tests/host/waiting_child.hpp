#pragma once

#include "tests/support/checked.hpp"

#include <csignal>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace evloom::test {

/// A child process that does nothing until it is ended.
class WaitingChild {
public:
    WaitingChild() : pid_{checked(fork(), "fork")} {
        while (pid_ == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            pause();
        }
    }
    WaitingChild(const WaitingChild&) = delete;
    WaitingChild& operator=(const WaitingChild&) = delete;
    ~WaitingChild() {
        end();
        reap();
    }

    pid_t pid() const noexcept { return pid_; }

    /// Returns when the child is dead, and leaves it to be reaped.
    void end() const noexcept {
        siginfo_t unused{};
        const auto id = static_cast<id_t>(pid_);
        if (waitid(P_PID, id, &unused, WEXITED | WNOWAIT | WNOHANG) == 0) {
            kill(pid_, SIGKILL);
            waitid(P_PID, id, &unused, WEXITED | WNOWAIT);
        }
    }

    /// False if something else has reaped it.
    bool reap() const noexcept { return waitpid(pid_, nullptr, WNOHANG) == pid_; }

private:
    pid_t pid_;
};

} // namespace evloom::test
