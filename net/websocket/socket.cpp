#include "net/http/guard_layer.hpp"
#include "net/websocket/socket_state.hpp"

#include <evloom/hold.hpp>

namespace evloom::net::websocket {
namespace {

void require_whole_message(std::optional<Type> unfinished) {
    if (unfinished) {
        throw std::logic_error{"evloom: a WebSocket message in fragments has yet to be finished"};
    }
}

} // namespace

Socket::Socket(SocketState* state) noexcept : state_{state} {
    if (state_ != nullptr) {
        ++state_->handles_;
        state_->retain();
    }
}

Socket::~Socket() {
    if (state_ != nullptr) {
        const Hold hold{*state_, adopt_reference};
        if (--state_->handles_ == 0) {
            state_->send_close(std::uncaught_exceptions() > 0 ? 1011 : 1000, {});
            state_->drop_messages();
            state_->silence();
        }
    }
}

SocketState& Socket::state() const {
    if (state_ == nullptr) {
        throw std::logic_error{"evloom: the WebSocket handle is empty"};
    }
    return *state_;
}

void Socket::on_message(Handler<const Message&> handler) const {
    state().set_handler(&SocketState::Handlers::message, handler);
}

void Socket::on_pong(Handler<std::string_view> handler) const {
    state().set_handler(&SocketState::Handlers::pong, handler);
}

void Socket::on_drain(Handler<> handler) const {
    state().set_handler(&SocketState::Handlers::drain, handler);
}

void Socket::on_close(Handler<const Closure&> handler) const {
    state().set_handler(&SocketState::Handlers::close, handler);
}

void Socket::pause_reading() const {
    state().paused_ = true;
}

void Socket::resume_reading() const {
    state().paused_ = false;
    state_->schedule();
}

bool Socket::write(std::string_view bytes, Type type) const {
    require_whole_message(state().unfinished_);
    return write_fragment(bytes, type, true);
}

[[gnu::flatten]] bool Socket::write(const Message& message) const {
    require_whole_message(state().unfinished_);
    return state_->write(SocketState::frame_of(message));
}

bool Socket::write_fragment(std::string_view bytes, Type type, bool last) const {
    std::optional<Type>& unfinished = state().unfinished_;
    if (unfinished != type) {
        require_whole_message(unfinished);
    }
    Utf8Checker text = state_->unfinished_text_;
    if (type == Type::text && !text.add(bytes, last)) {
        throw std::invalid_argument{"evloom: the text of a WebSocket message is not UTF-8"};
    }
    const bool welcome =
        state_->write({unfinished ? Opcode::continuation : opcode_for(type), bytes, last});
    unfinished = last ? std::nullopt : std::optional{type};
    state_->unfinished_text_ = text;
    return welcome;
}

bool Socket::ping(std::string_view bytes) const {
    if (bytes.size() > short_payload) {
        throw std::invalid_argument{"evloom: a WebSocket ping takes at most 125 bytes"};
    }
    return state().write({Opcode::ping, bytes});
}

void Socket::close(int code, std::string_view reason) const {
    if (!may_be_sent(code)) {
        throw std::invalid_argument{"evloom: a WebSocket cannot be closed with the code " +
                                    std::to_string(code)};
    }
    if (reason.size() > short_payload - 2 || !is_utf8(reason)) {
        throw std::invalid_argument{
            "evloom: the reason for closing a WebSocket must be at most 123 bytes of UTF-8"};
    }
    state().close(code, reason);
}

void Socket::abort() const {
    const Hold hold{state()};
    state_->abort();
}

const Closure& Socket::closure() const {
    return state().closure_;
}

bool Socket::open() const {
    return state().open();
}

std::size_t Socket::unsent() const {
    return state().output_.size();
}

std::string_view Socket::subprotocol() const {
    return state().subprotocol_;
}

Transport* Socket::transport() const {
    const http::GuardLayer* const guard = http::GuardLayer::of(state().stream_);
    return guard != nullptr ? &guard->lower() : nullptr;
}

Socket::Receive Socket::receive() const {
    return Receive{*this};
}

bool Socket::Receive::await_ready() const {
    SocketState& state = socket_.state();
    state.receiving_ = true;
    return state.has_messages() ? state.deliverable() && state.receivers_.empty()
                                : state.phase_ >= SocketState::Phase::ending;
}

void Socket::Receive::await_suspend(Continuation task) {
    SocketState& state = socket_.state();
    state.receivers_.push(waiter_, task);
    if (state.has_messages()) {
        state.schedule();
    }
}

Result<Message> Socket::Receive::await_resume() const {
    SocketState& state = socket_.state();
    if (std::exchange(state.has_next_, false)) {
        state.schedule();
        return std::move(state.next_);
    }
    if (state.closure_.error) {
        return state.closure_.error;
    }
    const bool ended = state.phase_ >= SocketState::Phase::ending;
    return ended ? make_error_code(net::Error::end_of_data) : cancellation();
}

Socket::Send::Send(const Socket& socket, std::size_t size, bool welcome) : size_{size} {
    SocketState& state = socket.state();
    if (welcome) {
        return;
    }
    if (state.open()) {
        socket_ = socket;
        state.awaited_output_ += size;
    } else {
        error_ = state.failure() ? state.failure() : std::make_error_code(std::errc::broken_pipe);
    }
}

Socket::Send::~Send() {
    if (socket_) {
        socket_.state_->awaited_output_ -= size_;
    }
}

bool Socket::Send::await_ready() const noexcept {
    return !socket_ || !socket_.state_->stream_.congested();
}

void Socket::Send::await_suspend(Continuation task) noexcept {
    socket_.state_->senders_.push(waiter_, task);
}

Result<> Socket::Send::await_resume() const noexcept {
    return socket_ ? socket_.state_->failure() : error_;
}

Socket::Send Socket::send(std::string_view bytes, Type type) const {
    return {*this, bytes.size(), write(bytes, type)};
}

Socket::Send Socket::send(const Message& message) const {
    return {*this, message.data().size(), write(message)};
}

Socket::Send Socket::send_fragment(std::string_view bytes, Type type, bool last) const {
    return {*this, bytes.size(), write_fragment(bytes, type, last)};
}

Task<Result<>> Socket::wait_closed() const {
    // The task keeps a handle, since it may outlast this one.
    return [](Socket socket) -> Task<Result<>> {
        SocketState& state = socket.state();
        state.receiving_ = false;
        state.schedule();
        co_await state.gone_.wait();
        co_return state.closure_.error;
    }(*this);
}

} // namespace evloom::net::websocket
