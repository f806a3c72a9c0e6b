#include <evloom/net/udp.hpp>

#include "net/socket/datagram_batches.hpp"
#include "net/socket/system.hpp"

#include <evloom/fork_count.hpp>
#include <evloom/io.hpp>
#include <evloom/loop.hpp>
#include <evloom/timer.hpp>

#include <limits>
#include <stdexcept>

namespace evloom::net {
namespace {

using batches::Inbox;
using batches::max_batch;
using batches::Outbox;

constexpr std::size_t largest_datagram = 16 * 1024 * 1024;
constexpr Duration shortest_retry = std::chrono::microseconds{500};
constexpr Duration longest_retry = std::chrono::milliseconds{64};

Descriptor datagram_socket(const Address& address, const UdpOptions& options) {
    Descriptor socket =
        bound_socket(address, SOCK_DGRAM, options.reuse_port, options.ipv6_only, options.mode);
#ifdef __linux__
    // What a Unix peer has not read counts against the sender's buffer, which all peers share. The
    // system lowers this size to its own limit.
    if (address.family() == Address::Family::local) {
        set_option(socket.get(), SOL_SOCKET, SO_SNDBUF, std::numeric_limits<int>::max());
    }
#endif
    return socket;
}

// Whether sending failed because the Unix socket of the first datagram's peer is full. The BSDs say
// ENOBUFS for that, also on a connected socket, whose datagrams have no address.
bool peer_is_full(int fd, int error, const Outbox& outbox) noexcept {
    return error == ENOBUFS
               ? is_unix_socket(fd)
               : error == EAGAIN && outbox.first_address().family() == Address::Family::local;
}

} // namespace

/// Shared between the handle and the callbacks in progress.
class UdpSocket::State : public std::enable_shared_from_this<State> {
public:
    State(Loop& loop, Descriptor socket, const UdpOptions& options)
        : socket_{std::move(socket)}, wildcard_{detail::ReplySource::enable(fd())},
          inbox_{options, wildcard_}, send_limit_{options.send_limit},
          readable_{loop, [this](Events events) { receive(events); }},
          writable_{loop, [this](Events events) { flush(events); }},
          next_flush_{loop, [this] { flush({}); }}, retry_{loop, [this] { retry_stalled(); }} {
        if (options.batch < 1 || options.batch > max_batch) {
            throw std::invalid_argument{"evloom: a batch has from 1 to 64 datagrams"};
        }
        if (options.max_datagram < 1 || options.max_datagram > largest_datagram) {
            throw std::invalid_argument{"evloom: max_datagram goes from 1 byte to 16 MiB"};
        }
        make_nonblocking(fd());
        writable_.set_priority(Watcher::lowest_priority);
    }

private:
    friend UdpSocket;

    int fd() const noexcept { return socket_.get(); }

    void update_receiving() {
        if (paused_ || !on_datagram_ || input_ended_) {
            readable_.stop();
        } else if (!readable_.active()) {
            readable_.start(fd(), Events::read);
            deliver_rest_later();
        }
    }

    /// A Unix peer whose socket is full. Our socket still counts as writable, and no event tells
    /// when the peer has room, so its datagrams wait apart and a timer tries them again.
    struct StalledPeer {
        Address address;
        Outbox outbox;
        /// send() has returned false for this peer.
        bool refused = false;
    };

    struct Losses {
        std::size_t count = 0;
        std::error_code cause;
    };

    // After a fork, the parent sends what was queued and delivers what had been received.
    void drop_inherited() noexcept {
        if (std::exchange(used_at_fork_count_, fork_count()) != fork_count()) {
            inbox_.clear();
            outbox_.clear();
            for (StalledPeer& peer : stalled_) {
                peer.outbox.clear();
            }
        }
    }

    // A UDP socket that is connected, or has an error queue, reports an ICMP answer by failing the
    // next send. That datagram is not at fault, and stays. Returns the address to report.
    Address handle_send_error(int error, Outbox& outbox) const noexcept {
        const Address to = outbox.first_address();
        if (discard_error_queue(fd())) {
            return {};
        }
        if (error != ECONNREFUSED || Address::of_peer(fd()).port() == 0) {
            outbox.drop_first();
        }
        return to;
    }

    // No handler is left to learn of a loss, so it goes to the loop's log.
    void send_last() noexcept try {
        drop_inherited();
        Losses losses;
        send_or_drop(outbox_, losses);
        for (StalledPeer& peer : stalled_) {
            send_or_drop(peer.outbox, losses);
        }
        if (losses.count > 0) {
            readable_.loop().log("a datagram socket on descriptor " + std::to_string(fd()) +
                                 " was closed with " + std::to_string(losses.count) +
                                 " of its datagrams unsent: " + losses.cause.message());
        }
    } catch (const std::exception&) {
        // The loop is gone, or there is no memory.
    }

    // Sends what the system takes at once. A full Unix peer does not hold up the other peers.
    void send_or_drop(Outbox& outbox, Losses& losses) const {
        while (const int error = outbox.send(fd(), wildcard_)) {
            const std::size_t before = outbox.count();
            if (error != EAGAIN && error != ENOBUFS) {
                handle_send_error(error, outbox);
            } else if (is_unix_socket(fd())) {
                outbox.extract(outbox.first_address());
            } else {
                error == EAGAIN ? outbox.clear() : outbox.drop_first();
            }
            losses = {losses.count + before - outbox.count(), system_error(error)};
        }
    }

    void flush_later() {
        if (!writable_.active() && !next_flush_.active()) {
            writable_.feed();
        }
    }

    void deliver_rest_later() {
        if (readable_.active() && !inbox_.empty()) {
            readable_.feed();
        }
    }

    void receive(Events events) {
        const auto hold = shared_from_this();
        if (has(events, Events::error)) {
            on_error_(readable_.error(), {});
            return;
        }
        drop_inherited();
        if (const int error = inbox_.empty() ? inbox_.fill(fd()) : 0; error == EAGAIN) {
            discard_error_queue(fd());
            if (is_shut_for_reading(fd())) {
                input_ended_ = true;
                readable_.stop();
                on_error_(system_error(ESHUTDOWN), {});
            }
        } else if (error != 0) {
            on_error_(system_error(error), {});
        }
        try {
            for (drop_inherited(); readable_.active() && !inbox_.empty(); drop_inherited()) {
                on_datagram_(inbox_.take());
            }
        } catch (...) {
            deliver_rest_later();
            throw;
        }
    }

    // What the handlers send waits for the next iteration, so that they cannot keep the loop to
    // themselves. A timer brings that turn, because Linux calls a Unix socket writable only while
    // three quarters of its buffer are free, and stalled peers may hold more for ever.
    void flush(Events events) {
        const auto hold = shared_from_this();
        drop_inherited();
        int error = outbox_.send(fd(), wildcard_);
        for (; peer_is_full(fd(), error, outbox_); error = outbox_.send(fd(), wildcard_)) {
            set_first_peer_aside();
        }
        if (error == 0 && !refused_) {
            writable_.stop();
            return;
        }
        if (error != EAGAIN) {
            writable_.stop();
            next_flush_.start(Duration{});
        } else if (!writable_.active()) {
            writable_.start(fd(), Events::write);
        }
        if (error == EAGAIN && has(events, Events::error)) {
            error = writable_.error().value();
        }
        if (error == 0) {
            refused_ = false;
            on_drain_();
        } else if (error == EAGAIN) {
            discard_error_queue(fd());
        } else {
            on_error_(system_error(error), handle_send_error(error, outbox_));
        }
    }

    void set_first_peer_aside() {
        const Address address = outbox_.first_address();
        retry_delay_ = shortest_retry;
        retry_.start(retry_delay_);
        Outbox& own = stalled_.emplace_back(StalledPeer{address, {}}).outbox;
        own = outbox_.extract(address);
    }

    // A turn reports one error at most, as its last step, since the handler may do anything.
    void retry_stalled() {
        const auto hold = shared_from_this();
        drop_inherited();
        bool progressed = false;
        int failure = 0;
        Address failed;
        for (StalledPeer& peer : stalled_) {
            const std::size_t before = peer.outbox.count();
            const int error = peer.outbox.send(fd(), wildcard_);
            if (error != 0 && failure == 0 && !peer_is_full(fd(), error, peer.outbox)) {
                failure = error;
                failed = handle_send_error(error, peer.outbox);
            }
            progressed = progressed || peer.outbox.count() < before;
            if (peer.outbox.count() == 0 && peer.refused) {
                refused_ = true;
                flush_later();
            }
        }
        std::erase_if(stalled_, [](const StalledPeer& peer) { return peer.outbox.count() == 0; });
        if (!stalled_.empty()) {
            retry_delay_ = progressed ? Duration{}
                                      : std::clamp(retry_delay_ * 2, shortest_retry, longest_retry);
            retry_.start(retry_delay_);
        }
        if (failure != 0) {
            on_error_(system_error(failure), failed);
        }
    }

    Handler<const Datagram&> on_datagram_;
    Handler<std::error_code, const Address&> on_error_;
    Handler<> on_drain_;
    Descriptor socket_;
    /// The socket is bound to all addresses, so a reply has to name its source.
    bool wildcard_;
    Inbox inbox_;
    Outbox outbox_;
    std::vector<StalledPeer> stalled_;
    std::size_t send_limit_;
    Io readable_;
    Io writable_;
    Timer next_flush_;
    Timer retry_;
    Duration retry_delay_{};
    unsigned used_at_fork_count_ = fork_count();
    bool paused_ = false;
    /// on_drain is due once `outbox_` is empty.
    bool refused_ = false;
    /// The socket was shut down for reading, and on_error has been told.
    bool input_ended_ = false;
};

UdpSocket::UdpSocket(Loop& loop, const Address& address, const UdpOptions& options)
    : UdpSocket{loop, datagram_socket(address, options), options} {}

UdpSocket::UdpSocket(Loop& loop, Descriptor socket, const UdpOptions& options)
    : state_{std::make_shared<State>(loop, std::move(socket), options)} {}

UdpSocket::UdpSocket(UdpSocket&& other) noexcept = default;

UdpSocket& UdpSocket::operator=(UdpSocket&& other) noexcept {
    UdpSocket former{std::move(other)};
    state_.swap(former.state_);
    return *this;
}

UdpSocket::~UdpSocket() {
    if (state_) {
        const core::Uncancellable guard;
        state_->readable_.stop();
        state_->writable_.stop();
        state_->next_flush_.stop();
        state_->retry_.stop();
        state_->send_last();
        state_->socket_ = {};
    }
}

void UdpSocket::on_datagram(Handler<const Datagram&> handler) {
    std::swap(state_->on_datagram_, handler);
    state_->update_receiving();
}

void UdpSocket::on_error(Handler<std::error_code, const Address&> handler) noexcept {
    std::swap(state_->on_error_, handler);
}

void UdpSocket::on_drain(Handler<> handler) noexcept {
    std::swap(state_->on_drain_, handler);
}

void UdpSocket::pause_reading() noexcept {
    state_->paused_ = true;
    state_->readable_.stop();
}

void UdpSocket::resume_reading() {
    state_->paused_ = false;
    state_->update_receiving();
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the socket
void UdpSocket::connect(const Address& peer) {
    if (::connect(fd(), peer.data(), peer.size()) != 0) {
        const int error = errno;
        throw_error(error, "cannot connect a datagram socket to " + peer.to_string());
    }
}

bool UdpSocket::send(std::string_view bytes, const Address& to) {
    State& state = *state_;
    state.drop_inherited();
    const auto peer = std::ranges::find(state.stalled_, to, &State::StalledPeer::address);
    const bool stalled = peer != state.stalled_.end();
    Outbox& outbox = stalled ? peer->outbox : state.outbox_;
    if (outbox.count() > 0 && outbox.memory_with(bytes) > state.send_limit_) {
        (stalled ? peer->refused : state.refused_) = true;
        return false;
    }
    state.flush_later();
    outbox.add(bytes, to);
    return true;
}

std::size_t UdpSocket::queued() const noexcept {
    state_->drop_inherited();
    std::size_t count = state_->outbox_.count();
    for (const State::StalledPeer& peer : state_->stalled_) {
        count += peer.outbox.count();
    }
    return count;
}

int UdpSocket::fd() const noexcept {
    return state_->fd();
}

} // namespace evloom::net
