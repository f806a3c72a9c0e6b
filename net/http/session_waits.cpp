// What a Session waits for, for how long, and what it does when that time is up.

#include "net/http/session.hpp"

namespace evloom::net::http::serving {
namespace {

/// A request may be on its way over a connection that has just been used.
constexpr std::chrono::seconds last_request_grace{1};
/// A new connection may have a TLS handshake to finish first, and a client does not repeat a
/// request that fails on one.
constexpr std::chrono::seconds first_request_grace{5};
/// The time between probes, which find out whether a half-closed client still reads.
constexpr std::chrono::seconds probe_interval{1};

} // namespace

Session::Awaited Session::what_is_awaited() const noexcept {
    if (phase_ != Phase::serving) {
        return Awaited::nothing;
    }
    if (needs_input_) {
        if (machine_.idle()) {
            return Awaited::request;
        }
        return machine_.reading_head() ? Awaited::head : Awaited::body;
    }
    // The stream's write timeout covers output.
    if (!open() || !stream_.output().empty()) {
        return Awaited::nothing;
    }
    if (machine_.input_ended()) {
        const Duration limit = server_->options.half_close_timeout.value();
        const bool expires_first = limit > Duration::zero() && limit <= probe_interval;
        return machine_.can_probe() && !expires_first ? Awaited::probe : Awaited::reply;
    }
    // With a full input, not even the client's leaving would be noticed.
    const bool held_back =
        !exchange_->now.body_complete || stream_.input().size() >= stream_.options().read_high;
    const bool awaits_file = exchange_->now.stage == ExchangeState::Stage::awaiting_file;
    return held_back || awaits_file ? Awaited::handler : Awaited::nothing;
}

// Without an idle timeout, there is no telling.
bool Session::long_idle() const noexcept {
    return served_ && awaited_ == Awaited::request && !pumping_ &&
           server_->options.idle_timeout.value() - timer_.remaining() >= last_request_grace;
}

// The bytes of the body that the client has sent or, if the handler is awaited, that it has taken.
std::uint64_t Session::body_position() const noexcept {
    return machine_.received() - (awaited_ == Awaited::handler ? exchange_->body.size() : 0);
}

// Each byte extends the deadline, but never beyond one timeout from now. Otherwise a fast start
// would allow hours of trickling.
Delay Session::extended_timeout(std::uint64_t bytes) const {
    const Delay most = timeout_for(awaited_);
    const std::uint32_t rate = server_->options.min_body_rate;
    if (rate == 0 || (open() && route_ == nullptr)) {
        return most;
    }
    const std::chrono::duration<double> extension{static_cast<double>(bytes) / rate};
    return std::min(Delay{timer_.remaining() + extension}.value(), most.value());
}

void Session::watch() {
    const Awaited awaited = what_is_awaited();
    const bool changed = std::exchange(awaited_, awaited) != awaited;
    std::uint64_t moved = 0;
    if (awaited == Awaited::body || awaited == Awaited::handler) {
        moved = body_position() - position_;
        position_ += moved;
    }
    const bool restart = std::exchange(progressed_, false) || changed;
    if (restart || moved > 0) {
        const Delay timeout = restart ? timeout_for(awaited) : extended_timeout(moved);
        timeout.value() > Duration::zero() ? timer_.postpone(timeout) : timer_.stop();
    }
}

Delay Session::timeout_for(Awaited awaited) const {
    switch (awaited) {
    case Awaited::request:
        if (stopping_) {
            return served_ ? last_request_grace : first_request_grace;
        }
        return server_->options.idle_timeout;
    case Awaited::head:
        return server_->options.head_timeout;
    case Awaited::body:
        return server_->options.body_timeout;
    case Awaited::handler:
        return server_->options.stall_timeout;
    case Awaited::probe:
        return probe_interval;
    case Awaited::reply:
        return server_->options.half_close_timeout;
    case Awaited::nothing:
        break;
    }
    return {};
}

void Session::on_timer() {
    const Awaited awaited = std::exchange(awaited_, Awaited::nothing);
    // Something has changed that pump() has yet to see.
    if (pumping_ || next_pump_.pending() || phase_ != Phase::serving) {
        return;
    }
    // After a stall, more may have arrived in time than one iteration reads.
    const std::shared_ptr<Session> self = shared_from_this();
    if (needs_input_ && read_arrived()) {
        awaited_ = awaited;
        pump();
        if (timer_.active() || awaited_ != awaited || phase_ != Phase::serving) {
            return;
        }
        awaited_ = Awaited::nothing;
    }
    schedule();
    try {
        time_out(awaited);
    } catch (const std::bad_alloc&) {
        cut(out_of_memory());
    }
}

void Session::time_out(Awaited awaited) {
    if (awaited == Awaited::request) {
        if (!stopping_) {
            fail_connection(Error::request_timeout);
        }
        close_stream();
    } else if (awaited == Awaited::head) {
        refuse_head(Error::request_timeout);
    } else if (awaited == Awaited::probe) {
        machine_.probe();
    } else if (awaited == Awaited::reply) {
        cut(Error::client_left);
    } else if (open() && exchange_->now.stage == ExchangeState::Stage::awaiting_file) {
        fail_exchange(std::make_error_code(std::errc::too_many_files_open));
        ++server_->log.counters.refusals;
        machine_.stop();
        send_page(503, "Timed out waiting for a descriptor to open the file");
    } else {
        refuse(awaited == Awaited::handler ? Error::handler_stalled : Error::request_timeout);
    }
}

} // namespace evloom::net::http::serving
