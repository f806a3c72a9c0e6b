#include "net/http/record.hpp"

#include "net/http/session.hpp"

namespace evloom::net::http::serving {

void Record::Disown::operator()(Record* record) const noexcept {
    record->disowned_ = true;
    if (!record->has_handles()) {
        delete record;
    }
}

void Record::take_request(wire::Head& head) {
    if (method != head.method) {
        method = head.method;
    }
    target_text = head.target;
    version = head.version;
    std::swap(headers, head.headers);
}

void Record::drop_handle() noexcept {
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

void Record::changed() const noexcept {
    if (session != nullptr) {
        session->schedule();
    }
}

void Record::fail(std::error_code cause) noexcept {
    if (!std::exchange(now.failed, true)) {
        error_ = cause;
    }
}

void Record::buffer_changed(Buffer&, std::size_t, std::size_t removed) noexcept {
    if (removed > 0) {
        changed();
    }
}

} // namespace evloom::net::http::serving
