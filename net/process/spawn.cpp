// posix_spawn() can change the folder and close all other descriptors on macOS and FreeBSD, but in
// glibc only since 2.34, and not in musl or NetBSD. Those systems get vfork(), which on macOS is a
// plain fork().

#include "net/process/spawn.hpp"

#include "net/socket/system.hpp"

#include <evloom/detail/signals_blocked.hpp>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

namespace evloom::net {

#if defined(__APPLE__) || defined(__FreeBSD__)

int spawn_program(const SpawnRequest& request, pid_t& pid) noexcept {
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    int error = ::posix_spawnattr_init(&attributes);
    if (error != 0) {
        return error;
    }
    if (error = ::posix_spawn_file_actions_init(&actions); error != 0) {
        ::posix_spawnattr_destroy(&attributes);
        return error;
    }
    const auto check = [&](int result) { error = error != 0 ? error : result; };
    int flags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                (request.own_group ? POSIX_SPAWN_SETPGROUP : 0);
    sigset_t signals;
    sigemptyset(&signals);
    check(::posix_spawnattr_setsigmask(&attributes, &signals));
    sigfillset(&signals);
    sigdelset(&signals, SIGKILL);
    sigdelset(&signals, SIGSTOP);
    check(::posix_spawnattr_setsigdefault(&attributes, &signals));
    for (int stream = 0; stream < 3; ++stream) {
        check(::posix_spawn_file_actions_adddup2(&actions, request.streams[stream].get(), stream));
    }
    if (request.folder != nullptr) {
        check(::posix_spawn_file_actions_addchdir_np(&actions, request.folder));
    }
#ifdef __APPLE__
    flags |= POSIX_SPAWN_CLOEXEC_DEFAULT;
#else
    check(::posix_spawn_file_actions_addclosefrom_np(&actions, 3));
#endif
    check(::posix_spawnattr_setflags(&attributes, static_cast<short>(flags)));
    if (error == 0) {
        error = ::posix_spawn(&pid, request.path, &actions, &attributes, request.arguments,
                              request.environment);
    }
    ::posix_spawn_file_actions_destroy(&actions);
    ::posix_spawnattr_destroy(&attributes);
    return error;
}

#else

namespace {

// The child shares the host's memory until execve(), so it takes no lock and allocates nothing.

#ifdef __linux__

// Every open descriptor is below the result.
rlim_t descriptor_table_size() noexcept {
    char status[1024]{};
    const iovec room{status, sizeof status - 1};
    const bool known = ::readv(::open("/proc/self/status", O_RDONLY | O_CLOEXEC), &room, 1) > 0;
    if (const char* field = known ? std::strstr(status, "\nFDSize:") : nullptr) {
        return std::strtoul(field + std::strlen("\nFDSize:"), nullptr, 10);
    }
    // The hard limit can be a billion. This is the kernel's own default for it.
    rlimit limit{1 << 20, 1 << 20};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    return std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 20));
}

void close_other_descriptors() noexcept {
#ifdef SYS_close_range
    if (::syscall(SYS_close_range, 3U, ~0U, 0U) == 0) {
        return;
    }
#endif
    // For kernels before 5.9.
    for (rlim_t fd = 3, end = descriptor_table_size(); fd < end; ++fd) {
        ::close(static_cast<int>(fd));
    }
}

#else

void close_other_descriptors() noexcept {
    ::closefrom(3);
}

#endif

// Returns only if it fails, with errno set.
[[gnu::noinline]] void become_program(const SpawnRequest& request) noexcept {
    struct sigaction standard {};
    standard.sa_handler = SIG_DFL;
    for (int number = 1; number < NSIG; ++number) {
        ::sigaction(number, &standard, nullptr);
    }
    if ((request.own_group && ::setpgid(0, 0) != 0) ||
        (request.folder != nullptr && ::chdir(request.folder) != 0)) {
        return;
    }
    for (int stream = 0; stream < 3; ++stream) {
        if (::dup2(request.streams[stream].get(), stream) < 0) {
            return;
        }
    }
    close_other_descriptors();
    sigset_t none;
    sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    ::execve(request.path, request.arguments, request.environment);
}

// A function of its own, so that the child can overwrite no variable that the host still needs.
// NOLINTBEGIN(clang-analyzer-*vfork,clang-analyzer-unix.Vfork)
[[gnu::noinline]] pid_t vfork_program(const SpawnRequest& request, volatile int& error) noexcept {
    const pid_t pid = ::vfork();
    if (pid == 0) {
        become_program(request);
        error = errno;
        ::_exit(127);
    }
    return pid;
}
// NOLINTEND(clang-analyzer-*vfork,clang-analyzer-unix.Vfork)

} // namespace

int spawn_program(const SpawnRequest& request, pid_t& pid) noexcept {
    // No handler of the host may run in the child.
    const core::SignalsBlocked blocked;
    volatile int child_error = 0;
    pid = vfork_program(request, child_error);
    const int error = pid < 0 ? errno : child_error;
    if (pid > 0 && error != 0) {
        uninterrupted([&] { return ::waitpid(pid, nullptr, 0); });
    }
    return error;
}

#endif

} // namespace evloom::net
