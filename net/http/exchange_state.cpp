#include "net/http/exchange_state.hpp"

#include "net/http/session.hpp"

namespace evloom::net::http::serving {

void ExchangeState::Disown::operator()(ExchangeState* state) const noexcept {
    state->disowned_ = true;
    if (!state->has_handles()) {
        delete state;
    }
}

void ExchangeState::drop_handle() noexcept {
    if (--handles_ > 0) {
        return;
    }
    if (disowned_) {
        delete this;
    } else if (session == nullptr) {
        body.clear();
    } else {
        changed();
    }
}

void ExchangeState::changed() const noexcept {
    if (session != nullptr) {
        session->schedule();
    }
}

void ExchangeState::fail(std::error_code cause) noexcept {
    if (!std::exchange(now.failed, true)) {
        error_ = cause;
    }
}

void ExchangeState::buffer_changed(Buffer&, std::size_t, std::size_t removed) noexcept {
    if (removed > 0) {
        changed();
    }
}

} // namespace evloom::net::http::serving
