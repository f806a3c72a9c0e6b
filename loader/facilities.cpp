// A trial makes the calls that evloom makes, on descriptors of its own. None blocks, and none uses
// the network.

#include "loader/facilities.hpp"

#include "loader/failure.hpp"
#include "loader/limits.hpp"
#include "loader/names.hpp"

#include <evloom/descriptor.hpp>

#include <array>
#include <cerrno>

#ifdef __linux__
#include <fcntl.h>
#include <linux/time_types.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#endif

namespace evloom::loader {
namespace {

/// Ends a trial at the first call that fails.
struct FailedTrial {
    Facility::State state;
    Failure failure;
};

/// Checks the result of a call that belongs to the facility, and returns it.
long uses(const char* call, long result) {
    if (const int error = errno; result < 0) {
        // A lack of descriptors says nothing about the facility. But inotify gives the same errno
        // once the user has too many instances.
        const bool lacks_descriptor = error == EMFILE && std::string_view{call} != "inotify_init1";
        throw FailedTrial{lacks_descriptor ? Facility::State::untried
                                           : Facility::State::unavailable,
                          failed_call(call, error)};
    }
    return result;
}

#ifdef __linux__

/// The same for a call that only prepares the trial, and so says nothing about the facility.
long needs(const char* call, long result) {
    if (const int error = errno; result < 0) {
        throw FailedTrial{Facility::State::untried, failed_call(call, error)};
    }
    return result;
}

Descriptor own(long fd) {
    Descriptor owner = above_standard_streams(static_cast<int>(fd));
    needs("fcntl", owner.get());
    return owner;
}

constexpr int socket_flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

Descriptor stream_socket(int family) {
    return own(needs("socket", ::socket(family, SOCK_STREAM | socket_flags, 0)));
}

std::array<Descriptor, 2> socket_pair(int type) {
    int fds[2] = {-1, -1};
    needs("socketpair", ::socketpair(AF_UNIX, type | socket_flags, 0, fds));
    std::array ends{above_standard_streams(fds[0]), above_standard_streams(fds[1])};
    needs("fcntl", ends[0] && ends[1] ? 0 : -1);
    return ends;
}

void try_eventfd() {
    const Descriptor fd = own(uses("eventfd", ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
    eventfd_t count = 1;
    uses("fcntl", ::fcntl(fd.get(), F_SETSIG, 1));
    needs("write", ::eventfd_write(fd.get(), count));
    needs("read", ::eventfd_read(fd.get(), &count));
}

void try_pidfd() {
    own(uses("pidfd_open", ::syscall(SYS_pidfd_open, ::getpid(), 0)));
}

void try_inotify() {
    const Descriptor fd = own(uses("inotify_init1", ::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)));
    uses("inotify_add_watch", ::inotify_add_watch(fd.get(), "/", IN_DELETE_SELF));
}

void try_timerfd() {
    const Descriptor fd =
        own(uses("timerfd_create", ::timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK)));
    const itimerspec long_past{.it_value{.tv_sec = 1}};
    constexpr int flags = TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET;
    uses("timerfd_settime", ::timerfd_settime(fd.get(), flags, &long_past, nullptr));
}

void try_epoll_pwait2() {
    const Descriptor fd = own(needs("epoll_create1", ::epoll_create1(EPOLL_CLOEXEC)));
    epoll_event event{};
    const __kernel_timespec no_time{};
    uses("epoll_pwait2",
         ::syscall(SYS_epoll_pwait2, fd.get(), &event, 1, &no_time, nullptr, std::size_t{0}));
}

void try_ppoll() {
    const timespec no_time{};
    const int result = ::ppoll(nullptr, 0, &no_time, nullptr);
    uses("ppoll", result < 0 && errno == EINTR ? 0 : result);
}

void try_accept4() {
    const Descriptor listener = stream_socket(AF_UNIX);
    const Descriptor client = stream_socket(AF_UNIX);
    // An address without a path makes Linux pick a name outside the file system.
    sockaddr_un name{.sun_family = AF_UNIX};
    auto* const address = reinterpret_cast<sockaddr*>(&name);
    socklen_t size = sizeof name;
    needs("bind", ::bind(listener.get(), address, sizeof name.sun_family));
    needs("listen", ::listen(listener.get(), 1));
    needs("getsockname", ::getsockname(listener.get(), address, &size));
    needs("connect", ::connect(client.get(), address, size));
    own(uses("accept4", ::accept4(listener.get(), nullptr, nullptr, socket_flags)));
}

void try_sendfile() {
    // Not a file that the host may have locked: closing it would drop the host's POSIX locks.
    const Descriptor file = own(needs("open", ::open("/proc/self/exe", O_RDONLY | O_CLOEXEC)));
    const auto [sender, receiver] = socket_pair(SOCK_STREAM);
    uses("sendfile", ::sendfile(sender.get(), file.get(), nullptr, 1));
}

void try_sendmmsg() {
    const auto [sender, receiver] = socket_pair(SOCK_DGRAM);
    mmsghdr empty{};
    uses("sendmmsg", ::sendmmsg(sender.get(), &empty, 1, MSG_NOSIGNAL));
}

void try_recvmmsg() {
    const auto [sender, receiver] = socket_pair(SOCK_DGRAM);
    mmsghdr empty{};
    needs("send", ::send(sender.get(), "", 0, MSG_NOSIGNAL));
    uses("recvmmsg", ::recvmmsg(receiver.get(), &empty, 1, 0, nullptr));
}

void try_reuse_port() {
    const Descriptor fd = stream_socket(AF_INET);
    const int on = 1;
    uses("setsockopt", ::setsockopt(fd.get(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on));
}

void try_ipv6() {
    const Descriptor fd = own(uses("socket", ::socket(AF_INET6, SOCK_STREAM | socket_flags, 0)));
    // Where IPv6 is switched off, its sockets still open, but there is no address to bind.
    const sockaddr_in6 loopback{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
    uses("bind", ::bind(fd.get(), reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback));
}

void try_getrandom() {
    char byte = 0;
    uses("getrandom", ::getrandom(&byte, 1, GRND_NONBLOCK));
}

#else

void not_on_this_system() {
    errno = ENOSYS;
    uses("evloom uses it only on Linux", -1);
}

constexpr auto* try_eventfd = not_on_this_system;
constexpr auto* try_pidfd = not_on_this_system;
constexpr auto* try_inotify = not_on_this_system;
constexpr auto* try_timerfd = not_on_this_system;

#endif

struct KnownFacility {
    const char* name;
    void (*trial)();
    const char* used_for;
    const char* without;

    Facility untried() const { return {.name = name, .used_for = used_for, .without = without}; }
};

constexpr KnownFacility known_facilities[] = {
    {"eventfd", try_eventfd, "waking a loop", "a pipe is used"},
    {"pidfd", try_pidfd, "watching children", "SIGCHLD is handled"},
    {"inotify", try_inotify, "watching files", "paths are polled"},
    {"timerfd", try_timerfd, "periodics, embedding epoll",
     "the wall clock is checked each second; epoll cannot be embedded"},
#ifdef __linux__
    {"epoll_pwait2", try_epoll_pwait2, "exact waits on epoll", "epoll sleeps in ppoll"},
    {"ppoll", try_ppoll, "exact waits on poll",
     "the poll backend is unusable; epoll may round waits up to 1 ms"},
    {"accept4", try_accept4, "accepting connections", "listeners report the error"},
    {"sendfile", try_sendfile, "sending files", "files are read, and sent from memory"},
    {"sendmmsg", try_sendmmsg, "sending datagrams in batches", "UDP sockets report the error"},
    {"recvmmsg", try_recvmmsg, "receiving datagrams", "UDP sockets report the error"},
    {"reuse_port", try_reuse_port, "sharing a port among loops", "the option reuse_port fails"},
    {"ipv6", try_ipv6, "IPv6 addresses", "connections go on to a name's IPv4 addresses"},
    {"getrandom", try_getrandom, "the IDs of DNS queries", "no query is sent"},
#endif
};

} // namespace

std::vector<Facility> list_facilities() {
    std::vector<Facility> facilities;
    for (const KnownFacility& known : known_facilities) {
        facilities.push_back(known.untried());
    }
    return facilities;
}

} // namespace evloom::loader

std::string_view evloom::name_of(Facility::State state) noexcept {
    constexpr std::array<std::string_view, 4> names{"works", "unavailable", "untried", "fatal"};
    return names[static_cast<std::size_t>(state)];
}

evloom::Facility evloom::try_facility(std::string_view name) {
    using namespace loader;
    const KnownFacility& known = find_named(known_facilities, name, "evloom: unknown facility");
    const core::Uncancellable guard;
    Facility facility = known.untried();
    try {
        known.trial();
        facility.state = Facility::State::works;
    } catch (const FailedTrial& failed) {
        facility.state = failed.state;
        facility.error = failed.failure.error;
        facility.reason = failed.failure.reason;
    }
    return facility;
}

std::vector<evloom::Facility> evloom::inspect_facilities() {
    const std::string mode = loader::seccomp_mode();
    std::vector<Facility> facilities = loader::list_facilities();
    for (Facility& facility : facilities) {
        if (mode == "none") {
            facility = try_facility(facility.name);
        } else {
            facility.reason = mode.empty()
                                  ? "/proc does not tell whether a seccomp filter might kill for it"
                                  : "a seccomp filter might kill the process for it";
        }
    }
    return facilities;
}
