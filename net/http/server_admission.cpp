// The part of ServerState that admits connections and file replies, as far as its limit and the
// descriptors allow.

#include "net/http/file_opening.hpp"
#include "net/http/session.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

namespace evloom::net::http {
namespace serving {
namespace {

constexpr std::chrono::milliseconds descriptor_check_interval{100};

/// How many connections wait at a listening socket, or else the most that can.
int backlog_at([[maybe_unused]] int fd) noexcept {
#ifdef __linux__
    tcp_info info{};
    if (socklen_t size = sizeof info; ::getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0) {
        return static_cast<int>(info.tcpi_unacked);
    }
#endif
    return ListenOptions{}.backlog;
}

/// How many descriptors are left to the handlers, for files and connections of their own.
int descriptor_reserve(int limit) noexcept {
    return std::clamp(limit / 32, 4, 256);
}

/// The system hands out the lowest free number, so all numbers below a new `fd` are taken.
bool reaches_reserve(int fd) noexcept {
    const int limit = descriptor_limit();
    return fd + 1 >= limit - descriptor_reserve(limit);
}

/// Whether one more than the reserve is free. It takes one descriptor at a time, so that other
/// threads do not run out meanwhile.
bool has_spare_descriptor(int open_fd) {
    int lowest = 0;
    for (int wanted = descriptor_reserve(descriptor_limit()); wanted >= 0; --wanted) {
        const Descriptor probe{::fcntl(open_fd, F_DUPFD_CLOEXEC, lowest)};
        if (!probe) {
            return false;
        }
        lowest = probe.get() + 1;
    }
    return true;
}

} // namespace

template <typename Socket, typename... How>
Address ServerState::listen(Server::Wrapper wrapper, Socket&& socket, const How&... how) {
    if (shutting_down_) {
        throw std::logic_error{"evloom: the HTTP server has been shut down"};
    }
    auto on_accept = [this, wrapper = std::move(wrapper)](Descriptor given, const Address& peer) {
        accept(std::move(given), peer, wrapper);
    };
    Listener& listener =
        listeners_.emplace_back(loop(), std::forward<Socket>(socket), std::move(on_accept), how...);
    hold_descriptors_for_files();
    listener.on_error([this](std::error_code error) { on_listener_error(error); });
    if (full()) {
        listener.pause();
    }
    return listener.local_address();
}

bool ServerState::stop_listening(const Address& address) {
    const std::shared_ptr<ServerState> self = shared_from_this();
    const auto found = std::ranges::find(listeners_, address, &Listener::local_address);
    if (found == listeners_.end()) {
        return false;
    }
    closing_listeners_.splice(closing_listeners_.end(), listeners_, found);
    update_.schedule();
    close_listeners();
    return true;
}

void ServerState::on_listener_error(std::error_code error) {
    if (lacks_descriptors(error)) {
        files.clear();
        descriptors_scarce_ = true;
        update_.schedule();
        if (reported_at_ > 0) {
            return;
        }
        reported_at_ = connections();
    }
    on_accept_error(error);
}

void ServerState::accept(Descriptor socket, const Address& peer, const Server::Wrapper& wrapper) {
    const std::shared_ptr<ServerState> self = shared_from_this();
    // After a shortage, a low number may be just the gap that a connection has left.
    const bool tight = reported_at_ > 0 || reaches_reserve(socket.get());
    if (tight) {
        files.clear();
    }
    descriptors_scarce_ = tight && !has_spare_descriptor(socket.get());
    try {
        std::unique_ptr<Transport> transport = make_transport(loop(), std::move(socket));
        if (wrapper) {
            transport = wrapper(loop(), std::move(transport));
        }
        serve(std::move(transport), peer, nullptr);
    } catch (const std::system_error& error) {
        on_accept_error(error.code());
    } catch (const std::bad_alloc&) {
        on_accept_error(out_of_memory());
    }
}

void ServerState::serve(std::unique_ptr<Transport> transport, const Address& peer, Stream* former) {
    check_for_fork();
    if (closed_) {
        return;
    }
    Sessions added;
    added.push_back(
        std::make_shared<Session>(shared_from_this(), std::move(transport), peer, former));
    ++log.counters.connections;
    Session& session = *added.front();
    session.position = added.begin();
    sessions_.splice(sessions_.end(), added);
    if (shutting_down_) {
        session.stop();
    }
    if (full()) {
        std::ranges::for_each(listeners_, &Listener::pause);
        update_.schedule();
    }
}

void ServerState::remove_session(Sessions::iterator session) noexcept {
    note_closing();
    sessions_.erase(session);
}

void ServerState::note_closing() noexcept {
    if (full() || shutting_down_) {
        update_.schedule();
    }
    if (connections() == 1) {
        files.clear();
    }
    if (connections() - 1 <= reported_at_ / 2) {
        reported_at_ = 0;
    }
}

bool ServerState::free_descriptor() {
    return files.clear() || std::ranges::any_of(sessions_, &Session::close_if_idle);
}

void ServerState::hold_descriptors_for_files() noexcept {
    for (Descriptor& held : held_for_files_) {
        if (!held && !has_waiting_replies() && !listeners_.empty()) {
            held = Descriptor{::open("/", O_RDONLY | O_CLOEXEC)};
        }
    }
}

void ServerState::wait_for_descriptor(const Exchange& exchange, std::function<bool()> try_reply) {
    retry_watcher_.start();
    update_.schedule();
    waiting_replies_.push_back({exchange, std::move(try_reply)});
    held_for_files_ = {};
    descriptors_scarce_ = true;
    std::ranges::for_each(listeners_, &Listener::pause);
}

// Returns whether any reply has left the queue.
bool ServerState::retry_waiting_replies() {
    check_for_fork();
    bool replied = false;
    while (has_waiting_replies()) {
        const Exchange exchange = waiting_replies_.front().exchange;
        try {
            if (!waiting_replies_.front().try_reply()) {
                return replied;
            }
            waiting_replies_.pop_front();
        } catch (...) {
            waiting_replies_.pop_front();
            report(exchange, std::current_exception());
        }
        replied = true;
    }
    retry_watcher_.stop();
    return replied;
}

// Closing a listener would reset the connections in its backlog, so those are accepted first, even
// beyond the connection limit. Without descriptors for them, a listener stays until the next call,
// but not for the connections that have come since it began to close.
void ServerState::close_listeners() {
    // Bounds the work if connections come as fast as they are accepted.
    int budget = ListenOptions{}.backlog;
    // A handler may destroy the server or shut it down again, so the member must not be in use.
    std::list<Port> open = std::exchange(closing_listeners_, {});
    for (Port& port : open) {
        port.pause();
        port.owed = port.owed ? port.owed : backlog_at(port.fd());
    }
    while (!open.empty() && !closed_ && (!descriptors_scarce_ || connections() == 0)) {
        const std::error_code error = open.front().accept_now();
        if (lacks_descriptors(error)) {
            descriptors_scarce_ = true;
            break;
        }
        --*open.front().owed;
        if (--budget <= 0 || (error && error != std::errc::connection_aborted)) {
            open.pop_front();
        }
    }
    std::erase_if(open, [](const Port& port) { return port.owed <= 0; });
    if (!closed_) {
        closing_listeners_.splice(closing_listeners_.end(), open);
    }
}

void ServerState::apply_connection_limit() {
    hold_descriptors_for_files();
    const std::list<Port>& open = listeners_.empty() ? closing_listeners_ : listeners_;
    descriptors_scarce_ = has_waiting_replies() || (descriptors_scarce_ && !open.empty() &&
                                                    !has_spare_descriptor(open.front().fd()));
    close_listeners();
    const bool listening = !listeners_.empty() || !closing_listeners_.empty();
    if (full()) {
        std::ranges::for_each(listeners_, &Listener::pause);
    } else {
        std::ranges::for_each(listeners_, &Listener::resume);
    }
    if (has_waiting_replies() || (descriptors_scarce_ && listening)) {
        descriptor_timer_.postpone(descriptor_check_interval);
    } else {
        descriptor_timer_.stop();
    }
    if (full() && listening && reported_at_ == 0) {
        reported_at_ = connections();
        on_accept_error(descriptors_scarce_ ? std::make_error_code(std::errc::too_many_files_open)
                                            : make_error_code(Error::too_many_connections));
    }
}

} // namespace serving

Address Server::listen(const Address& address, const ListenOptions& options, Wrapper wrapper) {
    return state_->listen(std::move(wrapper), address, options);
}

Address Server::listen(Descriptor socket, Wrapper wrapper) {
    return state_->listen(std::move(wrapper), std::move(socket));
}

Address Server::listen(const SharedSocket& socket, Wrapper wrapper) {
    return state_->listen(std::move(wrapper), socket);
}

} // namespace evloom::net::http
