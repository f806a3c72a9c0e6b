// evconnlistener.

#include "compat/libevent/common/lock.hpp"
#include "compat/libevent/common/log.hpp"
#include "compat/libevent/common/memory.hpp"
#include "compat/libevent/common/scope.hpp"
#include "compat/libevent/event/event.hpp"
#include "net/socket/system.hpp"

#include <evloom/net/detail/accept_policy.hpp>

#include <cstring>
#include <mutex>

#include <unistd.h>

using namespace evloom::libevent;
using evloom::net::detail::AcceptPolicy;

/// Its lock is not held while the program is called.
struct evconnlistener final : Hooked {
    evconnlistener(event_base* base, unsigned given, int socket) noexcept : flags{given} {
        if ((flags & LEV_OPT_THREADSAFE) != 0) {
            lock.enable();
        }
        const auto on_readable = [](int, short, void* self) {
            static_cast<evconnlistener*>(self)->accept_some();
        };
        const auto on_retry = [](int, short, void* self) {
            auto& listener = *static_cast<evconnlistener*>(self);
            const std::scoped_lock locked{listener.lock};
            listener.watch();
        };
        event_assign(&readable, base, socket, EV_READ | EV_PERSIST | EV_FINALIZE, on_readable,
                     this);
        event_assign(&retry, base, -1, EV_FINALIZE, on_retry, this);
    }

    evconnlistener(const evconnlistener&) = delete;
    evconnlistener& operator=(const evconnlistener&) = delete;

    // A callback that is about to take the lock finds the listener disabled, and is waited for.
    ~evconnlistener() {
        const evloom::core::Uncancellable guard;
        event_del_block(&retry);
        event_del_block(&readable);
        if ((flags & LEV_OPT_CLOSE_ON_FREE) != 0) {
            ::close(fd());
        }
    }

    int set_enabled(bool wanted) noexcept {
        const std::scoped_lock locked{lock};
        enabled = wanted && !freed;
        return watch();
    }

    int fd() const noexcept { return event_get_fd(&readable); }
    bool accepting() const noexcept { return enabled && on_accept != nullptr; }

    int watch() noexcept {
        event_del(&retry);
        return accepting() ? event_add(&readable, nullptr) : event_del(&readable);
    }

    void accept_some() {
        std::unique_lock locked{lock};
        if (!accepting()) {
            return;
        }
        for (int turn = 0; turn < AcceptPolicy::batch && accepting(); ++turn) {
            if (!accept_one(turn == 0)) {
                break;
            }
        }
        if (freed) {
            locked.unlock();
            delete this;
        }
    }

    /// Returns whether to go on.
    bool accept_one(bool announced) {
        using Verdict = AcceptPolicy::Verdict;
        sockaddr_storage peer;
        auto* address = reinterpret_cast<sockaddr*>(&peer);
        socklen_t size = sizeof peer;
        evloom::Descriptor connection = evloom::net::accept_socket(
            fd(), address, size,
            {.non_blocking = (flags & LEV_OPT_LEAVE_SOCKETS_BLOCKING) == 0,
             .close_on_exec = (flags & LEV_OPT_CLOSE_ON_EXEC) != 0});
        const int error = connection ? 0 : errno;
        const Verdict verdict = policy.judge(error, announced);
        futile_turns =
            error == 0 ? 0 : std::min(futile_turns + (announced ? 1 : 0), most_futile_turns);
        if (verdict == Verdict::back_off) {
            back_off(error);
        } else if (verdict == Verdict::wait && futile_turns == most_futile_turns) {
            // A Unix socket that was shut down stays readable, and accept() says EAGAIN.
            rest();
        } else if (connection && size > 0) {
            // Some systems give no address for a connection that is gone already.
            call_out(on_accept, connection.release(), address, static_cast<int>(size));
        }
        return verdict == Verdict::go_on;
    }

    void rest() noexcept {
        const timeval timeout = to_timeval(std::chrono::nanoseconds{policy.back_off()}.count());
        if (event_add(&retry, &timeout) == 0) {
            event_del(&readable);
        }
    }

    // The callback hears of each attempt, since it may free a descriptor each time.
    void back_off(int error) {
        const bool first = !policy.backing_off();
        rest();
        errno = error;
        if (on_error != nullptr) {
            call_out(on_error);
        } else if (first) {
            log(EVENT_LOG_WARN, "cannot accept a connection: %s", std::strerror(error));
        }
    }

    template <typename Callback, typename... Arguments>
    void call_out(Callback callback, Arguments... arguments) {
        void* const given = context;
        const auto raised = raise_flag(calling);
        const AtExit relock{[this] { lock.lock(); }};
        lock.unlock();
        call_recorded(callback, this, arguments..., given);
    }

    static constexpr int most_futile_turns = 16;

    Lock lock;
    event readable{};
    event retry{};
    evconnlistener_cb on_accept = nullptr;
    evconnlistener_errorcb on_error = nullptr;
    void* context = nullptr;
    AcceptPolicy policy;
    /// How often in a row the socket was reported readable, and gave no connection.
    int futile_turns = 0;
    unsigned flags;
    bool enabled = false;
    bool calling = false;
    bool freed = false;
};

namespace {

bool prepare_for_listening(int fd, unsigned flags) {
    const auto unless_asked = [&](unsigned flag, int (*set)(evutil_socket_t)) {
        return (flags & flag) == 0 || set(fd) == 0;
    };
    // Connections inherit it.
    return evloom::net::set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
           unless_asked(LEV_OPT_REUSEABLE, evutil_make_listen_socket_reuseable) &&
           unless_asked(LEV_OPT_REUSEABLE_PORT, evutil_make_listen_socket_reuseable_port) &&
           unless_asked(LEV_OPT_DEFERRED_ACCEPT, evutil_make_tcp_listen_socket_deferred) &&
           unless_asked(LEV_OPT_BIND_IPV6ONLY, evutil_make_listen_socket_ipv6only);
}

} // namespace

evconnlistener* evconnlistener_new(event_base* base, evconnlistener_cb cb, void* ptr,
                                   unsigned flags, int backlog, evutil_socket_t fd) {
    if (backlog != 0 && ::listen(fd, backlog > 0 ? backlog : SOMAXCONN) != 0) {
        return nullptr;
    }
    auto* listener = new_or_null<evconnlistener>(base, flags, fd);
    if (listener != nullptr) {
        evconnlistener_set_cb(listener, cb, ptr);
        listener->set_enabled((flags & LEV_OPT_DISABLED) == 0);
    }
    return listener;
}

evconnlistener* evconnlistener_new_bind(event_base* base, evconnlistener_cb cb, void* ptr,
                                        unsigned flags, int backlog, const sockaddr* sa,
                                        int socklen) {
    if (backlog == 0 || sa == nullptr) {
        errno = EINVAL;
        return nullptr;
    }
    evloom::Descriptor socket = evloom::net::open_socket(
        sa->sa_family, SOCK_STREAM, {.close_on_exec = (flags & LEV_OPT_CLOSE_ON_EXEC) != 0});
    if (!socket || !prepare_for_listening(socket.get(), flags) ||
        ::bind(socket.get(), sa, static_cast<socklen_t>(socklen)) != 0) {
        return nullptr;
    }
    evconnlistener* listener = evconnlistener_new(base, cb, ptr, flags, backlog, socket.get());
    if (listener != nullptr) {
        static_cast<void>(socket.release());
    }
    return listener;
}

void evconnlistener_free(evconnlistener* lev) {
    std::unique_lock locked{lev->lock};
    lev->set_enabled(false);
    lev->freed = true;
    if (!lev->calling) {
        locked.unlock();
        delete lev;
    }
}

int evconnlistener_enable(evconnlistener* lev) {
    return lev->set_enabled(true);
}

int evconnlistener_disable(evconnlistener* lev) {
    return lev->set_enabled(false);
}

event_base* evconnlistener_get_base(evconnlistener* lev) {
    return event_get_base(&lev->readable);
}

evutil_socket_t evconnlistener_get_fd(evconnlistener* lev) {
    return lev->fd();
}

void evconnlistener_set_cb(evconnlistener* lev, evconnlistener_cb cb, void* arg) {
    const std::scoped_lock locked{lev->lock};
    lev->context = arg;
    if ((std::exchange(lev->on_accept, cb) == nullptr) != (cb == nullptr)) {
        lev->watch();
    }
}

void evconnlistener_set_error_cb(evconnlistener* lev, evconnlistener_errorcb errorcb) {
    const std::scoped_lock locked{lev->lock};
    lev->on_error = errorcb;
}
