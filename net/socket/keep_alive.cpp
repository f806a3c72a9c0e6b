#include <evloom/net/sockets.hpp>

#include "net/socket/system.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>

namespace evloom::net {

// These are the limits of Linux.
void check_keep_alive(const KeepAlive& keep_alive) {
    for (const Delay time : {keep_alive.idle, keep_alive.interval}) {
        if (time.value() <= Duration::zero() || time.value() > std::chrono::seconds{32767}) {
            throw std::invalid_argument{"evloom: keep-alive times go from 1 to 32,767 seconds"};
        }
    }
    if (keep_alive.probes < 1 || keep_alive.probes > 127) {
        throw std::invalid_argument{"evloom: keep-alive sends from 1 to 127 probes"};
    }
}

bool apply_keep_alive(int fd, const KeepAlive& keep_alive) noexcept {
#ifdef __OpenBSD__
    // Its times are settings of the whole system.
    static_cast<void>(keep_alive);
    return set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
#else
#ifdef __APPLE__
    constexpr int idle_option = TCP_KEEPALIVE;
#else
    constexpr int idle_option = TCP_KEEPIDLE;
#endif
    const auto seconds = [](Delay time) {
        return static_cast<int>(std::chrono::ceil<std::chrono::seconds>(time.value()).count());
    };
    return set_option(fd, IPPROTO_TCP, idle_option, seconds(keep_alive.idle)) &&
           set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, seconds(keep_alive.interval)) &&
           set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, keep_alive.probes) &&
           set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
#endif
}

void set_keep_alive(int fd, const KeepAlive& keep_alive) {
    check_keep_alive(keep_alive);
    if (!apply_keep_alive(fd, keep_alive)) {
        const int error = errno;
        throw_error(error, "cannot set TCP keep-alive on descriptor " + std::to_string(fd));
    }
}

} // namespace evloom::net
