#include "net/http/session.hpp"

#include <stdexcept>

namespace evloom::net::http {
namespace {

using serving::ExchangeState;
using Stage = ExchangeState::Stage;

/// The session that is to get a new reply; null if the client is gone.
serving::Session* session_for_reply(const ExchangeState& state, int status) {
    if (status < 200 || status > 999) {
        throw std::invalid_argument{"evloom: an HTTP reply cannot have the status " +
                                    std::to_string(status)};
    }
    if (state.now.stage == Stage::unanswered) {
        return state.live();
    }
    if (!state.now.failed && !state.now.threw) {
        throw std::logic_error{"evloom: the HTTP request has a reply already"};
    }
    return nullptr;
}

/// The session that takes more of the reply, which is begun if need be.
serving::Session* session_for_body(const ExchangeState& state) {
    if (state.live() != nullptr && state.now.stage == Stage::unanswered) {
        state.live()->begin_reply(200, Exchange::unknown_length);
    }
    return state.now.stage == Stage::replying ? state.live() : nullptr;
}

template <typename... Args>
void set_handler(ExchangeState& state, Handler<Args...>& slot, Handler<Args...> handler) noexcept {
    if (state.session != nullptr) {
        state.now.has_handlers = true;
        slot = std::move(handler);
    }
}

void want_body(ExchangeState& state) noexcept {
    state.now.body_wanted = true;
    state.changed();
}

/// Waits until anything happens to an exchange.
class NextChange : public std::suspend_always {
public:
    explicit NextChange(ExchangeState& state) noexcept : state_{state} {}
    void await_suspend(Continuation task) noexcept { state_.waiters.push(waiter_, task); }

private:
    ExchangeState& state_;
    coro::Waiter waiter_;
};

// Each of these tasks has a handle, which keeps the state alive.

Task<Result<std::size_t>> read_body(Exchange exchange, ExchangeState& state, Buffer& into,
                                    std::size_t most) {
    want_body(state);
    while (state.body.empty() && !state.now.body_complete && !exchange.closed()) {
        co_await NextChange{state};
    }
    if (!state.body.empty()) {
        co_return into.splice(state.body, most);
    }
    if (state.now.body_complete) {
        co_return make_error_code(net::Error::end_of_data);
    }
    co_return state.now.failed ? state.failure() : serving::cancellation();
}

Task<Result<>> send_body(Exchange exchange, ExchangeState& state, Buffer bytes) {
    const std::size_t size = bytes.size_in_memory();
    const bool welcome = exchange.write(bytes);
    const auto replying = [&] {
        return state.live() != nullptr && state.now.stage == Stage::replying;
    };
    if (!welcome && replying()) {
        // The wait is for the next drain, since another task may congest the connection again
        // before this task resumes.
        const AwaitedBytes::Share share{state.awaited_bytes, size};
        for (const unsigned drains = state.drains; replying() && state.drains == drains;) {
            co_await NextChange{state};
        }
    } else if (!welcome && !state.now.failed) {
        co_return std::make_error_code(std::errc::broken_pipe);
    }
    co_return state.failure();
}

Task<Result<>> wait_for_close(Exchange exchange, ExchangeState& state) {
    while (!exchange.closed()) {
        co_await NextChange{state};
    }
    co_return state.failure();
}

} // namespace

Exchange::Exchange(ExchangeState& state) noexcept : state_{&state} {
    state.add_handle();
}

Exchange::Exchange(const Exchange& other) noexcept : state_{other.state_} {
    if (state_ != nullptr) {
        state_->add_handle();
    }
}

Exchange::~Exchange() {
    if (state_ != nullptr) {
        state_->drop_handle();
    }
}

std::string_view Exchange::method() const noexcept {
    return state_->method;
}

std::string_view Exchange::target() const noexcept {
    return state_->target_text;
}

std::string_view Exchange::path() const noexcept {
    return state_->target.path();
}

std::string_view Exchange::parameter(std::string_view name) const {
    if (state_->parameters) {
        for (const serving::Parameter& known : *state_->parameters) {
            if (known.name == name) {
                return known.value_in(state_->target);
            }
        }
    }
    throw std::invalid_argument{"evloom: the HTTP route has no parameter {" + std::string{name} +
                                '}'};
}

std::string_view Exchange::query() const noexcept {
    return state_->target.query();
}

std::string_view Exchange::host() const noexcept {
    return state_->host();
}

int Exchange::version() const noexcept {
    return state_->version;
}

const Headers& Exchange::headers() const noexcept {
    return state_->headers;
}

const Headers& Exchange::trailers() const noexcept {
    return state_->trailers;
}

const Address& Exchange::peer_address() const noexcept {
    return state_->peer;
}

Transport* Exchange::transport() const noexcept {
    return closed() ? nullptr : state_->session->transport();
}

Buffer& Exchange::body() const noexcept {
    return state_->body;
}

bool Exchange::body_complete() const noexcept {
    return state_->now.body_complete;
}

void Exchange::on_data(Handler<Buffer&> handler) const noexcept {
    state_->now.data_due = !state_->body.empty();
    want_body(*state_);
    set_handler(*state_, state_->handlers.data, std::move(handler));
}

void Exchange::on_end(Handler<> handler) const noexcept {
    state_->now.end_due = state_->now.body_complete;
    want_body(*state_);
    set_handler(*state_, state_->handlers.end, std::move(handler));
}

void Exchange::pause_reading() const noexcept {
    state_->now.paused = true;
    state_->changed();
}

void Exchange::resume_reading() const noexcept {
    if (std::exchange(state_->now.paused, false)) {
        state_->now.data_due = !state_->body.empty();
        state_->changed();
    }
}

Task<Result<std::size_t>> Exchange::read(Buffer& into, std::size_t most) const {
    return read_body(*this, *state_, into, most);
}

Headers& Exchange::reply_headers() const noexcept {
    return state_->reply_headers;
}

void Exchange::reply(int status, std::string_view body) const {
    if (serving::Session* session = session_for_reply(*state_, status)) {
        session->reply(status, body);
    }
}

void Exchange::reply(int status, Buffer& body) const {
    if (serving::Session* session = session_for_reply(*state_, status)) {
        session->reply(status, body);
    }
    body.clear();
}

void Exchange::inform(int status, const Headers& headers) const {
    if (status < 102 || status > 199) {
        throw std::invalid_argument{"evloom: an interim HTTP reply cannot have the status " +
                                    std::to_string(status)};
    }
    if (serving::Session* session = session_for_reply(*state_, 200)) {
        session->inform(status, headers);
    }
}

void Exchange::begin_reply(int status, std::uint64_t length) const {
    if (serving::Session* session = session_for_reply(*state_, status)) {
        session->begin_reply(status, length);
    }
}

bool Exchange::write(std::string_view bytes) const {
    serving::Session* const session = session_for_body(*state_);
    return session != nullptr && session->write(bytes);
}

bool Exchange::write(Buffer& bytes) const {
    serving::Session* const session = session_for_body(*state_);
    const bool welcome = session != nullptr && session->write(bytes);
    bytes.clear();
    return welcome;
}

void Exchange::on_drain(Handler<> handler) const noexcept {
    set_handler(*state_, state_->handlers.drain, std::move(handler));
}

Task<Result<>> Exchange::send(std::string_view bytes) const {
    return send_body(*this, *state_, Buffer{bytes});
}

Task<Result<>> Exchange::send(Buffer& bytes) const {
    return send_body(*this, *state_, std::move(bytes));
}

void Exchange::end(const Headers& trailers) const {
    if (serving::Session* session = session_for_body(*state_)) {
        session->end_reply(trailers);
    }
}

Stream Exchange::upgrade(std::string_view protocol, const StreamOptions& options) const {
    serving::Session* const session = session_for_reply(*state_, 200);
    if (session == nullptr) {
        return {};
    }
    if (!body_complete()) {
        throw std::logic_error{"evloom: an HTTP upgrade must wait for the end of the request"};
    }
    return session->upgrade(protocol, options);
}

void Exchange::abort() const noexcept {
    if (state_->live() != nullptr && state_->now.stage != Stage::replied) {
        state_->live()->cut(serving::cancellation());
    }
}

void Exchange::on_close(Handler<std::error_code> handler) const noexcept {
    set_handler(*state_, state_->handlers.close, std::move(handler));
}

Task<Result<>> Exchange::wait_closed() const {
    return wait_for_close(*this, *state_);
}

bool Exchange::closed() const noexcept {
    return state_->session == nullptr;
}

} // namespace evloom::net::http
