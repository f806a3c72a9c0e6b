// What a stream waits for, for how long, and what it does when that time is up.
#include "net/stream/stream_machine.hpp"

namespace evloom::net {
namespace {

void keep_running(Timer& timer, bool wanted, Delay timeout) {
    if (!wanted || timeout.value() <= Duration::zero()) {
        timer.stop();
    } else if (!timer.active() && !timer.pending()) {
        timer.start(timeout);
    }
}

} // namespace

// Called while lingering, before the close timeout starts.
void Stream::Machine::note_in_flight() noexcept {
    if (write_timer_.active() || write_timer_.pending()) {
        return;
    }
    if (const std::optional<std::size_t> bytes = transport_->in_flight()) {
        in_flight_ = *bytes;
    } else {
        stop_lingering();
    }
}

// Brings the transport's interest and the timers in line with the state.
void Stream::Machine::update_waits() {
    const bool reads = reading();
    const bool writes = blocked_ && (!established() || sending());
    const Events wanted =
        (reads ? Events::read : Events::none) | (writes ? Events::write : Events::none);
    if (wanted != wanted_) {
        transport_->want(wanted);
        wanted_ = wanted;
    }
    keep_running(read_timer_, closing() ? end_sent() : reads || input_stuck(),
                 closing() ? linger_silence : options_.read_timeout);
    keep_running(write_timer_, writes || lingering(), write_timer_length(options_));
}

Delay Stream::Machine::write_timer_length(const StreamOptions& options) const noexcept {
    if (!established()) {
        return options.connect_timeout;
    }
    if (!closing()) {
        return options.write_timeout;
    }
    if (traits_.waits_for_reader && options.close_timeout.is_standard()) {
        return {};
    }
    return {options.close_timeout};
}

void Stream::Machine::on_read_timer() {
    schedule();
    if (lingering()) {
        if (transport_->in_flight().value_or(0) == 0) {
            stop_lingering();
        }
    } else if (reading() || input_stuck()) {
        time_out(Error::read_timeout);
    }
}

void Stream::Machine::on_write_timer() {
    const Hold hold{*this};
    if (leave_to_parent()) {
        return;
    }
    schedule();
    if (!established()) {
        fail(Error::connect_timeout);
    } else if (lingering()) {
        const std::size_t before = std::exchange(in_flight_, transport_->in_flight().value_or(0));
        if (in_flight_ == 0) {
            stop_lingering();
        } else if (in_flight_ >= before) {
            fail(Error::close_timeout);
        }
    } else if (sending() && !send() && blocked_) {
        // A socket counts as writable only once much of its buffer is free, so a slow peer is told
        // from a stuck one by trying.
        closing() ? fail(Error::close_timeout) : time_out(Error::write_timeout);
    }
}

void Stream::Machine::time_out(Error which) {
    handlers_.timeout ? handlers_.timeout(which) : fail(which);
}

} // namespace evloom::net
