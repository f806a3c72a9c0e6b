#include "net/http_client/call_state.hpp"

namespace evloom::net::http::calling {

void Origin::wake_first() noexcept {
    if (!waiting.empty()) {
        waiting.front().schedule();
    }
}

ClientConnection::ClientConnection(Pool& pool, Origin& origin, Stream stream)
    : pool_{pool}, origin_{origin.shared_from_this()}, stream_{std::move(stream)},
      machine_{stream_.input(), stream_.output(), {pool.options().limits.head, Limits::unlimited}} {
    machine_.set_tolerance(wire::Tolerance::repair);
    stream_.on_connect([this] {
        established = true;
        notify_owner();
    });
    stream_.on_data([this](Buffer&) { notify_owner(); });
    stream_.on_end([this] {
        machine_.end_input();
        notify_owner();
    });
    stream_.on_close([this](std::error_code) { notify_owner(); });
    ++origin_->connections;
}

ClientConnection::~ClientConnection() {
    if (stream_) {
        stream_.abort();
    }
    ListHook<InOrigin>::unlink();
    --origin_->connections;
    origin_->wake_first();
}

void ClientConnection::notify_owner() {
    call != nullptr ? call->advance() : pool_.close(*this);
}

void ClientConnection::report_drain(bool wanted) {
    stream_.on_drain(wanted ? Handler<>{[this] { notify_owner(); }} : Handler<>{});
}

std::size_t ClientConnection::backlog() const noexcept {
    const Transport* transport = stream_.transport();
    return stream_.output().size() + (transport ? transport->in_flight().value_or(0) : 0);
}

// After an early reply, the rest of the request may still be in the output.
bool ClientConnection::reusable() const noexcept {
    return machine_.ready() && stream_.writable() && !stream_.input_ended() &&
           stream_.output().empty() && !GuardLayer::of(stream_)->inherited();
}

// A read, and not a poll, since TLS may have sent a record without data, such as a session ticket.
bool ClientConnection::is_quiet() {
    Buffer unasked;
    const Outcome outcome = stream_.transport()->read(unasked, 1);
    return outcome.bytes == 0 &&
           (outcome.status == Outcome::blocked || outcome.status == Outcome::done);
}

void ClientConnection::read_arrived() {
    // More than a socket holds, and an end to reading from a server that keeps up.
    constexpr std::size_t most = 32 * 1024 * 1024;
    if (stream_.state() == Stream::State::open &&
        GuardLayer::of(stream_)->read_arrived(stream_.input(), most).status == Outcome::end) {
        machine_.end_input();
    }
}

void ClientConnection::send_close_notify() noexcept {
    if (origin_->endpoint.secure && stream_.writable()) {
        stream_.transport()->shutdown();
    }
}

} // namespace evloom::net::http::calling
