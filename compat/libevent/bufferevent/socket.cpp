// The bufferevent over a socket, or any other descriptor.

#include "compat/libevent/buffer/lent.hpp"
#include "compat/libevent/bufferevent/over_descriptor.hpp"
#include "compat/libevent/bufferevent/rate_limits.hpp"
#include "compat/libevent/common/log.hpp"
#include "net/socket/system.hpp"

#ifdef __linux__
#include <linux/sock_diag.h>
#endif

namespace evloom::libevent {
namespace {

/// How many bytes a descriptor takes before it no longer counts as writable. Linux says so of a TCP
/// socket whose buffer is two thirds full, and of a Unix socket at a quarter. Pipes, and the
/// sockets of other systems, are writable until they are nearly full.
std::size_t room_while_writable([[maybe_unused]] int fd) noexcept {
#ifdef __linux__
    std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
    socklen_t size = sizeof memory;
    if (::getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory.data(), &size) == 0) {
        // Only TCP has a queue. If that is empty, the lower mark does no harm.
        const std::size_t queued = memory[SK_MEMINFO_WMEM_QUEUED];
        const std::size_t buffer = memory[SK_MEMINFO_SNDBUF];
        const std::size_t mark = queued > 0 ? buffer * 2 / 3 : buffer / 4;
        return mark - std::min(mark, queued > 0 ? queued : memory[SK_MEMINFO_WMEM_ALLOC]);
    }
#endif
    return net::Buffer::npos;
}

class SocketBufferevent final : public OverDescriptor {
public:
    SocketBufferevent(event_base* base, int fd, int options) : OverDescriptor{base, fd, options} {
        input->frozen_back = output->frozen_front = true;
        output->flags |= EVBUFFER_FLAG_DRAINS_TO_FD;
    }

    int set_fd(int fd) override {
        replace_fd(fd);
        room_ = RateLimits::default_single;
        // So that the program can discard what was meant for the former peer.
        input->frozen_back = output->frozen_front = false;
        if (fd >= 0) {
            enable(enabled);
        }
        return 0;
    }

private:
    // With nothing to write, the write callback tells the program that the socket is writable.
    int start(short direction) override {
        const bool must_ask = direction == EV_READ || output->bytes.empty() ||
                              event_pending(&ev_write, EV_TIMEOUT, nullptr) != 0;
        return must_ask ? watch(direction) : await_writable();
    }

    void stop(short direction) override {
        if (direction == EV_READ || !connecting) {
            unwatch(direction);
        }
    }

    [[gnu::flatten]] void output_added() override {
        if (going(EV_WRITE)) {
            await_writable();
        }
    }

    [[gnu::flatten]] void ready(short direction, bool from_kernel) override {
        if (connecting && !take_connection(direction)) [[unlikely]] {
            return;
        }
        direction == EV_READ ? receive() : send(from_kernel);
    }

    /// Returns whether to go on in the direction.
    [[gnu::noinline]] bool take_connection(short direction) {
        if (!finish_connecting()) {
            return false;
        }
        const bool writes = going(EV_WRITE) && !output->bytes.empty();
        if (!writes) {
            unwatch(EV_WRITE);
        }
        return direction == EV_READ ? going(EV_READ) : writes;
    }

    /// Returns whether the socket is connected, and still the same after the callback.
    bool finish_connecting() {
        const int socket = fd();
        const int error = net::take_socket_error(socket);
        if (error == EINPROGRESS || error == EINTR) {
            return false;
        }
        connecting = false;
        if (error != 0) {
            unwatch(EV_READ);
            unwatch(EV_WRITE);
            errno = error;
        }
        trigger_event(error == 0 ? BEV_EVENT_CONNECTED : BEV_EVENT_ERROR);
        return error == 0 && !connecting && fd() == socket;
    }

    void receive() {
        if (input_room() == 0) {
            apply_watermark();
        }
        const std::size_t limit = std::min(input_room(), allowance(EV_READ));
        if (paused(EV_READ)) {
            return;
        }
        input->frozen_back = false;
        const net::Outcome outcome = [&] {
            const evbuffer::Batch batch{*input};
            return take_in(input->bytes, limit);
        }();
        input->frozen_back = true;
        if (outcome.bytes > 0) {
            charge(EV_READ, outcome.bytes);
            trigger(EV_READ);
        } else if (outcome.status == net::Outcome::end) {
            give_up(EV_READ, BEV_EVENT_EOF);
        } else if (outcome.error) {
            give_up(EV_READ, BEV_EVENT_ERROR, outcome.error);
        }
    }

    void send(bool from_kernel) {
        const std::size_t limit = allowance(EV_WRITE);
        if (paused(EV_WRITE)) {
            return;
        }
        if (output->bytes.empty()) {
            unwatch(EV_WRITE);
            trigger(EV_WRITE);
            return;
        }
        output->frozen_front = false;
        const net::Outcome outcome = [&] {
            const evbuffer::Batch batch{*output};
            const net::Outcome sent = timeout_for(EV_WRITE) != nullptr
                                          ? transmit_within_room(limit, from_kernel)
                                          : transmit(output->bytes, limit, from_kernel);
            forget_sent_pages(output->bytes, sent.bytes);
            return sent;
        }();
        output->frozen_front = true;
        if (outcome.error) {
            give_up(EV_WRITE, BEV_EVENT_ERROR, outcome.error);
            return;
        }
        charge(EV_WRITE, outcome.bytes);
        if (output->bytes.empty()) {
            unwatch(EV_WRITE);
        } else if (going(EV_WRITE) && await_writable() != 0) {
            give_up(EV_WRITE, BEV_EVENT_ERROR);
            return;
        }
        if (outcome.bytes > 0 || outcome.status == net::Outcome::done) {
            trigger(EV_WRITE);
        }
    }

    // Once a socket is full, a slow reader may need longer than the timeout to make it writable
    // again. libevent overshoots the mark by one small write at most, and so does this.
    [[gnu::noinline]] net::Outcome transmit_within_room(std::size_t limit, bool from_kernel) {
        // About what the kernel adds to the bytes of a write.
        constexpr std::size_t overhead = 1024;
        if (room_ < std::min(limit, output->bytes.size())) {
            room_ = room_while_writable(fd());
        }
        const std::size_t room = from_kernel ? std::max(room_, RateLimits::default_single) : room_;
        if (room == 0) {
            return {net::Outcome::blocked};
        }
        const net::Outcome sent = transmit(output->bytes, std::min(limit, room), from_kernel);
        room_ -= std::min(room_, sent.bytes + overhead);
        return sent;
    }

    /// What is left of the last room_while_writable(). Any new socket has room for a first write.
    std::size_t room_ = RateLimits::default_single;
};

} // namespace
} // namespace evloom::libevent

using evloom::libevent::Bufferevent;
using evloom::libevent::SocketBufferevent;

bufferevent* bufferevent_socket_new(event_base* base, evutil_socket_t fd, int options) {
    return evloom::libevent::new_or_null<SocketBufferevent>(base, fd, options);
}

bufferevent* bufferevent_new(evutil_socket_t fd, bufferevent_data_cb readcb,
                             bufferevent_data_cb writecb, bufferevent_event_cb errorcb,
                             void* cbarg) {
    bufferevent* made = bufferevent_socket_new(nullptr, fd, 0);
    if (made != nullptr) {
        bufferevent_setcb(made, readcb, writecb, errorcb, cbarg);
    }
    return made;
}

int bufferevent_base_set(event_base* base, bufferevent* bufev) {
    const Bufferevent::LockedHold held{bufev};
    return dynamic_cast<SocketBufferevent*>(&*held) != nullptr ? held->set_base(base) : -1;
}
