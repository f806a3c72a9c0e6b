#include <evloom/net/connector.hpp>

#include "net/socket/system.hpp"
#include "net/stream/descriptor_transport.hpp"

#include <evloom/io.hpp>
#include <evloom/net/error.hpp>
#include <evloom/timer.hpp>

#include <algorithm>
#include <list>
#include <vector>

namespace evloom::net {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_attempts = 8;
constexpr Duration full_backlog_delay = 10ms;

bool is_ipv6(const Address& address) noexcept {
    return address.family() == Address::Family::ipv6;
}

// A host without IPv6 gives these errors, which should not hide what the server itself answered.
bool is_lack_of_route(int error) noexcept {
    return error == ENETUNREACH || error == EHOSTUNREACH || error == EADDRNOTAVAIL ||
           error == EAFNOSUPPORT;
}

// If nobody listens on a local port, the system may pick that very port as the source, and TCP then
// joins the socket to itself. Returns ECONNREFUSED for that, and otherwise 0.
int refuse_if_self_connected(int socket) noexcept {
    const Address local = Address::of_socket(socket);
    if (local.port() == 0 || local != Address::of_peer(socket)) {
        return 0;
    }
    // A reset leaves no TIME_WAIT, which would keep the server from binding its port.
    set_reset_on_close(socket, true);
    return ECONNREFUSED;
}

} // namespace

/// The attempts to connect. Their watchers only note a change and tell the client, whose call to
/// establish() then acts on it.
class Connector::Race {
public:
    Race(Loop& loop, Connector& connector, const ConnectOptions& options)
        : connector_{connector}, options_{options}, delay_{loop, [this] { report(); }},
          notifier_{loop, [this] { report(); }} {
        if (options.keep_alive) {
            check_keep_alive(*options.keep_alive);
        }
        want(Events::none);
    }

private:
    friend Connector;

    void want(Events events) {
        wanted_ = events;
        const bool waited_for = has(events, Events::write);
        delay_.set_keeps_loop_alive(waited_for);
        for (Attempt& attempt : attempts_) {
            attempt.watcher.set_keeps_loop_alive(waited_for);
        }
        update_notifier();
    }

    /// Done once there is a winner.
    Outcome advance(Descriptor& winner) {
        changed_ = false;
        notifier_.stop();
        winner = collect_answers();
        while (!winner && !waiting_.empty() && may_start()) {
            winner = start(take_next());
        }
        if (winner) {
            return {};
        }
        if (!attempts_.empty() || !waiting_.empty() || !lookup_error_) {
            return {Outcome::blocked};
        }
        return Outcome::failure(error_ != 0 ? system_error(error_) : lookup_error_);
    }

    struct Attempt {
        Attempt(Race& race, Descriptor connecting)
            : socket{std::move(connecting)},
              watcher{race.delay_.loop(), [this, &race](Events events) {
                          answer = events;
                          watcher.stop();
                          race.report();
                      }} {
            watcher.set_keeps_loop_alive(has(race.wanted_, Events::write));
            watcher.start(socket.get(), Events::write);
        }

        Descriptor socket;
        Io watcher;
        Events answer = Events::none;
    };

    void update_notifier() {
        if (!changed_ || !has(wanted_, Events::write)) {
            notifier_.stop();
        } else if (!notifier_.active() && !notifier_.pending()) {
            notifier_.start_at(TimePoint{});
        }
    }

    void note_change() {
        changed_ = true;
        update_notifier();
    }

    void report() {
        note_change();
        if (has(wanted_, Events::write)) {
            connector_.notify(Events::write);
        }
    }

    void note_failure(int error) noexcept {
        if (error_ == 0 || is_lack_of_route(error_)) {
            error_ = error;
        }
        delay_.stop();
    }

    Descriptor collect_answers() noexcept {
        for (auto attempt = attempts_.begin(); attempt != attempts_.end();) {
            if (attempt->answer == Events::none) {
                ++attempt;
                continue;
            }
            Descriptor socket = std::move(attempt->socket);
            int error = has(attempt->answer, Events::error) ? attempt->watcher.error().value()
                                                            : take_socket_error(socket.get());
            attempt = attempts_.erase(attempt);
            error = error != 0 ? error : refuse_if_self_connected(socket.get());
            if (error == 0) {
                return socket;
            }
            note_failure(error);
        }
        return {};
    }

    bool may_start() {
        if (started_) {
            return !delay_.active();
        }
        if (lookup_error_ ||
            std::ranges::find(waiting_, !last_was_ipv6_, is_ipv6) != waiting_.end()) {
            return true;
        }
        if (!std::exchange(waited_for_ipv6_, true)) {
            delay_.start(options_.resolution_delay);
        }
        return !delay_.active();
    }

    Address take_next() noexcept {
        auto next = std::ranges::find(waiting_, !last_was_ipv6_, is_ipv6);
        next = next == waiting_.end() ? waiting_.begin() : next;
        const Address address = *next;
        waiting_.erase(next);
        last_was_ipv6_ = is_ipv6(address);
        return address;
    }

    /// Returns the socket if it connects at once.
    Descriptor start(const Address& address) {
        started_ = true;
        const Address& source = options_.source;
        Descriptor socket = open_socket(address, SOCK_STREAM);
        const bool probes = options_.keep_alive && address.family() != Address::Family::local;
        const bool prepared = socket &&
                              (!probes || apply_keep_alive(socket.get(), *options_.keep_alive)) &&
                              (source.family() != address.family() ||
                               ::bind(socket.get(), source.data(), source.size()) == 0);
        const bool connected =
            prepared && ::connect(socket.get(), address.data(), address.size()) == 0;
        const int error = connected ? refuse_if_self_connected(socket.get()) : errno;
        if (error == 0) {
            return socket;
        }
        if (error == EINPROGRESS || error == EINTR) {
            if (attempts_.size() == max_attempts) {
                attempts_.pop_front();
            }
            attempts_.emplace_back(*this, std::move(socket));
            delay_.start(options_.attempt_delay);
        } else if (error == EAGAIN && address.family() == Address::Family::local) {
            // On Linux this means that the listener's backlog is full. No event tells of room.
            waiting_.push_back(address);
            delay_.start(full_backlog_delay);
        } else {
            note_failure(error);
        }
        return {};
    }

    Connector& connector_;
    ConnectOptions options_;
    std::vector<Address> known_;
    std::vector<Address> waiting_;
    /// The oldest is at the front.
    std::list<Attempt> attempts_;
    /// No attempt starts while it is active.
    Timer delay_;
    /// Due while a client waits and has not yet acted on a change.
    Timer notifier_;
    /// Set by finish().
    std::error_code lookup_error_;
    int error_ = 0;
    Events wanted_ = Events::none;
    bool changed_ = false;
    bool started_ = false;
    bool waited_for_ipv6_ = false;
    bool last_was_ipv6_ = false;
};

Connector::Connector(Loop& loop, const ConnectOptions& options)
    : Layer{std::make_unique<DescriptorTransport>(loop)},
      race_{std::make_unique<Race>(loop, *this, options)} {}

Connector::~Connector() = default;

void Connector::add(std::span<const Address> addresses) {
    if (!race_) {
        return;
    }
    for (const Address& address : addresses) {
        if (std::ranges::find(race_->known_, address) == race_->known_.end()) {
            race_->known_.push_back(address);
            race_->waiting_.push_back(address);
        }
    }
    race_->note_change();
}

void Connector::prefer(Address::Family family) noexcept {
    if (race_ && !race_->started_) {
        race_->last_was_ipv6_ = family == Address::Family::ipv4;
    }
}

void Connector::finish(std::error_code error) {
    if (race_) {
        race_->lookup_error_ = error ? error : Error::no_address;
        race_->note_change();
    }
}

void Connector::want(Events events) {
    race_ ? race_->want(events) : lower().want(events);
}

Outcome Connector::establish() {
    if (!race_) {
        return {};
    }
    Descriptor winner;
    const Outcome outcome = race_->advance(winner);
    if (winner) {
        const Events wanted = race_->wanted_;
        race_.reset();
        static_cast<DescriptorTransport&>(lower()).adopt(std::move(winner));
        lower().want(wanted);
    }
    return outcome;
}

Outcome Connector::read_with_descriptors(Buffer& into, std::size_t limit,
                                         std::vector<Descriptor>& arrived) {
    return lower().read_with_descriptors(into, limit, arrived);
}

Outcome Connector::write_with_descriptors(Buffer& from, std::size_t limit,
                                          std::span<const Descriptor> descriptors) {
    return lower().write_with_descriptors(from, limit, descriptors);
}

std::unique_ptr<Transport> connect(Loop& loop, std::span<const Address> addresses,
                                   const ConnectOptions& options) {
    auto connector = std::make_unique<Connector>(loop, options);
    connector->add(addresses);
    connector->finish();
    return connector;
}

} // namespace evloom::net
