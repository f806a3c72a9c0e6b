#pragma once

// libevloom_websocket: WebSocket (RFC 6455) for servers and clients, callbacks and tasks.

#include <evloom/net/http_client.hpp>
#include <evloom/net/http_exchange.hpp>

#include <array>

namespace evloom::net::websocket {

class Reader;
class SocketState;

/// What can go wrong in WebSocket itself. The two timeouts compare equal to std::errc::timed_out.
enum class Error {
    none = 0,

    // The opening handshake
    url_scheme,
    /// The request does not ask for a WebSocket, or the server's 101 is for another protocol.
    not_an_upgrade,
    /// The request is not a GET of HTTP/1.1 without a body.
    bad_request,
    bad_version,
    bad_key,
    origin_refused,
    /// The server's status is not 101.
    refused,
    bad_accept,
    /// The server has chosen a subprotocol or an extension that the client did not offer.
    not_offered,

    // The peer's frames
    reserved_bits,
    unknown_opcode,
    bad_masking,
    bad_length,
    bad_control_frame,
    bad_fragment,
    bad_close_code,
    bad_utf8,
    message_too_large,

    /// The peer ended its data without a Close frame.
    no_close_frame,
    pong_timeout,
    close_timeout,
};

EVLOOM_API const std::error_category& websocket_category() noexcept;

inline std::error_code make_error_code(Error error) noexcept {
    return {static_cast<int>(error), websocket_category()};
}

/// A timeout of zero means none.
struct Options {
    /// Tokens, the most wanted first. A client offers them. A server picks the first that the
    /// client has offered, or else none.
    std::vector<std::string> subprotocols{};
    /// For a server: the origins besides its own whose pages may connect, such as
    /// "https://example.org" or "null". "*" allows all.
    std::vector<std::string> origins{};
    /// A larger message from the peer closes the connection with 1009.
    std::size_t message_limit = 16 * 1024 * 1024;
    /// Writing to a peer that is this far behind cuts the connection with
    /// net::Error::output_overflow. Messages that heed back-pressure do not count: the one that
    /// began the congestion, answers from on_message, and those for which a send() waits.
    std::size_t output_limit = 16 * 1024 * 1024;
    /// A peer that is silent for this long gets a ping.
    Delay ping_interval = std::chrono::seconds{30};
    /// The connection is cut if the peer then neither sends anything nor takes any queued output.
    Delay pong_timeout = std::chrono::seconds{30};
    /// Limits the closing handshake, from when the peer last took queued output. It may pass up to
    /// a quarter late.
    Delay close_timeout = std::chrono::seconds{10};
    /// A peer that takes none of the queued output for this long is cut with
    /// net::Error::write_timeout, whatever it sends. That may take up to twice as long.
    Delay write_timeout = std::chrono::minutes{5};
};

enum class Type : std::uint8_t { text, binary };

/// A whole message, which does not change. Copies share the bytes of all but a short one, and may
/// go to other threads.
class EVLOOM_API Message {
public:
    Message() noexcept = default;
    /// Copies the bytes. Throws std::invalid_argument for text that is not UTF-8.
    explicit Message(std::string_view bytes, Type type = Type::text);
    Message(const Message& other);
    Message& operator=(const Message& other) { return *this = Message{other}; }
    Message(Message&&) noexcept = default;
    Message& operator=(Message&&) noexcept = default;
    ~Message() = default;

    /// The view lasts until this object is moved, assigned or destroyed.
    std::string_view data() const {
        return long_ ? long_->front() : std::string_view{short_.data(), short_size_};
    }
    Type type() const noexcept { return type_; }

private:
    friend Reader;
    friend SocketState;

    /// Takes all the bytes out of `bytes`.
    void assign(Buffer& bytes, Type type);
    /// Returns the room for `size` bytes, which must fit within this object.
    char* make_short(std::size_t size, Type type) noexcept {
        long_.reset();
        short_size_ = static_cast<std::uint8_t>(size);
        type_ = type;
        return short_.data();
    }

    /// The bytes are in one segment, or else within this object.
    std::optional<Buffer> long_;
    std::array<char, 128> short_{};
    std::uint8_t short_size_ = 0;
    Type type_ = Type::text;
};

/// How a connection has ended.
struct Closure {
    /// From the peer's Close frame; 1005 if that had no code, and 1006 if there was no such frame.
    int code = 1006;
    std::string reason;
    /// Empty if the closing handshake was completed.
    std::error_code error;
};

/// A WebSocket, which accept() or connect() has opened.
///
/// It is a handle, and copies share the connection, on one thread. A copy that the socket's own
/// handlers capture is released when it closes. When the last copy goes, the handlers are dropped
/// and the loop closes the connection with 1000, or with 1011 if an exception is the cause.
///
/// Handlers are called from the loop, never from a call to the socket. They may destroy anything,
/// or throw: the exception leaves run(), and the next run carries on. A socket that outlives its
/// loop is closed without a call. In a forked child it fails with std::errc::operation_canceled.
class EVLOOM_API Socket {
public:
    class Receive;
    class Send;

    /// Using an empty handle throws std::logic_error.
    Socket() noexcept = default;
    /// For evloom itself.
    explicit Socket(SocketState* state) noexcept;
    Socket(const Socket& other) noexcept : Socket{other.state_} {}
    Socket(Socket&& other) noexcept : state_{std::exchange(other.state_, nullptr)} {}
    Socket& operator=(Socket other) noexcept {
        std::swap(state_, other.state_);
        return *this;
    }
    ~Socket();

    explicit operator bool() const noexcept { return state_ != nullptr; }
    auto operator<=>(const Socket&) const noexcept = default;

    // Receiving. Up to 256 KiB of messages that nobody takes are read ahead, or one larger message.

    /// If the handler writes to this socket while it is congested already, further messages wait
    /// until on_drain. So a peer that asks without reading the answers is slowed down.
    void on_message(Handler<const Message&> handler) const;
    /// Gives the next message. After the last it fails: with net::Error::end_of_data if the peer
    /// has sent a Close frame, and otherwise with the error of closure(). Tasks are served in the
    /// order in which they began to wait, and before on_message. Cancelling loses no message.
    [[nodiscard]] Receive receive() const;
    /// While paused, no message is delivered.
    void pause_reading() const;
    void resume_reading() const;

    // Sending. Text that is not UTF-8 throws std::invalid_argument, and nothing of it is sent.

    /// Queues a message. Returns whether more is welcome: false if the socket is congested, so wait
    /// for on_drain; and false, with the message dropped, unless it is open().
    bool write(std::string_view bytes, Type type = Type::text) const;
    /// The same. A server's sockets share a message of more than 512 bytes instead of copying it.
    bool write(const Message& message) const;
    /// The same for a part of a message, which may end within a character unless it is the last.
    /// Until then, a whole message or a part of another type throws std::logic_error.
    bool write_fragment(std::string_view bytes, Type type, bool last) const;
    /// All that was written has been sent.
    void on_drain(Handler<> handler) const;

    /// These write at once. Awaiting them waits while the socket is congested, and gives a
    /// Result<>. They fail with the error of closure(), or else with std::errc::broken_pipe.
    [[nodiscard]] Send send(std::string_view bytes, Type type = Type::text) const;
    [[nodiscard]] Send send(const Message& message) const;
    [[nodiscard]] Send send_fragment(std::string_view bytes, Type type, bool last) const;

    /// Like write(), for a ping of up to 125 bytes. The keep-alive needs no such call.
    bool ping(std::string_view bytes = {}) const;
    /// Gets the bytes of each pong. Those that answer the keep-alive are empty.
    void on_pong(Handler<std::string_view> handler) const;

    // The end

    /// Begins the closing handshake, behind what is queued. Messages go on arriving until the peer
    /// answers. Throws std::invalid_argument for a code that may not be sent, and for a reason that
    /// is not UTF-8 or exceeds 123 bytes.
    void close(int code = 1000, std::string_view reason = {}) const;
    /// Closes at once, drops what is queued either way, and calls no handler any more. Tasks get
    /// std::errc::operation_canceled.
    void abort() const;
    /// The last call, made once: the connection is gone, and on_message has had every message.
    void on_close(Handler<const Closure&> handler) const;
    /// Waits until the connection is gone, and gives the error of closure() as a Result<>.
    Task<Result<>> wait_closed() const;
    /// The peer's code and reason are there once receive() has failed.
    const Closure& closure() const;

    /// Neither side has begun to close, and the connection has not failed.
    bool open() const;
    /// The bytes that are queued for sending.
    std::size_t unsent() const;
    /// Empty for none.
    std::string_view subprotocol() const;
    /// For a TLS peer's certificate, or socket options. Null once the connection is gone.
    Transport* transport() const;

private:
    SocketState& state() const;

    SocketState* state_ = nullptr;
};

class EVLOOM_API Socket::Receive {
public:
    explicit Receive(Socket socket) noexcept : socket_{std::move(socket)} {}

    bool await_ready() const;
    void await_suspend(Continuation task);
    Result<Message> await_resume() const;

private:
    Socket socket_;
    coro::Waiter waiter_;
};

class EVLOOM_API Socket::Send {
public:
    Send(Send&&) noexcept = default;
    ~Send();

    bool await_ready() const noexcept;
    void await_suspend(Continuation task) noexcept;
    Result<> await_resume() const noexcept;

private:
    friend Socket;

    Send(const Socket& socket, std::size_t size, bool welcome);

    /// Empty unless the message has left the socket congested.
    Socket socket_;
    std::size_t size_;
    std::error_code error_;
    coro::Waiter waiter_;
};

/// Whether a request asks for a WebSocket, for a route that also serves a page.
EVLOOM_API bool is_upgrade(const http::Exchange& exchange) noexcept;

/// Answers a request with 101 and the exchange's reply_headers(), and opens the WebSocket. That
/// remains one of the server's connections, which shutdown() closes with 1001. Destroying the
/// server does so too, and drops the socket's handlers.
///
/// A request that will not do is answered with 400, 403 or 426, and the result says why. Throws
/// std::invalid_argument for a malformed subprotocol or origin among the options.
EVLOOM_API Result<Socket> accept(const http::Exchange& exchange, const Options& options = {});

struct Request {
    // Not an aggregate, since g++ 12 miscompiles one that is written inside a co_await.
    Request(std::string url_text) : url{std::move(url_text)} {}
    Request(const char* url_text) : url{url_text} {}

    /// Starts with ws:// or wss://, and is otherwise as for http::Url::parse().
    std::string url;
    /// Further fields, such as Authorization or Origin.
    http::Headers headers;
    Options options;
    /// Limits connecting and the opening handshake together. Zero means no limit.
    Delay timeout = std::chrono::seconds{30};
    /// See http::ClientRequest::via.
    Address via;
};

struct ConnectResult : Result<Socket> {
    /// The server's status and fields, also with Error::refused. The status is 0 if none came.
    http::ReplyHead reply;
};

/// An opening handshake in progress. Destroying it cancels the handshake, without a call.
class Attempt {
public:
    Attempt() noexcept = default;
    /// For evloom itself.
    explicit Attempt(std::unique_ptr<http::Call> call) noexcept : call_{std::move(call)} {}

private:
    std::unique_ptr<http::Call> call_;
};

/// Opens a WebSocket with the resolver and the TLS settings of `client`, which only the handshake
/// needs. `done` is called like the final handler of an http::Call. Throws std::invalid_argument
/// for a malformed or repeated subprotocol.
[[nodiscard]] EVLOOM_API Attempt connect(http::Client& client, Request request,
                                         Handler<ConnectResult> done);
/// The same for tasks. `client` must last until the task has begun.
EVLOOM_API Task<ConnectResult> connect(http::Client& client, Request request);

} // namespace evloom::net::websocket

template <>
struct std::is_error_code_enum<evloom::net::websocket::Error> : std::true_type {};
