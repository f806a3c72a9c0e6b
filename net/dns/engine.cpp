#include "net/dns/engine.hpp"

#include <evloom/loop.hpp>

#include <stdexcept>

namespace evloom::net::dns {

Engine::Engine(Loop& loop, const ResolverOptions& options)
    : configuration_{options}, courier_{loop, [this] { deliver(); }},
      dispatcher_{loop, configuration_, courier_}, cleanup_{loop, [this] { drop_lookups(); }} {
    cleanup_.start();
}

const Configuration& Engine::refresh() {
    if (loop_gone_) {
        throw std::logic_error{"evloom: a resolver is used after its loop was destroyed"};
    }
    // Once is enough for a burst.
    const std::uint64_t iteration = dispatcher_.loop().iteration();
    const auto now = std::chrono::steady_clock::now();
    if (iteration != checked_in_iteration_ || now > checked_at_ + std::chrono::milliseconds{1}) {
        configuration_.refresh();
        checked_in_iteration_ = iteration;
        checked_at_ = now;
    }
    return configuration_;
}

void Engine::set_options(const ResolverOptions& options) {
    Configuration next{options};
    const bool same_way = next.settings().servers == configuration_.settings().servers &&
                          next.settings().tcp_only == configuration_.settings().tcp_only &&
                          options.source == configuration_.options().source &&
                          options.max_in_flight >= configuration_.options().max_in_flight;
    configuration_ = std::move(next);
    if (same_way) {
        dispatcher_.resume();
    } else {
        dispatcher_.restart();
    }
}

void Engine::note_waiting(Lookup& lookup) noexcept {
    lookup.unlink();
    waiting_.push_back(lookup);
}

void Engine::note_ready(Lookup& lookup) noexcept {
    lookup.unlink();
    ready_.push_back(lookup);
    courier_.insist();
}

void Engine::forget(Lookup& lookup) noexcept {
    lookup.unlink();
    if (ready_.empty()) {
        courier_.cancel();
    }
}

void Engine::shut_down() noexcept {
    // A ready look-up may have only its early addresses.
    waiting_.splice(waiting_.begin(), ready_);
    while (!waiting_.empty()) {
        Lookup& lookup = waiting_.front();
        lookup.interrupt();
        note_ready(lookup);
    }
    dispatcher_.restart(); // with no question left, that only closes the sockets
}

// What the handlers start waits for the next iteration, so that they cannot keep the loop to
// themselves. The courier stays scheduled while any are left, in case one throws or runs the loop.
void Engine::deliver() {
    const std::shared_ptr<Engine> hold = shared_from_this();
    for (std::size_t left = ready_.size(); left > 0 && !ready_.empty(); --left) {
        courier_.insist();
        ready_.front().deliver();
    }
    if (ready_.empty()) {
        courier_.cancel();
    }
}

void Engine::drop_lookups() noexcept {
    const std::shared_ptr<Engine> hold = weak_from_this().lock();
    loop_gone_ = true;
    shut_down();
    while (!ready_.empty()) {
        ready_.front().cancel();
    }
}

} // namespace evloom::net::dns
