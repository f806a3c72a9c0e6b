#pragma once

// libevloom_http: an HTTP/1.1 server over any transport.

#include <evloom/net/http_log.hpp>
#include <evloom/net/http_routes.hpp>
#include <evloom/net/listener.hpp>

#include <exception>
#include <functional>
#include <memory>

namespace evloom::net::http {

namespace serving {
class ServerState;

/// TlsServer, whose library this one does not load.
template <typename Tls>
concept AcceptsTls = requires(const Tls& tls, Loop& loop) { tls.accept(loop, nullptr); };
} // namespace serving

/// A timeout of zero means none.
struct ServerOptions {
    /// Beyond these limits a request gets 414, 431 or 413.
    Limits limits{};
    /// At least 1. With this many open, further connections wait in the backlog, and each new
    /// request is the last on its connection, so that they get their turn. The same holds while
    /// descriptors are scarce. serve() never refuses.
    std::size_t connection_limit = 20'000;
    /// Limits the bodies of all open exchanges. While the others hold more, a request gets 503
    /// for more than 64 KiB of a body that is not streamed. Announced lengths do not count.
    std::uint64_t body_memory_limit = 1024 * 1024 * 1024;
    /// A connection without a request is closed after this time.
    Delay idle_timeout = std::chrono::seconds{60};
    /// A request gets 408 if its head takes longer from the first byte to the last.
    Delay head_timeout = std::chrono::seconds{30};
    /// A request gets 408 if the client is silent for this long while the body is being read.
    Delay body_timeout = std::chrono::seconds{60};
    /// The lowest rate, in bytes a second, for a body that is not streamed. A client that falls
    /// `body_timeout` behind it gets 408. Being ahead earns nothing.
    std::uint32_t min_body_rate = 256;
    /// Limits a handler that holds its client back, and neither takes from the body nor adds to the
    /// reply: a streamed body is incomplete, or 128 KiB wait behind the request. The request gets
    /// 503.
    Delay stall_timeout = std::chrono::minutes{5};
    /// The connection is cut if the client takes nothing of a reply for this long.
    Delay write_timeout = std::chrono::seconds{60};
    /// A client that has left looks like one that has only ended its data and still listens, until
    /// a write fails. So the first seven bytes of a reply that is slow to begin go ahead, a second
    /// apart, and so do seven leading zeros of the size of a chunk that is slow to come. The client
    /// also counts as gone once it has been sent nothing for this long.
    Delay half_close_timeout = std::chrono::seconds{60};
    /// The type of a body whose reply has no Content-Type. Empty for none.
    std::string content_type = "text/plain; charset=utf-8";
};

/// Answers HTTP requests from any number of listeners and streams.
///
/// It is a handle that can be moved; a moved-from one can only be assigned or destroyed. It may be
/// destroyed in any handler, and may outlive its loop.
///
/// A forked child goes on listening. The connections that were open stay the parent's: in the child
/// their exchanges close with std::errc::operation_canceled, and their tasks are cancelled.
class EVLOOM_API Server : protected Routes {
public:
    /// Puts a layer, such as TLS, over the transport of a new connection.
    using Wrapper = std::function<std::unique_ptr<Transport>(Loop&, std::unique_ptr<Transport>)>;

    /// Throws std::invalid_argument for a senseless option.
    explicit Server(Loop& loop, const ServerOptions& options = {});
    Server(Server&&) noexcept = default;
    Server& operator=(Server&& other) noexcept;
    /// Cancels the handlers that are tasks, and closes all exchanges without a call. The loop
    /// finishes sending what is queued. on_request_end hears of all that is left before this
    /// returns.
    ~Server();

    /// The routes and the middleware that are in use, to which more may be added at any time.
    Routes routes() const noexcept { return *this; }
    /// Replaces them all at once. A request whose head has been read keeps the former ones, which
    /// live until its exchange closes.
    void set_routes(const Routes& routes) noexcept;

    // Short for the same calls on routes().
    using Routes::files;
    using Routes::get;
    using Routes::host;
    using Routes::post;
    using Routes::route;
    using Routes::use;

    /// Listens on a TCP or Unix address, and returns it with the port that was picked. Throws
    /// std::system_error, or after shutdown() std::logic_error.
    Address listen(const Address& address, const ListenOptions& options = {}, Wrapper wrapper = {});
    /// The same for a socket that is listening already.
    Address listen(Descriptor socket, Wrapper wrapper = {});
    /// The same for a socket that is shared with the servers of other loops.
    Address listen(const SharedSocket& socket, Wrapper wrapper = {});
    /// These three listen with TLS, and keep a copy of the TlsServer.
    template <serving::AcceptsTls Tls>
    Address listen(const Address& address, const Tls& tls, const ListenOptions& options = {}) {
        return listen(address, options, wrapper_for(tls));
    }
    template <serving::AcceptsTls Tls>
    Address listen(Descriptor socket, const Tls& tls) {
        return listen(std::move(socket), wrapper_for(tls));
    }
    template <serving::AcceptsTls Tls>
    Address listen(const SharedSocket& socket, const Tls& tls) {
        return listen(socket, wrapper_for(tls));
    }
    /// Closes the listener on an address that listen() returned, after accepting its backlog. Its
    /// connections go on. Returns false if there is no such listener.
    bool stop_listening(const Address& address);
    /// Serves a stream of the same loop, starting with what is in its input. It replaces the
    /// handlers and the options. Throws std::invalid_argument if the stream is empty.
    void serve(Stream stream);

    /// A handler of a route or an exchange has thrown. Unless `handler` replies, the client then
    /// gets 500. The reply's fields start afresh. If a reply had begun, a second one is ignored,
    /// and an incomplete one is cut. By default a line goes to standard error. An exception from
    /// this handler leaves run(), unless it is std::bad_alloc.
    void on_error(Handler<const Exchange&, std::exception_ptr> handler) noexcept;
    /// Accepting failed; see Listener::on_error(). It also gets Error::too_many_connections or
    /// std::errc::too_many_files_open when the server is full, and not again until half of them
    /// have closed.
    void on_accept_error(Handler<std::error_code> handler) noexcept;

    /// Called once for each request that the server has begun to read, when the reply has reached
    /// the client's system or cannot. The requests of a connection come in order. An exception
    /// leaves run(), unless it is std::bad_alloc.
    ///
    /// The server's destructor makes the calls that are left, and ignores their exceptions. So what
    /// the handler uses must outlive the server.
    void on_request_end(Handler<const RequestRecord&> handler) noexcept;
    /// A connection has failed before its first request: in the TLS handshake, by a reset, or by
    /// staying silent. It gets the peer and the cause, and is called like on_request_end.
    void on_connection_error(Handler<const Address&, std::error_code> handler) noexcept;

    /// Stops listening, answers the requests that have arrived, also in the backlog, and closes the
    /// connections. After `grace`, those that are left are cut, and the handlers' tasks are
    /// cancelled. `done` is called when neither a connection nor such a task is left.
    /// A connection that was in use within the last second gets a second for one more request,
    /// and a new one gets five for its first.
    /// WebSockets are closed with 1001. Other upgraded connections are not the server's any more.
    void shutdown(Delay grace = std::chrono::seconds{30}, Handler<> done = {});

    /// How many connections are open, WebSockets included.
    std::size_t connections() const noexcept;
    ServerCounters counters() const noexcept;

private:
    template <typename Tls>
    static Wrapper wrapper_for(const Tls& tls) {
        return [tls](Loop& loop, std::unique_ptr<Transport> lower) {
            return tls.accept(loop, std::move(lower));
        };
    }

    std::shared_ptr<serving::ServerState> state_;
};

} // namespace evloom::net::http
