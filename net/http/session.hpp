#pragma once

#include "net/http/connection_log.hpp"
#include "net/http/exchange_state.hpp"
#include "net/http/guard_layer.hpp"
#include "net/http/server_machine.hpp"
#include "net/http/server_state.hpp"

#include <evloom/deferred.hpp>

namespace evloom::net::http::serving {

/// One connection of a Server: it joins a Stream, a ServerMachine, the routes and the clock.
///
/// Only pump() calls handlers. Every other function changes the state and schedules pump(),
/// which can run at any time. That is how a connection carries on after an exception.
class Session : public std::enable_shared_from_this<Session> {
public:
    /// See ServerState::serve().
    Session(std::shared_ptr<ServerState> server, std::unique_ptr<Transport> transport,
            const Address& peer, Stream* former);

    /// Schedules pump() for this iteration, unless pump() is running.
    void schedule() noexcept;
    /// Ends the connection after the requests that have arrived by now.
    void stop();
    /// Closes the descriptor at once, and returns true, if the connection has been idle for a
    /// second and has delivered everything.
    bool close_if_idle();
    /// Ends the connection now, and drops its output.
    void abort() noexcept;
    /// The same because the client is gone.
    void lose(std::error_code cause) noexcept;
    /// The server's routes have been replaced.
    void release_former_routes() noexcept;
    /// Ends the session without calling a handler. The caller must hold a shared_ptr to it.
    void drop() noexcept;

    // For the Exchange that is open.

    /// `Body` is std::string_view or Buffer.
    template <typename Body>
    void reply(int status, Body& body);
    void begin_reply(int status, std::uint64_t length);
    template <typename Bytes>
    bool write(Bytes& bytes);
    void end_reply(const Headers& trailers);
    void inform(int status, const Headers& headers);
    Stream upgrade(std::string_view protocol, const StreamOptions& options);
    /// Closes the connection after what is queued, with the reply missing or incomplete.
    void cut(std::error_code cause) noexcept;
    /// Readies an exchange for on_error, which cannot know how far its reply has got.
    static void prepare_for_on_error(const Exchange& exchange, Error fault) noexcept;
    /// After a handler's exception: replies with the status for `fault`, or calls cut().
    static void fail_reply(const Exchange& exchange, Error fault);

    /// The transport that the program gave, or null.
    Transport* transport() const noexcept {
        return guard() != nullptr ? &guard()->lower() : nullptr;
    }
    /// Whether another request follows the open one, or the reply to an earlier one is unsent.
    bool is_in_pipeline() const noexcept {
        return !stream_.input().empty() || !stream_.output().empty();
    }
    ServerState& server() const noexcept { return *server_; }

    ServerState::Sessions::iterator position;

private:
    /// What the session waits for, which decides the timeout.
    enum class Awaited : std::uint8_t { nothing, request, head, body, handler, probe, reply };
    enum class Phase : std::uint8_t { serving, closing, over, dropped };

    /// How far a request has got through the middleware, and where it goes then.
    struct Chain {
        const Router* router = nullptr;
        /// Null if no route matches.
        const Route* route = nullptr;
        std::size_t position = 0;
    };

    void on_stream_close(std::error_code error);
    void pump();
    bool step();
    bool deliver();
    void deliver_data();
    bool advance();
    bool await_input();
    bool read_arrived();
    void stop_after_last_request() noexcept;
    bool all_delivered() const noexcept;
    bool may_read() const noexcept;
    void take_body();
    void end_body();
    void count_body() noexcept;
    void close_exchange();
    void call_close_handlers();
    void close_stream() noexcept;
    void end(std::error_code cause) noexcept;
    void fail_exchange(std::error_code cause) noexcept;
    template <typename... Args>
    void call(const Handler<Args...>& handler, std::type_identity_t<Args>... args) {
        const Exchange exchange{*exchange_};
        try {
            handler(args...);
        } catch (...) {
            server_->report(exchange, std::current_exception());
        }
    }

    void open_exchange();
    Error find_route();
    void call_next();
    void pass_on();
    void dispatch();
    void refuse_unrouted();

    ConnectionLog* begin_record();
    void close_log(std::error_code cause) noexcept;
    void fail_connection(std::error_code cause) noexcept;

    void refuse_head(Error error);
    void refuse(Error error);
    void send_page(int status, std::string_view cause, std::string_view allow = {},
                   std::span<const Field> added = {});
    wire::ReplyHead head_for(int status, bool has_body);
    void set_undelimited(bool undelimited) noexcept;
    void check(Error error);
    void log_reply(int status) noexcept;

    Awaited what_is_awaited() const noexcept;
    bool long_idle() const noexcept;
    std::uint64_t body_position() const noexcept;
    Delay extended_timeout(std::uint64_t bytes) const;
    void watch();
    Delay timeout_for(Awaited awaited) const;
    void on_timer();
    void time_out(Awaited awaited);

    GuardLayer* guard() const noexcept { return GuardLayer::of(stream_); }
    bool open() const noexcept { return exchange_->session != nullptr; }

    std::shared_ptr<ServerState> server_;
    Stream stream_;
    wire::ServerMachine machine_;
    std::unique_ptr<ExchangeState, ExchangeState::Disown> exchange_;
    /// Null until a request comes while the server has on_request_end, and again once it is over.
    std::unique_ptr<ConnectionLog> log_;
    /// The routes that the last request went by. They may have been replaced in the server since.
    std::shared_ptr<const RouteTable> routes_;
    Chain chain_;
    /// The route whose handler waits for the body.
    const Route* route_ = nullptr;
    /// The server's default Content-Type.
    Field content_type_;
    /// This session's part of ServerState::body_memory.
    std::size_t counted_ = 0;
    /// body_position() when watch() last looked.
    std::uint64_t position_ = 0;
    /// How many bytes had arrived when stop() was called.
    std::uint64_t arrived_at_stop_ = 0;
    Phase phase_ = Phase::serving;
    Awaited awaited_ = Awaited::nothing;
    /// The machine has asked for input.
    bool needs_input_ = false;
    /// Something has happened that restarts the timeout.
    bool progressed_ = false;
    bool pumping_ = false;
    bool served_ = false;
    bool stopping_ = false;
    /// The connection had been idle for a while when stop() was called.
    bool was_idle_ = false;
    /// A reply that only the end of the connection delimits has yet to be sent whole.
    bool undelimited_ = false;
    Timer timer_;
    /// Runs pump(), or drop() at the loop's end.
    Deferred next_pump_;
};

} // namespace evloom::net::http::serving
