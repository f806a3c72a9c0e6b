#include "net/stream/stream_machine.hpp"

#include <evloom/fork_count.hpp>
#include <evloom/loop.hpp>

#include <algorithm>
#include <stdexcept>

namespace evloom::net {
namespace {

/// From this size on there is nothing to gain from gathering, and sending while the bytes are in
/// the cache also frees their block for the next stream's read.
constexpr std::size_t large_write = 8 * 1024;
/// With more callbacks than this to come, a reply does not wait for them. Its socket would have
/// left the cache by then.
constexpr std::size_t long_backlog = 256;
/// How much one stream sends before the others get their turn.
constexpr std::size_t send_budget = 1024 * 1024;
/// This is more than a socket holds. It ends the reading if the peer has not left after all.
constexpr std::size_t read_after_failure_limit = 32 * 1024 * 1024;

} // namespace

Stream::Machine::Machine(Loop& loop, std::unique_ptr<Transport> transport,
                         const StreamOptions& options)
    : transport_{std::move(transport)},
      deferred_{loop, [this] { on_deferred(); }, [this] { end_with_loop(); }}, options_{options},
      read_timer_{loop, [this] { on_read_timer(); }},
      write_timer_{loop, [this] { on_write_timer(); }} {
    if (!transport_) {
        throw std::invalid_argument{"evloom: a stream needs a transport"};
    }
    input_.set_observer(this);
    output_.set_observer(this);
    transport_->set_client(this);
    deferred_.set_priority(Watcher::lowest_priority);
    read_timer_.run_last();
    write_timer_.run_last();
    establish();
    schedule();
}

void Stream::Machine::drop_handle() noexcept {
    const bool busy = references_ > 1;
    const Hold hold{*this};
    const Handlers dropped = std::exchange(handlers_, {});
    if (transport_ && inherited_and_unused()) {
        abort();
    }
    if (!transport_) {
        --references_;
        return;
    }
    owner_ = Owner::loop;
    if (passing_) {
        passing_->received.clear();
    }
    close();
    try {
        // The peer learns of the close even if the loop never runs again.
        if (!busy) {
            const core::Uncancellable guard;
            input_.clear();
            advance();
        }
    } catch (...) {
        abort();
    }
}

bool Stream::Machine::after_write() {
    if (output_.size() < large_write || sent_early_) {
        return writable() && !congested();
    }
    const Hold hold{*this};
    sent_early_ = true;
    flush();
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): the analyzer does not follow the count
    return writable() && !congested();
}

void Stream::Machine::flush() {
    const Hold hold{*this};
    schedule();
    if (!blocked_) {
        send();
    }
}

void Stream::Machine::data_handler_changed() noexcept {
    if (handlers_.data && !input_.empty()) {
        owed_.data = true;
        deferred_.schedule();
    } else if (traits_.reads_on_demand || input_room() == 0) {
        deferred_.schedule();
    }
}

void Stream::Machine::pause_reading(bool paused) noexcept {
    if (std::exchange(reading_paused_, paused) != paused) {
        data_handler_changed();
        schedule();
    }
}

void Stream::Machine::close() noexcept {
    if (closing()) {
        return;
    }
    if (transport_ && output_state_ == Output::open) {
        transport_->announce(Transport::Ending::close);
    }
    output_state_ = end_sent() ? Output::lingering : Output::closing;
    writing_paused_ = false;
    read_timer_.stop();
    if (established()) {
        write_timer_.stop();
    }
    schedule();
}

void Stream::Machine::abort() noexcept {
    const Hold hold{*this};
    const bool unsent = transport_has_bytes_ || !output_.empty() || error_ == Error::close_timeout;
    if (transport_ && established() && unsent && (has_sent_ || error_) && !inherited_and_unused()) {
        report_cut();
    }
    detach();
    output_.clear();
}

// The peer must not take a part of the data for all of it, and the program may have no handler left
// to learn of the loss.
void Stream::Machine::report_cut() noexcept {
    transport_->announce(Transport::Ending::cut);
    if (error_ == std::errc::broken_pipe || error_ == std::errc::connection_reset) {
        return;
    }
    const std::size_t unsent = output_.size() + transport_->in_flight().value_or(0);
    try {
        deferred_.loop().log("a stream on descriptor " + std::to_string(transport_->fd()) +
                             " was cut with " + std::to_string(unsent) + " bytes unsent" +
                             (error_ ? ": " + error_.message() : ""));
    } catch (const std::exception&) {
        // There is no memory for the message.
    }
}

void Stream::Machine::input_changed() noexcept {
    if (!has(wanted_, Events::read) && reading()) {
        schedule();
    }
}

void Stream::Machine::output_changed() noexcept {
    const std::size_t before = std::exchange(output_in_memory_, output_.size_in_memory());
    if (output_in_memory_ > before) {
        ++additions_;
        if (before > awaited_output_ && before - awaited_output_ >= options_.output_limit) {
            fail(Error::output_overflow);
        }
    }
    const std::size_t size = output_.size();
    if (size > options_.write_high || (passing_ && passing_->unsent > Passing::unsent_high)) {
        if (!congested()) {
            congestion_ = Congestion::congested;
            schedule();
        }
    } else if (congested() && size <= options_.write_low) {
        congestion_ = Congestion::none;
        owed_.drain = true;
        schedule();
    }
    if (size > 0 && (!blocked_ || inherited_and_unused())) {
        schedule();
    }
}

void Stream::Machine::buffer_changed(Buffer& buffer, std::size_t added,
                                     std::size_t removed) noexcept {
    if (passing_ && &buffer == &output_) {
        passing_->note_removed(removed);
    }
    if (&buffer == &input_) {
        input_changed();
    } else if (added > 0 && (end_sent() || error_ || !transport_)) {
        // These bytes could never be sent, and would pile up.
        buffer.clear();
    } else {
        additions_ += added > 0 ? 1 : 0;
        output_changed();
    }
}

void Stream::Machine::transport_ready(Events ready) {
    const Hold hold{*this};
    if (leave_to_parent()) {
        return;
    }
    if (has(ready, Events::write)) {
        blocked_ = false;
        schedule();
    }
    if (has(ready, Events::read) && reading()) {
        closing() ? discard_input() : receive();
        if (!blocked_ && deferred_.pending() && deferred_.loop().pending_count() > long_backlog) {
            send();
        }
    }
}

void Stream::Machine::on_deferred() {
    const Hold hold{*this};
    if (leave_to_parent()) {
        return;
    }
    try {
        advance();
    } catch (...) {
        schedule();
        throw;
    }
}

void Stream::Machine::end_with_loop() noexcept {
    const Hold hold{*this};
    try {
        if (!inherited_and_unused()) {
            flush();
        }
    } catch (...) {
        // What is left is dropped in any case.
    }
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): the analyser does not follow the count
    abort();
}

// A child that tidies up must not send the parent's output again, or shut its connection down.
bool Stream::Machine::inherited_and_unused() const noexcept {
    return used_at_fork_count_ != fork_count();
}

bool Stream::Machine::leave_to_parent() noexcept {
    const bool parents = owner_ == Owner::loop && inherited_and_unused();
    if (parents) {
        abort();
    }
    return parents;
}

void Stream::Machine::schedule() noexcept {
    if (owner_ == Owner::handle) {
        used_at_fork_count_ = fork_count();
    }
    deferred_.schedule();
}

// Any handler may close or abort the stream, so each step checks for itself whether it applies.
void Stream::Machine::advance() {
    sent_early_ = false;
    if (!established() && !blocked_ && !error_) {
        establish();
    }
    if (std::exchange(owed_.connect, false) && !closing()) {
        handlers_.connect();
    }
    if (owed_.data) {
        deliver_input();
    }
    if (owed_.end) {
        deliver_end();
    }
    if (!blocked_) {
        send();
    }
    if (owed_.drain) {
        deliver_drain();
    }
    if (output_state_ != Output::open || input_ended()) {
        send_end();
    }
    if (input_state_ == Input::draining) {
        read_after_failure();
    }
    if (passing_) {
        fail_if_descriptors_pile_up();
    }
    if (transport_ && lingering() && !complete()) {
        note_in_flight();
    }
    if (transport_) {
        error_ || complete() ? finish() : update_waits();
    }
}

void Stream::Machine::establish() {
    const Outcome outcome = transport_->establish();
    blocked_ = outcome.status == Outcome::blocked;
    if (outcome.status == Outcome::failed) {
        fail(outcome.error);
    } else if (!blocked_) {
        input_state_ = Input::open;
        traits_ = transport_->traits();
        owed_.connect = true;
        write_timer_.stop();
    }
}

void Stream::Machine::receive() {
    const Outcome outcome = read_input();
    note_read_status(outcome);
    if (outcome.bytes == 0) {
        return;
    }
    if (input_room() == 0) {
        schedule();
    }
    owed_.data = true;
    if (read_timer_.active() || read_timer_.pending()) {
        read_timer_.postpone(options_.read_timeout);
    }
    deliver_input();
}

void Stream::Machine::discard_input() {
    Buffer discarded;
    const Outcome outcome = transport_->read(discarded, send_budget);
    if (outcome.status == Outcome::failed && end_sent() && transport_->in_flight() == 0U) {
        // The peer has everything, and how it leaves is of no interest any more.
        stop_lingering();
        schedule();
        return;
    }
    note_read_status(outcome);
    if (outcome.bytes > 0 && lingering()) {
        read_timer_.postpone(linger_silence);
    }
}

void Stream::Machine::note_read_status(const Outcome& outcome) noexcept {
    if (outcome.status == Outcome::end) {
        input_state_ = closing() ? Input::stopped : Input::ended;
        owed_.end = true;
        schedule();
    } else if (outcome.status == Outcome::failed) {
        fail(outcome.error);
    }
}

void Stream::Machine::deliver_input() {
    if (reading_paused_ || closing()) {
        return;
    }
    owed_.data = false;
    if (input_.empty() || input_.size() < options_.read_low) {
        return;
    }
    // Congestion alone is no reason to stop reading: two peers that each sent much before reading
    // would wait for each other forever.
    const bool was_congested = congested();
    const unsigned former_additions = additions_;
    const std::size_t offered = input_.size();
    const Handler<Buffer&> handler = handlers_.data;
    handler(input_);
    // A handler that pauses and resumes while it waits for more must not get the same input again.
    if (owed_.data && input_.size() == offered && handler == handlers_.data) {
        owed_.data = false;
    }
    if (was_congested && congested() && additions_ != former_additions) {
        congestion_ = Congestion::throttled;
        schedule();
    }
}

void Stream::Machine::deliver_end() {
    if (!reading_paused_ && !closing() && !owed_.data) {
        owed_.end = false;
        handlers_.end();
    }
}

// Returns whether any bytes were taken.
bool Stream::Machine::send() {
    // A rest that is smaller than the budget is not worth a turn of its own.
    const std::size_t budget = output_.size() < 2 * send_budget ? 2 * send_budget : send_budget;
    std::size_t sent = 0;
    while (sending() && (transport_has_bytes_ || !output_.empty())) {
        const Outcome outcome = passing_ ? write_among_descriptors(budget - sent)
                                         : transport_->write(output_, budget - sent);
        sent += outcome.bytes;
        transport_has_bytes_ = outcome.status == Outcome::blocked;
        blocked_ =
            transport_has_bytes_ || (!output_.empty() && (outcome.bytes == 0 || sent >= budget));
        if (outcome.status == Outcome::failed) {
            fail_sending(outcome.error);
        }
        if (blocked_) {
            break;
        }
    }
    if (sent == 0) {
        return false;
    }
    has_sent_ = true;
    owed_.drain = true;
    write_timer_.stop();
    return true;
}

void Stream::Machine::deliver_drain() {
    owed_.drain = false;
    if (!handlers_.drain || output_.size() > options_.write_low || closing() || error_) {
        return;
    }
    // What the handler writes waits for the next iteration. Otherwise it and a fast peer could keep
    // the loop to themselves.
    const bool was_blocked = std::exchange(blocked_, true);
    handlers_.drain();
    blocked_ = was_blocked || !output_.empty();
}

void Stream::Machine::send_end() {
    if (!sending() || blocked_ || transport_has_bytes_ || !output_.empty()) {
        return;
    }
    if (input_ended() && !owed_.end && !handlers_.end && !reading_paused_) {
        close();
    }
    if (output_state_ == Output::open) {
        return;
    }
    has_sent_ = has_sent_ || transport_->in_flight() > 0U;
    const Outcome outcome = transport_->shutdown();
    blocked_ = outcome.status == Outcome::blocked;
    if (outcome.status == Outcome::failed) {
        fail_sending(outcome.error);
    } else if (outcome.status == Outcome::done) {
        output_state_ = closing() ? Output::lingering : Output::ended;
        write_timer_.stop();
    }
}

void Stream::Machine::fail_sending(std::error_code error) noexcept {
    // A program that has read enough closes its input, and may have its answer still to write.
    if (error == std::errc::broken_pipe && traits_.separate_input && !closing()) {
        output_refused_ = true;
        output_state_ = Output::ended;
        output_.clear();
        schedule();
        return;
    }
    if (input_state_ == Input::open && (handlers_.data || !traits_.reads_on_demand)) {
        input_state_ = Input::draining;
    }
    fail(error);
}

// A peer that refuses more data has often said why.
void Stream::Machine::read_after_failure() {
    std::size_t total = 0;
    while (input_state_ == Input::draining && transport_ && !closing() && input_room() > 0) {
        const Outcome outcome = read_input();
        total += outcome.bytes;
        if (outcome.status != Outcome::done || outcome.bytes == 0 ||
            total >= read_after_failure_limit) {
            input_state_ = Input::stopped;
        }
        if (outcome.bytes > 0) {
            owed_.data = true;
            deliver_input();
        }
    }
    input_state_ = Input::stopped;
}

void Stream::Machine::stop_lingering() noexcept {
    if (input_state_ == Input::open) {
        input_state_ = Input::stopped;
    }
}

bool Stream::Machine::complete() const noexcept {
    if (!established()) {
        return closing() && output_.empty();
    }
    if (!lingering()) {
        return end_sent() && input_ended() && !owed_.end;
    }
    return input_state_ != Input::open || !has_sent_;
}

void Stream::Machine::fail(std::error_code error) noexcept {
    if (!error_ && transport_) {
        error_ = error;
        schedule();
    }
}

void Stream::Machine::finish() {
    const Handler<std::error_code> on_close = std::move(handlers_.close);
    // The other handlers may own what on_close still needs.
    const Handlers others = std::exchange(handlers_, {});
    abort();
    on_close(failure()); // NOLINT(clang-analyzer-cplusplus.NewDelete): the caller has a Hold
}

// The caller must have a Hold.
std::unique_ptr<Transport> Stream::Machine::detach() noexcept {
    deferred_.stop();
    read_timer_.stop();
    write_timer_.stop();
    std::unique_ptr<Transport> transport = std::move(transport_);
    if (transport) {
        transport->set_client(nullptr);
    }
    if (std::exchange(owner_, Owner::handle) == Owner::loop) {
        --references_;
    }
    const Handlers dropped = std::exchange(handlers_, {});
    return transport;
}

} // namespace evloom::net
