#include "net/http/session.hpp"

namespace evloom::net::http::serving {
namespace {

/// Reading a streamed body pauses while this much of it waits for the program.
constexpr std::size_t body_backlog = 256 * 1024;
/// A body of this size is taken even if the server's memory for bodies is used up, so that a few
/// large ones cannot lock everybody out.
constexpr std::size_t always_allowed_body = 64 * 1024;
/// For input that waits behind a request or a streamed body.
constexpr std::size_t input_backlog = 128 * 1024;
/// The most input that is read ahead of the loop, at a deadline or a shutdown.
constexpr std::size_t catch_up_limit = 1024 * 1024;

} // namespace

Session::Session(std::shared_ptr<ServerState> server, std::unique_ptr<Transport> transport,
                 const Address& peer, Stream* former)
    : server_{std::move(server)},
      // A request marks its own end, so a TLS client needs no close_notify.
      stream_{server_->loop(),
              std::make_unique<GuardLayer>(std::move(transport), GuardLayer::Truncation::end)},
      machine_{stream_.input(), stream_.output(), server_->options.limits},
      exchange_{new ExchangeState{peer}},
      content_type_{"Content-Type", server_->options.content_type},
      timer_{server_->loop(), [this] { on_timer(); }},
      next_pump_{server_->loop(), [this] { pump(); }, [this] { shared_from_this()->drop(); }} {
    // write() limits the output, since the stream would count the CRLF after a large chunk as an
    // overflow.
    stream_.set_options({.read_high = input_backlog,
                         .output_limit = Buffer::npos,
                         .write_timeout = server_->options.write_timeout,
                         .close_timeout = server_->options.write_timeout});
    stream_.on_data([this](Buffer&) { pump(); });
    stream_.on_end([this] {
        machine_.end_input();
        pump();
    });
    stream_.on_drain([this] {
        ++exchange_->drains;
        if (open() || !needs_input_) {
            // A probe is not the program's output.
            exchange_->now.drain_due = exchange_->now.drain_due || !machine_.padded();
            pump();
        }
    });
    stream_.on_close([this](std::error_code error) { on_stream_close(error); });
    timer_.run_last();
    if (former != nullptr) {
        stream_.input().splice(former->input());
        stream_.output().splice(former->output());
    }
    schedule();
}

void Session::on_stream_close(std::error_code error) {
    if (log_ && !error && log_->linger()) {
        return;
    }
    if (log_ && error == std::errc::connection_reset && !machine_.input_ended()) {
        log_->note_reset();
    }
    const bool left =
        !error || error == std::errc::broken_pipe || error == std::errc::connection_reset;
    if (error && phase_ == Phase::serving) {
        fail_connection(error);
    }
    end(left ? Error::client_left : error);
    pump();
}

// Does nothing if a request has begun, since its record tells of the failure.
void Session::fail_connection(std::error_code cause) noexcept {
    if (!served_ && machine_.idle() && cause != cancellation()) {
        server_->log.add_failed_connection(exchange_->peer, cause);
    }
}

// Returns null if no records are kept.
ConnectionLog* Session::begin_record() {
    if (!log_ && server_->log.on_request_end) {
        log_ = std::make_unique<ConnectionLog>(*this, stream_, machine_);
    }
    if (log_) {
        log_->begin(exchange_->peer);
    }
    return log_.get();
}

void Session::close_log(std::error_code cause) noexcept {
    if (log_) {
        log_->finish(cause);
        log_.reset();
    }
}

void Session::schedule() noexcept {
    if (!pumping_) {
        next_pump_.schedule();
    }
}

// Returns whether there was any input that the loop had yet to report. An end or a failure is left
// for the stream to find.
bool Session::read_arrived() {
    return stream_.state() == Stream::State::open &&
           guard()->read_arrived(stream_.input(), catch_up_limit).bytes > 0;
}

void Session::stop() {
    if (!std::exchange(stopping_, true) && guard() != nullptr) {
        was_idle_ = long_idle();
        read_arrived();
        arrived_at_stop_ = guard()->bytes_read();
    }
    progressed_ = true;
    schedule();
}

// Called as a reply begins, so that the last reply says "Connection: close".
void Session::stop_after_last_request() noexcept {
    if (stopping_ && (guard() == nullptr || !machine_.has_read_all() ||
                      stream_.input().size() <= guard()->bytes_read() - arrived_at_stop_)) {
        machine_.stop();
    }
}

// Whether closing at once would lose nothing that is known of.
bool Session::all_delivered() const noexcept {
    return stream_.input().empty() && !machine_.has_read_any() && stream_.output().empty() &&
           transport() != nullptr && transport()->in_flight() == 0U;
}

bool Session::close_if_idle() {
    if (stopping_ || !long_idle() || !all_delivered()) {
        return false;
    }
    if (read_arrived()) {
        schedule();
        return false;
    }
    abort();
    return true;
}

void Session::abort() noexcept {
    cut(cancellation());
    stream_.abort();
    end(cancellation());
}

void Session::lose(std::error_code cause) noexcept {
    stream_.abort();
    end(cause);
}

void Session::drop() noexcept {
    if (phase_ == Phase::dropped) {
        return;
    }
    if (machine_.padded() ||
        (undelimited_ && exchange_->now.stage != ExchangeState::Stage::replied)) {
        cut(cancellation());
    }
    set_undelimited(false);
    fail_exchange(cancellation());
    phase_ = Phase::dropped;
    timer_.stop();
    next_pump_.stop();
    stream_ = {};
    close_log(cancellation());
    if (machine_.reading_head() && !machine_.idle()) {
        ++server_->log.counters.requests;
    }
    server_->remove_session(position);
    exchange_->session = nullptr;
    count_body();
    exchange_->waiters.resume_all_later();
    const ExchangeState::Handlers dropped = std::exchange(exchange_->handlers, {});
}

// The connection is gone. pump() tells the exchange, and drops the session.
void Session::end(std::error_code cause) noexcept {
    fail_exchange(cause);
    close_log(cause);
    phase_ = std::max(phase_, Phase::over);
    schedule();
}

void Session::fail_exchange(std::error_code cause) noexcept {
    if (log_) {
        log_->fail(cause);
    }
    if (open() && exchange_->now.stage != ExchangeState::Stage::replied) {
        exchange_->fail(cause);
    }
}

void Session::pump() {
    // A handler may run the loop. The outer pump() then handles whatever arrives meanwhile.
    if (pumping_) {
        return;
    }
    const std::shared_ptr<Session> self = shared_from_this();
    pumping_ = true;
    try {
        while (step()) {
        }
        count_body();
        watch();
    } catch (const std::bad_alloc&) {
        // The next pump() ends the session, which needs no memory.
        pumping_ = false;
        fail_exchange(out_of_memory());
        abort();
    } catch (...) {
        pumping_ = false;
        schedule();
        throw;
    }
    pumping_ = false;
}

// Does one thing, and returns whether there may be more. Any handler may have changed anything.
bool Session::step() {
    server_->check_for_fork();
    if (phase_ == Phase::dropped) {
        return false;
    }
    try {
        if (open() && deliver()) {
            return true;
        }
        if (phase_ == Phase::over) {
            drop();
        }
        needs_input_ = false;
        return phase_ == Phase::serving && may_read() && advance();
    } catch (const std::bad_alloc&) {
        if (phase_ != Phase::dropped) {
            cut(out_of_memory());
        }
        return true;
    }
}

// Calls one handler of the open exchange. Returns false if no call is due.
bool Session::deliver() {
    ExchangeState& state = *exchange_;
    ExchangeState::Progress& now = state.now;
    if (now.failed || now.stage == ExchangeState::Stage::replied) {
        close_exchange();
    } else if (now.passed_on) {
        pass_on();
    } else if (route_ == nullptr && !state.has_handles()) {
        server_->report(Exchange{state},
                        std::make_exception_ptr(std::system_error{Error::abandoned}));
    } else if (now.data_due && !now.paused) {
        deliver_data();
    } else if (now.end_due && !now.paused) {
        now.end_due = false;
        state.waiters.resume_all_later();
        call(std::exchange(state.handlers.end, {}));
    } else if (std::exchange(now.drain_due, false) && now.stage == ExchangeState::Stage::replying) {
        state.waiters.resume_all_later();
        call(state.handlers.drain);
    } else {
        return false;
    }
    return true;
}

void Session::deliver_data() {
    ExchangeState& state = *exchange_;
    state.now.data_due = false;
    state.waiters.resume_all_later();
    const std::size_t offered = state.body.size();
    const Handler<Buffer&> handler = state.handlers.data;
    call(handler, state.body);
    // A handler that pauses and resumes without taking anything must not be called for ever.
    if (state.body.size() == offered && handler == state.handlers.data) {
        state.now.data_due = false;
    }
}

bool Session::may_read() const noexcept {
    if (!open()) {
        // Each file that is queued holds a descriptor. A client may not read an early reply until
        // it has sent its whole request.
        const Buffer& output = stream_.output();
        const bool backed_up = stream_.congested() || output.size() != output.size_in_memory() ||
                               (undelimited_ && !output.empty()) || (log_ && log_->full());
        return !backed_up || machine_.refusing_rest();
    }
    const ExchangeState::Progress& now = exchange_->now;
    return route_ != nullptr || (now.body_wanted && !now.body_complete && !now.paused &&
                                 exchange_->body.size() < body_backlog);
}

bool Session::advance() {
    switch (machine_.next(exchange_->body)) {
    case wire::Step::head:
        open_exchange();
        return true;
    case wire::Step::body:
        take_body();
        return true;
    case wire::Step::end:
        end_body();
        return true;
    case wire::Step::error:
        open() ? refuse(machine_.error()) : refuse_head(machine_.error());
        return true;
    case wire::Step::wait:
        return await_input();
    default:
        close_stream();
        return true;
    }
}

// Returns true if the connection closes instead.
bool Session::await_input() {
    if (was_idle_ && machine_.idle()) {
        close_stream();
        return true;
    }
    if (machine_.reading_head() && !machine_.idle()) {
        begin_record();
    }
    if (machine_.reading_head() && exchange_->memory() > wire::kept_memory) {
        exchange_.reset(new ExchangeState{exchange_->peer});
    }
    machine_.send_continue();
    needs_input_ = true;
    return false;
}

// Waiting for memory instead would let half-received bodies wait for each other. A refusal frees
// memory for the rest, and a body that is alone may have any size that its route allows.
void Session::take_body() {
    if (route_ == nullptr) {
        exchange_->now.data_due = true;
    } else if (exchange_->body.size() > always_allowed_body &&
               server_->body_memory - counted_ > server_->options.body_memory_limit) {
        refuse(Error::too_many_bodies);
    }
}

void Session::count_body() noexcept {
    const std::size_t held = open() ? exchange_->body.size_in_memory() : 0;
    if (held != counted_) {
        server_->body_memory = server_->body_memory - std::exchange(counted_, held) + held;
    }
}

void Session::end_body() {
    std::swap(exchange_->trailers, machine_.trailers());
    exchange_->now.body_complete = true;
    if (route_ != nullptr) {
        dispatch();
    } else {
        exchange_->now.end_due = true;
    }
}

void Session::close_exchange() {
    ExchangeState& state = *exchange_;
    state.session = nullptr;
    route_ = nullptr;
    progressed_ = true;
    state.waiters.resume_all_later();
    if (state.now.has_handlers) {
        call_close_handlers();
    }
    if (!state.has_handles()) {
        state.body.clear();
    }
    if (routes_ != server_->routes) [[unlikely]] {
        routes_.reset();
    }
}

// The route's handler is told first, and the first middleware last.
[[gnu::noinline]] void Session::call_close_handlers() {
    ExchangeState::Handlers last = std::exchange(exchange_->handlers, {});
    std::exception_ptr thrown;
    while (true) {
        try {
            call(last.close, exchange_->failure());
        } catch (...) {
            thrown = thrown ? thrown : std::current_exception();
        }
        if (last.outer_closes.empty() || phase_ == Phase::dropped) {
            break;
        }
        std::swap(last.close, last.outer_closes.back());
        last.outer_closes.pop_back();
    }
    if (thrown) {
        std::rethrow_exception(thrown);
    }
}

void Session::close_stream() noexcept {
    set_undelimited(false);
    phase_ = std::max(phase_, Phase::closing);
    // A client need not notice that its idle connection is closed, so a shutdown would wait for it.
    if (stopping_ && all_delivered()) {
        stream_.abort();
        end(cancellation());
    } else {
        stream_.close();
    }
}

} // namespace evloom::net::http::serving
