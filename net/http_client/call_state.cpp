#include "net/http_client/call_state.hpp"

#include "net/http/syntax.hpp"
#include "net/socket/shortage.hpp"

#include <evloom/loop.hpp>

namespace evloom::net::http::calling {
namespace {

using wire::Step;

/// No event tells that a slow server has taken a little, so the backlog is looked at this many
/// times within the silence timeout.
constexpr unsigned ticks_of_silence = 4;
constexpr StreamOptions upload_limits{};

constexpr std::array<std::string_view, 9> known_methods{
    "GET", "POST", "HEAD", "PUT", "DELETE", "PATCH", "OPTIONS", "TRACE", "CONNECT"};

/// Whether the target leaves no doubt where it ends in the request's first line.
bool is_sendable(std::string_view target) noexcept {
    return !target.empty() && std::ranges::none_of(target, [](char letter) {
        return letter == ' ' || wire::is_control(letter);
    });
}

/// Whether the body has a transfer coding besides the chunks that the machine removes.
bool stays_coded(const wire::Head& head) noexcept {
    if (head.framing == wire::Framing::none || head.framing == wire::Framing::length) {
        return false;
    }
    unsigned codings = 0;
    for (auto [name, list] : head.headers) {
        while (!list.empty() && equal_ignoring_case(name, "Transfer-Encoding")) {
            codings +=
                wire::is_real_coding(wire::without_blanks(wire::take_until(list, ','))) ? 1 : 0;
        }
    }
    return codings > (head.framing == wire::Framing::chunked ? 1U : 0U);
}

/// Returns a reply's fields or trailers without those that Headers::add() refuses. A reply may have
/// any Host, and codings that do not change its body.
Headers without_refused_fields(Headers fields, bool chunked) {
    if (!std::ranges::all_of(fields.get_all("Host"), wire::is_host)) {
        fields.remove("Host");
    }
    const auto is_refused = [](const Field& field) {
        return equal_ignoring_case(field.name, "Transfer-Encoding") &&
               !equal_ignoring_case(field.value, "chunked");
    };
    if (std::ranges::any_of(fields, is_refused)) {
        fields.remove("Transfer-Encoding");
        if (chunked) {
            fields.add("Transfer-Encoding", "chunked");
        }
    }
    return fields;
}

} // namespace

CallState::CallState(const std::shared_ptr<Pool>& pool, ClientRequest&& request)
    : pool_{pool}, request_{std::move(request)}, body_ended_{!request_.streamed},
      next_step_{pool->loop(), [this] { error_ ? deadline_.start_at(TimePoint{}) : advance(); },
                 [this] {
                     const std::shared_ptr<CallState> self = self_;
                     drop();
                 }},
      deadline_{pool->loop(), [this] { on_deadline(); }},
      silence_timer_{pool->loop(), [this] { on_silence_timer(); }} {
    deadline_.run_last();
    silence_timer_.run_last();
}

void CallState::start(std::shared_ptr<CallState> self) {
    error_ = prepare();
    const Delay total = request_.total_timeout.value_or(pool_->options().total_timeout);
    if (total.value() > Duration::zero()) {
        deadline_.start(total);
    }
    self_ = std::move(self);
    pool_->add_call(*this);
    schedule();
}

std::error_code CallState::prepare() {
    // A forwarded "delete" has passed the routes as another method, so it must not become DELETE.
    const std::string_view method = wire::without_blanks(request_.method);
    const auto* known = std::ranges::find_if(known_methods, [&](std::string_view each) {
        return request_.target ? each == method : equal_ignoring_case(each, method);
    });
    if (known != known_methods.end()) {
        request_.method = *known;
        replayable_ =
            !request_.streamed && *known != "POST" && *known != "PATCH" && *known != "CONNECT";
    } else if (!wire::is_token(request_.method)) {
        return ClientError::bad_method;
    }
    if (request_.target && !is_sendable(*request_.target)) {
        return Error::bad_target;
    }
    // A faulty fallback should not stay hidden until the day that it is needed.
    for (const Fallback& fallback : request_.fallbacks) {
        if (const Result<Url> url = Url::parse(fallback.url); !url) {
            return url.error();
        }
    }
    if (const std::error_code error = aim_at(request_.url, request_.via)) {
        return error;
    }

    if (!request_.body.empty()) {
        auto owner = std::make_unique<const std::string>(std::move(request_.body));
        const std::string_view bytes = *owner;
        (request_.streamed ? unsent_ : content_).append_borrowed(bytes, [kept = std::move(owner)] {
        });
        drain_due_ = request_.streamed;
    }
    return {};
}

std::error_code CallState::aim_at(std::string_view text, const Address& via) {
    Result<Url> url = Url::parse(text);
    if (!url) {
        return url.error();
    }
    origin_ = pool_->origin_of(*url, via);
    target_ = std::move(url->target);
    if (request_.method == "CONNECT") {
        const bool has_port = url->port != (url->secure ? 443 : 80);
        target_ = origin_->authority + (has_port ? "" : ':' + std::to_string(url->port));
    }
    return {};
}

void CallState::drop() noexcept {
    next_step_.stop();
    deadline_.stop();
    ListHook<InPool>::unlink();
    leave_origin();
    unsent_.clear();
    content_.clear();
    self_.reset();
    const Handlers dropped = std::exchange(handlers, {});
}

void CallState::pause_reading(bool paused) noexcept {
    if (std::exchange(paused_, paused) != paused) {
        schedule();
    }
}

bool CallState::writable() const noexcept {
    return active() && !error_ && !body_ended_ && !reply_ended_ &&
           permission_ != Permission::refused;
}

bool CallState::write(Buffer& from) {
    const Buffer none;
    const Buffer& output = connection_ ? connection_->stream().output() : none;
    const std::size_t queued = unsent_.size() + output.size() + from.size();
    if (writable() && awaited_bytes.others_in(unsent_.size_in_memory() + output.size_in_memory()) >=
                          upload_limits.output_limit) {
        fail(net::Error::output_overflow);
    }
    if (!writable()) {
        from.clear();
        return false;
    }
    unsent_.splice(from);
    drain_due_ = drain_due_ || queued > 0;
    schedule();
    return queued <= upload_limits.write_high;
}

void CallState::end(Headers trailers) noexcept {
    if (writable()) {
        trailers_ = std::move(trailers);
        body_ended_ = true;
        schedule();
    }
}

void CallState::on_deadline() {
    const std::shared_ptr<CallState> self = self_;
    // After a stall, more of the reply may have arrived in time than one iteration reads.
    if (connection_ && !paused_) {
        // The deadline comes again if a handler throws.
        deadline_.start_at(TimePoint{});
        connection_->read_arrived();
        advance();
    }
    if (active()) {
        finish(error_ ? error_ : ClientError::total_timeout);
    }
}

void CallState::on_silence_timer() {
    if (permission_ == Permission::awaited) {
        permission_ = Permission::given;
        advance();
        return;
    }
    const std::size_t before = std::exchange(backlog_, connection_->backlog());
    silent_ticks_ = backlog_ == before ? silent_ticks_ + 1 : 0;
    if (silent_ticks_ == ticks_of_silence) {
        fail(ClientError::silence_timeout);
    }
}

void CallState::advance() {
    const std::shared_ptr<CallState> self = self_;
    if (fork_count_ != fork_count()) {
        cancel();
        return;
    }
    try {
        if (!connection_) {
            find_connection();
        }
        receive();
        send_body();
        deliver_drain();
        watch();
    } catch (const std::bad_alloc&) {
        // The machine may have been left in the middle of a message.
        fail(std::make_error_code(std::errc::not_enough_memory));
        throw;
    } catch (...) {
        schedule();
        throw;
    }
}

void CallState::find_connection() {
    auto& waiting = origin_->waiting;
    std::unique_ptr<ClientConnection> connection;
    try {
        if (waiting.empty() || &waiting.front() == this) {
            connection = pool_->take(*origin_, replayable_, retrying_);
        }
    } catch (const std::system_error& error) {
        handle_connect_error(error.code());
        return;
    }
    if (connection) {
        ListHook<InOrigin>::unlink();
        origin_->wake_first();
        begin(std::move(connection));
    } else if (!ListHook<InOrigin>::is_linked()) {
        waiting.push_back(*this);
    }
}

void CallState::begin(std::unique_ptr<ClientConnection> connection) {
    connection_ = std::move(connection);
    connection_->call = this;
    connection_->report_drain(request_.streamed);

    const ClientOptions& options = pool_->options();
    const Headers& given = request_.headers;
    std::vector<Field>& fields = pool_->fields();
    fields.clear();
    if (!given.contains("Host")) {
        const bool tunnel = std::string_view{request_.method} == "CONNECT";
        fields.push_back({"Host", tunnel ? target_ : origin_->authority});
    }
    if (!options.user_agent.empty() && !given.contains("User-Agent")) {
        fields.push_back({"User-Agent", options.user_agent});
    }
    fields.insert(fields.end(), given.begin(), given.end());

    wire::RequestHead head;
    head.method = request_.method;
    head.target = request_.target ? *request_.target : target_;
    head.fields = fields;
    head.length =
        request_.streamed ? request_.length.value_or(wire::unknown_length) : content_.size();
    const bool asks = head.length > 0 && given.has_token("Expect", "100-continue") &&
                      options.continue_timeout.value() > Duration::zero();
    permission_ = asks ? Permission::awaited : Permission::given;
    if (!content_.empty()) {
        unsent_.clear();
        unsent_.append_shared(content_);
    }
    if (const Error error = connection_->machine().begin_request(head); error != Error::none) {
        fail(error);
    }
}

void CallState::send_body() {
    if (!connection_ || permission_ != Permission::given || !connection_->machine().sending()) {
        return;
    }
    // A streamed body may be needed for another attempt to connect.
    if (!connection_->established && request_.streamed) {
        return;
    }
    wire::ClientMachine& machine = connection_->machine();
    Error error = unsent_.empty() ? Error::none : machine.write(unsent_);
    if (error == Error::none && body_ended_) {
        error = machine.end_request(trailers_.fields());
    }
    if (error != Error::none) {
        fail(error);
    }
}

// What the handler writes goes to the stream at once. Within the stream's on_drain, that output
// waits for the next iteration, so that a fast server cannot keep the loop busy.
void CallState::deliver_drain() {
    if (drain_due_ && connection_ && writable() && unsent_.empty() &&
        connection_->stream().writable() && connection_->stream().output().empty()) {
        drain_due_ = false;
        handlers.drain();
        send_body();
    }
}

void CallState::receive() {
    std::error_code error;
    bool more = true;
    while (more && connection_ && !paused_ && !reply_ended_) {
        switch (connection_->machine().next(received_)) {
        case Step::interim:
            permission_ =
                connection_->machine().head().status == 100 ? Permission::given : permission_;
            break;
        case Step::head:
            take_head();
            break;
        case Step::body:
            data_due_ = true;
            break;
        case Step::end:
            reply_ended_ = true;
            break;
        case Step::wait:
            more = false;
            // Until it is closed, a stream that has failed may still find the reply.
            if (connection_->stream().state() == Stream::State::closed) {
                error = connection_->stream().error();
            }
            break;
        default:
            more = false;
            error = connection_->machine().error();
        }
    }
    deliver_data();
    if (connection_ && error && !connection_->established) {
        handle_connect_error(error);
    } else if (connection_ && error) {
        retry_or_fail(error, connection_->machine().answered());
    } else if (connection_ && reply_ended_ && !paused_) {
        complete();
    }
}

void CallState::take_head() {
    wire::Head& head = connection_->machine().head();
    // Some servers send 408 as they close an idle connection, and it crosses the next request.
    if (head.status == 408 && connection_->reused && replayable_) {
        retry_or_fail(Error::no_reply, false);
        return;
    }
    if (stays_coded(head)) {
        fail(Error::unsupported_transfer_encoding);
        return;
    }
    reply_.status = head.status;
    reply_.version = head.version;
    reply_.reason = std::move(head.reason);
    reply_.headers =
        without_refused_fields(std::move(head.headers), head.framing == wire::Framing::chunked);
    if (permission_ == Permission::awaited) {
        permission_ = reply_.ok() ? Permission::given : Permission::refused;
    }
    handlers.head(reply_);
    if (connection_ && !handlers.data &&
        connection_->machine().remaining() > pool_->options().limits.body) {
        fail(Error::body_too_large);
    }
}

void CallState::deliver_data() {
    if (!connection_ || paused_ || !std::exchange(data_due_, false)) {
        return;
    }
    handlers.data(received_);
    if (received_.size() > pool_->options().limits.body) {
        fail(Error::body_too_large);
    }
}

void CallState::complete() {
    reply_.body = received_.read_string();
    reply_.trailers = without_refused_fields(std::move(connection_->machine().trailers()), false);
    if (connection_->machine().next(received_) == Step::upgrade) {
        reply_.upgraded = connection_->release(pool_->loop());
    } else {
        connection_->report_drain(false);
        pool_->give_back(std::move(connection_));
    }
    finish(std::move(reply_));
}

// Brings the stream and the silence timer in line with the state. Whatever has led here counts as
// progress.
void CallState::watch() {
    if (!connection_) {
        return;
    }
    Stream& stream = connection_->stream();
    paused_ ? stream.pause_reading() : stream.resume_reading();
    const ClientOptions& options = pool_->options();
    const Duration silence = request_.silence_timeout.value_or(options.silence_timeout).value();
    const bool open = stream.state() == Stream::State::open;
    // If all that the program has written is sent, the server may well be waiting for the rest.
    const bool awaits_program = paused_ || (writable() && stream.output().empty());
    if (open && permission_ == Permission::awaited) {
        if (!silence_timer_.active() && !silence_timer_.pending()) {
            silence_timer_.start(options.continue_timeout);
        }
    } else if (open && silence > Duration::zero() && !awaits_program) {
        backlog_ = stream.output().size();
        silent_ticks_ = 0;
        const Duration tick = silence / ticks_of_silence + Duration{1};
        silence_timer_.start(tick, tick);
    } else {
        silence_timer_.stop();
    }
}

// A lack of descriptors is no fault of the server's, and passes as other calls end.
void CallState::handle_connect_error(std::error_code error) {
    const Duration limit = pool_->options().connect_timeout.value();
    const TimePoint now = pool_->loop().now();
    if (!lacks_descriptors(error) ||
        (limit > Duration::zero() && now - short_since_.value_or(now) >= limit)) {
        fail_over(error);
        return;
    }
    short_since_ = short_since_.value_or(now);
    pool_->note_shortage(*origin_);
    wait_again();
}

void CallState::fail_over(std::error_code error) {
    if (reply_.upstream == request_.fallbacks.size()) {
        fail(error);
        return;
    }
    leave_origin();
    retrying_ = false;
    const Fallback& next = request_.fallbacks[reply_.upstream++];
    aim_at(next.url, next.via);
    schedule();
}

// A server may close an idle connection just as a request sets out on it. Whether it has acted on
// that request cannot be known, so only one that may be repeated is sent again, on a new
// connection. A server that is dying may accept that one too, and then the fallbacks have their
// turn.
void CallState::retry_or_fail(std::error_code error, bool answered) {
    if (answered || !replayable_) {
        fail(error);
    } else if (connection_->reused) {
        retrying_ = true;
        wait_again();
    } else {
        fail_over(error);
    }
}

// The call goes to the front of the queue, which is woken as its connection closes.
void CallState::wait_again() noexcept {
    silence_timer_.stop();
    ListHook<InOrigin>::unlink();
    origin_->waiting.push_front(*this);
    connection_.reset();
}

void CallState::fail(std::error_code error) noexcept {
    if (active() && !error_) {
        error_ = error;
        leave_origin();
        unsent_.clear();
        schedule();
    }
}

void CallState::leave_origin() noexcept {
    silence_timer_.stop();
    ListHook<InOrigin>::unlink();
    connection_.reset();
    if (const std::shared_ptr<Origin> origin = std::move(origin_)) {
        origin->wake_first();
    }
}

void CallState::finish(Result<ClientReply> result) {
    // The other handlers may own what the final handler still needs.
    const Handlers last = std::exchange(handlers, {});
    drop();
    last.done(std::move(result));
}

} // namespace evloom::net::http::calling
