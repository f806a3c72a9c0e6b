#include "net/dns/resolver_state.hpp"

#include <evloom/fork_count.hpp>
#include <evloom/loop.hpp>

#include <stdexcept>

namespace evloom::net::dns {

ResolverState::ResolverState(Loop& loop, const ResolverOptions& options)
    : configuration_{options}, dispatcher_{loop, configuration_, [this] { return check_fork(); }},
      next_iteration_{loop, [this] { deliver_immediate(); }},
      delivery_{loop, [this] { deliver(); }, [this] { drop_lookups(); }},
      fork_{loop, [this] { check_fork(); }}, forks_{fork_count()} {
    fork_.set_keeps_loop_alive(false);
    fork_.start();
}

void ResolverState::refresh() {
    if (loop_gone_) {
        throw std::logic_error{"evloom: a resolver is used after its loop was destroyed"};
    }
    check_fork();
    // One check of the files is enough for a burst of look-ups.
    const std::uint64_t iteration = fork_.loop().iteration();
    const auto now = std::chrono::steady_clock::now();
    if (iteration != checked_in_iteration_ || now > checked_at_ + std::chrono::milliseconds{1}) {
        configuration_.refresh();
        checked_in_iteration_ = iteration;
        checked_at_ = now;
    }
}

void ResolverState::set_options(const ResolverOptions& options) {
    Configuration next{options};
    const bool same_route = next.settings().servers == configuration_.settings().servers &&
                            next.settings().tcp_only == configuration_.settings().tcp_only &&
                            options.source == configuration_.options().source &&
                            options.max_in_flight >= configuration_.options().max_in_flight;
    configuration_ = std::move(next);
    if (same_route) {
        dispatcher_.schedule_sending();
    } else {
        dispatcher_.restart();
    }
    update_keep_alive();
}

SystemLookups& ResolverState::system() {
    if (!system_) {
        system_ = std::make_shared<SystemLookups>(fork_.loop());
    }
    return *system_;
}

// The Fork watcher alone would come too late for the callbacks that were pending at the fork.
bool ResolverState::check_fork() noexcept {
    if (std::exchange(forks_, fork_count()) == fork_count()) {
        return false;
    }
    end_lookups(&Lookup::leave_to_parent);
    system_.reset();
    return true;
}

void ResolverState::note_waiting(Lookup& lookup) noexcept {
    lookup.unlink();
    waiting_.push_back(lookup);
    update_keep_alive();
}

void ResolverState::note_ready(Lookup& lookup) noexcept {
    lookup.unlink();
    ready_.push_back(lookup);
    delivery_.schedule();
    update_keep_alive();
}

void ResolverState::note_immediate(Lookup& lookup) {
    if (!next_iteration_.active() && !next_iteration_.pending()) {
        next_iteration_.start_at({});
    }
    immediate_.push_back(lookup);
}

void ResolverState::forget(Lookup& lookup) noexcept {
    lookup.unlink();
    if (immediate_.empty()) {
        next_iteration_.stop();
    }
    update_keep_alive();
}

void ResolverState::update_keep_alive() noexcept {
    const bool suspended = configuration_.options().max_in_flight == 0;
    fork_.set_keeps_loop_alive(!ready_.empty() || (!waiting_.empty() && !suspended));
}

void ResolverState::shut_down() noexcept {
    dispatcher_.set_reserve(false);
    end_lookups(&Lookup::interrupt);
}

void ResolverState::end_lookups(void (Lookup::*end)() noexcept) noexcept {
    // A ready look-up may have only its early addresses.
    waiting_.splice(waiting_.begin(), ready_);
    while (!waiting_.empty()) {
        Lookup& lookup = waiting_.front();
        (lookup.*end)();
        note_ready(lookup);
    }
    dispatcher_.restart(); // with no question left, that only closes the sockets
}

void ResolverState::deliver_immediate() {
    ready_.splice(ready_.end(), immediate_);
    deliver();
}

// The delivery stays scheduled while look-ups are left, in case a handler throws or runs the loop.
void ResolverState::deliver() {
    const std::shared_ptr<ResolverState> hold = shared_from_this();
    for (std::size_t left = ready_.size(); left > 0 && !ready_.empty(); --left) {
        check_fork();
        delivery_.schedule();
        ready_.front().deliver();
    }
    if (ready_.empty()) {
        delivery_.clear_pending();
    }
}

void ResolverState::drop_lookups() noexcept {
    const std::shared_ptr<ResolverState> hold = weak_from_this().lock();
    loop_gone_ = true;
    shut_down();
    ready_.splice(ready_.end(), immediate_);
    while (!ready_.empty()) {
        ready_.front().cancel();
    }
}

} // namespace evloom::net::dns
