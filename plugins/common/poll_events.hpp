// Translates between evloom's event bits and those of poll(2), which epoll and io_uring share.
#pragma once

#include <evloom/backend.h>

#include <poll.h>

#include <cstdint>

namespace evloom::plugin {

/// The bit for a peer that has shut down its sending side, or 0 on a system without one.
#ifdef POLLRDHUP
inline constexpr std::uint32_t poll_peer_closed = POLLRDHUP;
#else
inline constexpr std::uint32_t poll_peer_closed = 0;
#endif

constexpr std::uint32_t to_poll_events(std::uint32_t events) {
    return (events & EVLOOM_READ ? POLLIN : 0) | (events & EVLOOM_WRITE ? POLLOUT : 0) |
           (events & EVLOOM_CLOSED ? poll_peer_closed : 0);
}

constexpr std::uint32_t from_poll_events(std::uint32_t events) {
    if (events & (POLLNVAL | POLLHUP | POLLERR)) [[unlikely]] {
        return events & POLLNVAL ? EVLOOM_BAD_FD : EVLOOM_READ | EVLOOM_WRITE | EVLOOM_CLOSED;
    }
    return (events & POLLIN ? EVLOOM_READ : 0) | (events & POLLOUT ? EVLOOM_WRITE : 0) |
           (events & poll_peer_closed ? EVLOOM_CLOSED : 0);
}

} // namespace evloom::plugin
