#include "net/http/session.hpp"

#include <stdexcept>

namespace evloom::net::http {
namespace {

using serving::Record;
using Stage = Record::Stage;

/// The session that is to get a new reply; null if the client is gone.
serving::Session* session_for_reply(const Record& record, int status) {
    if (status < 200 || status > 999) {
        throw std::invalid_argument{"evloom: an HTTP reply cannot have the status " +
                                    std::to_string(status)};
    }
    if (record.now.stage == Stage::unanswered) {
        return record.live();
    }
    if (!record.now.failed && !record.now.threw) {
        throw std::logic_error{"evloom: the HTTP request has a reply already"};
    }
    return nullptr;
}

/// The session that takes more of the reply, which is begun if need be.
serving::Session* session_for_body(const Record& record) {
    if (record.live() != nullptr && record.now.stage == Stage::unanswered) {
        record.live()->begin_reply(200, Exchange::unknown_length);
    }
    return record.now.stage == Stage::replying ? record.live() : nullptr;
}

template <typename... Args>
void set_handler(Record& record, Handler<Args...>& slot, Handler<Args...> handler) noexcept {
    if (record.session != nullptr) {
        record.now.has_handlers = true;
        slot = std::move(handler);
    }
}

void want_body(Record& record) noexcept {
    record.now.body_wanted = true;
    record.changed();
}

/// Waits until anything happens to an exchange.
class Change : public std::suspend_always {
public:
    explicit Change(Record& record) noexcept : record_{record} {}
    void await_suspend(Continuation task) noexcept { record_.waiters.push(waiter_, task); }

private:
    Record& record_;
    coro::Waiter waiter_;
};

// Each of these tasks has a handle, which keeps the record.

Task<Result<std::size_t>> read_body(Exchange exchange, Record& record, Buffer& into,
                                    std::size_t most) {
    want_body(record);
    while (record.body.empty() && !record.now.body_complete && !exchange.closed()) {
        co_await Change{record};
    }
    if (!record.body.empty()) {
        co_return into.splice(record.body, most);
    }
    if (record.now.body_complete) {
        co_return make_error_code(net::Error::end_of_data);
    }
    co_return record.now.failed ? record.failure() : serving::cancellation();
}

template <typename Bytes>
Task<Result<>> send_body(Exchange exchange, Record& record, Bytes bytes) {
    const bool welcome = exchange.write(bytes);
    const auto replying = [&] {
        return record.live() != nullptr && record.now.stage == Stage::replying;
    };
    if (!welcome && replying()) {
        do {
            co_await Change{record};
        } while (replying() && record.live()->congested());
    } else if (!welcome && !record.now.failed) {
        co_return std::make_error_code(std::errc::broken_pipe);
    }
    co_return record.failure();
}

Task<Result<>> wait_for_close(Exchange exchange, Record& record) {
    while (!exchange.closed()) {
        co_await Change{record};
    }
    co_return record.failure();
}

} // namespace

Exchange::Exchange(Record& record) noexcept : record_{&record} {
    record.add_handle();
}

Exchange::Exchange(const Exchange& other) noexcept : record_{other.record_} {
    if (record_ != nullptr) {
        record_->add_handle();
    }
}

// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it goes through a copy
Exchange& Exchange::operator=(const Exchange& other) noexcept {
    *this = Exchange{other};
    return *this;
}

Exchange& Exchange::operator=(Exchange&& other) noexcept {
    Exchange taken{std::move(other)};
    std::swap(record_, taken.record_);
    return *this;
}

Exchange::~Exchange() {
    if (record_ != nullptr) {
        record_->drop_handle();
    }
}

std::string_view Exchange::method() const noexcept {
    return record_->method;
}

std::string_view Exchange::target() const noexcept {
    return record_->target_text;
}

std::string_view Exchange::path() const noexcept {
    return record_->target.path();
}

std::string_view Exchange::parameter(std::string_view name) const {
    if (record_->parameters) {
        for (const serving::Parameter& known : *record_->parameters) {
            if (known.name == name) {
                return known.value_in(record_->target);
            }
        }
    }
    throw std::invalid_argument{"evloom: the HTTP route has no parameter {" + std::string{name} +
                                '}'};
}

std::string_view Exchange::query() const noexcept {
    return record_->target.query();
}

std::optional<std::string> Exchange::query(std::string_view name) const {
    for (auto& [key, value] : parse_form(query())) {
        if (key == name) {
            return std::move(value);
        }
    }
    return std::nullopt;
}

std::string_view Exchange::host() const noexcept {
    const std::string_view authority = record_->target.authority();
    return authority.empty() ? headers().get("Host").value_or("") : authority;
}

int Exchange::version() const noexcept {
    return record_->version;
}

const Headers& Exchange::headers() const noexcept {
    return record_->headers;
}

const Headers& Exchange::trailers() const noexcept {
    return record_->trailers;
}

const Address& Exchange::peer_address() const noexcept {
    return record_->peer;
}

Transport* Exchange::transport() const noexcept {
    return closed() ? nullptr : record_->session->transport();
}

Buffer& Exchange::body() const noexcept {
    return record_->body;
}

bool Exchange::body_complete() const noexcept {
    return record_->now.body_complete;
}

void Exchange::on_data(Handler<Buffer&> handler) const noexcept {
    record_->now.data_due = !record_->body.empty();
    want_body(*record_);
    set_handler(*record_, record_->handlers.data, std::move(handler));
}

void Exchange::on_end(Handler<> handler) const noexcept {
    record_->now.end_due = record_->now.body_complete;
    want_body(*record_);
    set_handler(*record_, record_->handlers.end, std::move(handler));
}

void Exchange::pause_reading() const noexcept {
    record_->now.paused = true;
    record_->changed();
}

void Exchange::resume_reading() const noexcept {
    if (std::exchange(record_->now.paused, false)) {
        record_->now.data_due = !record_->body.empty();
        record_->changed();
    }
}

Task<Result<std::size_t>> Exchange::read(Buffer& into, std::size_t most) const {
    return read_body(*this, *record_, into, most);
}

Headers& Exchange::reply_headers() const noexcept {
    return record_->reply_headers;
}

void Exchange::reply(int status, std::string_view body) const {
    if (serving::Session* session = session_for_reply(*record_, status)) {
        session->reply(status, body);
    }
}

void Exchange::reply(int status, Buffer& body) const {
    if (serving::Session* session = session_for_reply(*record_, status)) {
        session->reply(status, body);
    }
    body.clear();
}

void Exchange::inform(int status, const Headers& headers) const {
    if (status < 102 || status > 199) {
        throw std::invalid_argument{"evloom: an interim HTTP reply cannot have the status " +
                                    std::to_string(status)};
    }
    if (serving::Session* session = session_for_reply(*record_, 200)) {
        session->inform(status, headers);
    }
}

void Exchange::begin_reply(int status, std::uint64_t length) const {
    if (serving::Session* session = session_for_reply(*record_, status)) {
        session->begin_reply(status, length);
    }
}

bool Exchange::write(std::string_view bytes) const {
    serving::Session* const session = session_for_body(*record_);
    return session != nullptr && session->write(bytes);
}

bool Exchange::write(Buffer& bytes) const {
    serving::Session* const session = session_for_body(*record_);
    const bool welcome = session != nullptr && session->write(bytes);
    bytes.clear();
    return welcome;
}

void Exchange::on_drain(Handler<> handler) const noexcept {
    set_handler(*record_, record_->handlers.drain, std::move(handler));
}

Task<Result<>> Exchange::send(std::string_view bytes) const {
    return send_body<std::string_view>(*this, *record_, bytes);
}

Task<Result<>> Exchange::send(Buffer& bytes) const {
    return send_body<Buffer&>(*this, *record_, bytes);
}

void Exchange::end(const Headers& trailers) const {
    if (serving::Session* session = session_for_body(*record_)) {
        session->end_reply(trailers);
    }
}

Stream Exchange::upgrade(std::string_view protocol, const StreamOptions& options) const {
    serving::Session* const session = session_for_reply(*record_, 200);
    if (session == nullptr) {
        return {};
    }
    if (!body_complete()) {
        throw std::logic_error{"evloom: an HTTP upgrade must wait for the end of the request"};
    }
    return session->upgrade(protocol, options);
}

void Exchange::abort() const noexcept {
    if (record_->live() != nullptr && record_->now.stage != Stage::replied) {
        record_->live()->cut(serving::cancellation());
    }
}

void Exchange::on_close(Handler<std::error_code> handler) const noexcept {
    set_handler(*record_, record_->handlers.close, std::move(handler));
}

Task<Result<>> Exchange::wait_closed() const {
    return wait_for_close(*this, *record_);
}

bool Exchange::closed() const noexcept {
    return record_->session == nullptr;
}

} // namespace evloom::net::http
