#include "net/http/date.hpp"
#include "net/http/server_state.hpp"
#include "net/http/session.hpp"
#include "net/http/syntax.hpp"
#include <evloom/loop.hpp>

#include <cstdio>

namespace evloom::net::http {
namespace serving {
namespace {

// This allocates nothing, since the exception may be std::bad_alloc.
void print_exception(const Exchange& exchange, const std::exception_ptr& exception) {
    std::array<char, 2048> line{};
    const auto print = [&](const char* cause) {
        const auto width = [](std::string_view text) {
            return static_cast<int>(std::min<std::size_t>(text.size(), 200));
        };
        std::snprintf(line.data(), line.size(), "evloom: the handler of %.*s %.*s failed: %s",
                      width(exchange.method()), exchange.method().data(), width(exchange.target()),
                      exchange.target().data(), cause);
    };
    try {
        std::rethrow_exception(exception);
    } catch (const std::exception& error) {
        print(error.what());
    } catch (...) {
        print("an exception of unknown type");
    }
    // The message may quote the client, which must not be able to forge lines in a log.
    std::ranges::replace_if(std::span{line.data(), std::strlen(line.data())}, wire::is_control,
                            '?');
    std::fprintf(stderr, "%s\n", line.data());
}

Error cause_of_exception(const std::exception_ptr& exception) {
    try {
        std::rethrow_exception(exception);
    } catch (const std::system_error& error) {
        for (const Error known : {Error::too_many_fields, Error::abandoned}) {
            if (error.code() == known) {
                return known;
            }
        }
        return Error::handler_failed;
    } catch (...) {
        return Error::handler_failed;
    }
}

Task<> run_handler(std::shared_ptr<ServerState> server, ServerState::TaskMaker maker,
                   Exchange exchange) {
    const std::unique_ptr<ServerState, void (*)(ServerState*)> at_end{
        server.get(), [](ServerState* state) { state->task_ended(); }};
    try {
        Task<> task;
        maker(exchange, task);
        co_await task;
    } catch (...) {
        server->report(exchange, std::current_exception());
    }
}

} // namespace

ServerState::ServerState(Loop& loop, ServerOptions given, std::shared_ptr<RouteTable> table)
    : options{std::move(given)}, routes{std::move(table)}, log{loop, [this] { report_log(); }},
      files{loop}, file_queue{loop, [this] { reply_with_files(); }},
      shutdown_timer_{loop, [this] { on_shutdown_timer(); }}, update_{loop, [this] { update(); }},
      descriptor_timer_{loop, [this] { update(); }}, retry_watcher_{loop, [this] { update(); }},
      fork_watcher_{loop, [this] { shared_from_this()->check_for_fork(); }} {
    fork_watcher_.set_keeps_loop_alive(false);
    fork_watcher_.start();
    shutdown_timer_.run_last();
    if (options.connection_limit == 0) {
        throw std::invalid_argument{"evloom: connection_limit must be at least 1"};
    }
    if (!wire::is_field_value(options.content_type)) {
        throw std::invalid_argument{
            "evloom: the HTTP server's content type holds a control character"};
    }
}

Loop& ServerState::loop() {
    return shutdown_timer_.loop();
}

std::string_view ServerState::date() {
    const Duration time = loop().wall_now().time_since_epoch();
    return wire::cached_date(std::chrono::floor<std::chrono::seconds>(time).count());
}

// Runs from the loop, since resuming may throw and on_accept_error may do anything.
void ServerState::update() {
    const std::shared_ptr<ServerState> self = shared_from_this();
    const bool replied = retry_waiting_replies();
    apply_connection_limit();
    // A small file is sent and closed at once, so the loop must not block before the next attempt.
    if (replied && descriptor_timer_.active()) {
        descriptor_timer_.postpone(Duration::zero());
    }
    while (!tasks_.empty() && tasks_.back().done()) {
        tasks_.pop_back();
    }
    if (shutdown_timer_.active() && closing_listeners_.empty() && connections() == 0 &&
        tasks_.empty()) {
        shutdown_timer_.postpone(Duration::zero());
    }
}

void ServerState::report_log() {
    const std::shared_ptr<ServerState> self = shared_from_this();
    check_for_fork();
    log.report();
}

void ServerState::reply_with_files() {
    const std::shared_ptr<ServerState> self = shared_from_this();
    check_for_fork();
    file_queue.reply_to_all(*this);
}

void ServerState::set_routes(std::shared_ptr<RouteTable> table) noexcept {
    // The former routes are destroyed last, since that may do anything.
    routes.swap(table);
    std::ranges::for_each(sessions_, &Session::release_former_routes);
}

void ServerState::start_task(const TaskMaker& maker, const Exchange& exchange) {
    if (tasks_.size() == tasks_.capacity()) {
        std::erase_if(tasks_, [](const TaskHandle<>& task) { return task.done(); });
        tasks_.reserve(2 * tasks_.size() + 16);
    }
    tasks_.push_back(spawn(loop(), run_handler(shared_from_this(), maker, exchange)));
    // If each task began from the loop, the callback budget would split the replies to a pipeline.
    tasks_.back().start_now();
}

void ServerState::cancel_tasks() noexcept {
    for (const TaskHandle<>& task : std::exchange(tasks_, {})) {
        task.cancel();
    }
}

void ServerState::cut_connections() noexcept {
    std::ranges::for_each(sessions_, &Session::abort);
    std::ranges::for_each(upgraded_, &Upgraded::server_cuts);
}

void ServerState::end_inherited() noexcept {
    fork_count_ = fork_count();
    cut_connections();
    log.clear();
    cancel_tasks();
}

void ServerState::report(const Exchange& exchange, const std::exception_ptr& exception) const {
    const Error fault = cause_of_exception(exception);
    Session::prepare_for_on_error(exchange, fault);
    try {
        on_error ? on_error(exchange, exception) : print_exception(exchange, exception);
    } catch (const std::bad_alloc&) {
        // A lack of memory costs this request only.
    } catch (...) {
        Session::fail_reply(exchange, fault);
        throw;
    }
    Session::fail_reply(exchange, fault);
}

void ServerState::shutdown(Delay grace, Handler<> done) {
    const std::shared_ptr<ServerState> self = shared_from_this();
    on_shut_down_.push_back(std::move(done));
    if (!shutdown_timer_.active() || grace.value() < shutdown_timer_.remaining()) {
        shutdown_timer_.start(grace);
    }
    shutting_down_ = true;
    update_.schedule();
    std::ranges::for_each(sessions_, &Session::stop);
    std::ranges::for_each(upgraded_, &Upgraded::server_stops);
    closing_listeners_.splice(closing_listeners_.end(), listeners_);
    close_listeners();
}

void ServerState::on_shutdown_timer() {
    const std::shared_ptr<ServerState> self = shared_from_this();
    closing_listeners_.clear();
    descriptor_timer_.stop();
    // Each call does one stage. The sessions close, and tell their handlers, before the next.
    if (connections() > 0 || !tasks_.empty() || !log.empty() || on_shut_down_.size() > 1) {
        shutdown_timer_.postpone(Duration::zero());
    }
    if (connections() > 0) {
        cut_connections();
    } else if (!tasks_.empty()) {
        cancel_tasks();
    } else if (log.empty() && !on_shut_down_.empty()) {
        const Handler<> done = std::move(on_shut_down_.front());
        on_shut_down_.erase(on_shut_down_.begin());
        done();
    }
}

void ServerState::close() noexcept {
    closed_ = true;
    update_.stop();
    descriptor_timer_.stop();
    retry_watcher_.stop();
    fork_watcher_.stop();
    shutdown_timer_.stop();
    listeners_.clear();
    closing_listeners_.clear();
    while (!sessions_.empty()) {
        const std::shared_ptr<Session> session = sessions_.front();
        session->drop();
    }
    while (!upgraded_.empty()) {
        Upgraded& connection = *upgraded_.front();
        connection.leave_server();
        connection.server_ends();
    }
    waiting_replies_.clear();
    file_queue.clear();
    held_for_files_ = {};
    cancel_tasks();
    if (fork_count_ == fork_count()) {
        log.report_last();
    }
}

} // namespace serving

Server::Server(Loop& loop, const ServerOptions& options)
    : state_{std::make_shared<serving::ServerState>(loop, options, table_)} {}

Server& Server::operator=(Server&& other) noexcept {
    Server taken{std::move(other)};
    state_.swap(taken.state_);
    table_.swap(taken.table_);
    return *this;
}

Server::~Server() {
    if (state_) {
        state_->close();
    }
}

void Server::set_routes(const Routes& routes) noexcept {
    table_ = routes.table_;
    state_->set_routes(table_);
}

bool Server::stop_listening(const Address& address) {
    return state_->stop_listening(address);
}

void Server::serve(Stream stream) {
    if (!stream) {
        throw std::invalid_argument{"evloom: an HTTP server cannot serve an empty stream"};
    }
    if (stream.writable()) {
        const Address peer = stream.peer_address();
        state_->serve(stream.release_transport(), peer, &stream);
    }
}

void Server::on_error(Handler<const Exchange&, std::exception_ptr> handler) noexcept {
    state_->on_error = std::move(handler);
}

void Server::on_accept_error(Handler<std::error_code> handler) noexcept {
    state_->on_accept_error = std::move(handler);
}

void Server::on_request_end(Handler<const RequestRecord&> handler) noexcept {
    state_->log.on_request_end = std::move(handler);
}

void Server::on_connection_error(Handler<const Address&, std::error_code> handler) noexcept {
    state_->log.on_connection_error = std::move(handler);
}

void Server::shutdown(Delay grace, Handler<> done) {
    state_->shutdown(grace, std::move(done));
}

std::size_t Server::connections() const noexcept {
    return state_->connections();
}

ServerCounters Server::counters() const noexcept {
    return state_->log.counters;
}

} // namespace evloom::net::http
