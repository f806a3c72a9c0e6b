#pragma once

#include <evloom/net/http_message.hpp>
#include <evloom/net/stream.hpp>
#include <evloom/result.hpp>
#include <evloom/task.hpp>

#include <string>
#include <utility>

namespace evloom::net::http {

namespace serving {
class ExchangeState;
class Session;
class Upgraded;
} // namespace serving

/// The names and values of a query or of a form's body, decoded and in order. A '+' is a space, and
/// a '%' without two hexadecimal digits stands for itself.
///
/// Each field takes about 64 bytes however short it is, so more than `field_limit` of them throw
/// std::system_error with Error::too_many_fields. A server answers that exception with 413.
EVLOOM_API std::vector<std::pair<std::string, std::string>>
parse_form(std::string_view text, std::size_t field_limit = 10'000);

struct FolderOptions {
    /// Also follows symbolic links that lead out of the folder.
    bool follow_outside_links = false;
};

/// A request that a Server has received, and the reply to it.
///
/// It is a handle, and copies share the exchange, on one thread. To reply later, keep a copy; one
/// that the exchange's own handlers capture is released when it closes. If the last copy goes
/// before the reply has ended, that counts as a handler's exception with Error::abandoned.
///
/// A copy may outlive the connection, the server and the loop. The request, and each view of it,
/// lasts as long as any copy. Replying to a client that is gone does nothing.
///
/// Handlers are called from the loop, never from a call to the exchange, and may destroy anything.
class EVLOOM_API Exchange {
public:
    static constexpr std::uint64_t unknown_length = Limits::unlimited;

    /// An empty handle can only be tested, assigned or destroyed.
    Exchange() noexcept = default;
    /// For evloom itself.
    explicit Exchange(serving::ExchangeState& state) noexcept;
    Exchange(const Exchange& other) noexcept;
    Exchange(Exchange&& other) noexcept : state_{std::exchange(other.state_, nullptr)} {}
    Exchange& operator=(Exchange other) noexcept {
        std::swap(state_, other.state_);
        return *this;
    }
    ~Exchange();

    explicit operator bool() const noexcept { return state_ != nullptr; }
    bool operator==(const Exchange&) const noexcept = default;

    // The request

    std::string_view method() const noexcept;
    /// As it was sent, such as "/a%20b?c=d".
    std::string_view target() const noexcept;
    /// Decoded, such as "/a b". It has no NUL, and no segment "." or "..".
    std::string_view path() const noexcept;
    /// What the route's `{name}` or `{name...}` matched, decoded. It never starts with a slash.
    /// Throws std::invalid_argument if the route has no such name.
    std::string_view parameter(std::string_view name) const;
    /// What follows the '?', as it was sent.
    std::string_view query() const noexcept;
    /// The first value of that name in query(), decoded as by parse_form().
    std::optional<std::string> query(std::string_view name) const;
    /// With any port: from the target if that is a URL, and otherwise from the Host field.
    std::string_view host() const noexcept;
    /// 10 for HTTP/1.0, 11 for HTTP/1.1.
    int version() const noexcept;
    const Headers& headers() const noexcept;
    /// Empty until the body is complete.
    const Headers& trailers() const noexcept;
    const Address& peer_address() const noexcept;
    /// For a TLS peer's certificate, or socket options. Null once the exchange is closed.
    Transport* transport() const noexcept;

    /// All of the body; or with RouteOptions::stream_body, what has arrived and not been removed.
    /// Then reading pauses while it holds 256 KiB.
    Buffer& body() const noexcept;
    /// The body has arrived to its end.
    bool body_complete() const noexcept;

    // A streamed request. Nothing is read, and no "100 Continue" sent, until one of these two
    // handlers is set or read() is awaited.

    /// More of the body has arrived. The handler gets body().
    void on_data(Handler<Buffer&> handler) const noexcept;
    /// The body is complete. If it cannot be, on_close tells why.
    void on_end(Handler<> handler) const noexcept;
    /// While paused, neither handler is called, and the stall timeout runs in place of the body
    /// timeout.
    void pause_reading() const noexcept;
    void resume_reading() const noexcept;
    /// Waits for more of the body, and moves up to `most` bytes to the end of `into`. Gives how
    /// many; net::Error::end_of_data after the last; or the error of on_close.
    Task<Result<std::size_t>> read(Buffer& into, std::size_t most = Buffer::npos) const;

    // The reply. Beginning a second one throws std::logic_error, and a status outside 200 to 999
    // std::invalid_argument. The body is dropped for HEAD, 204 and 304.

    /// The server adds Date and Content-Type unless they are here, and frames the body itself.
    /// "Connection: close" is obeyed.
    Headers& reply_headers() const noexcept;

    void reply(std::string_view body) const { reply(200, body); }
    void reply(int status, std::string_view body = {}) const;
    /// Moves all the bytes out of `body`, which may be body().
    void reply(int status, Buffer& body) const;
    /// Opens the file, adds content_type_for(path) unless there is a type, and goes on as below
    /// with 200. If it is missing or no regular file, the reply is 404, without the fields that
    /// describe a file or its caching; if it may not be read, 403. Any other failure throws
    /// std::system_error.
    ///
    /// If no descriptor is free, the call returns and the server opens the file later, or replies
    /// with 503 after ServerOptions::stall_timeout. A later failure goes to Server::on_error.
    void reply_file(const std::string& path) const;
    /// The same for a name from the client. It gets 404 if a part of the name starts with a dot, as
    /// ".." and ".git" do, unless that is ".well-known"; and if a symbolic link leads to a file
    /// outside the folder.
    void reply_file(const std::string& folder, std::string_view name,
                    const FolderOptions& options = {}) const;
    /// With part of a regular file, by default all of it. Throws like Buffer::append_file().
    ///
    /// With status 200 to GET or HEAD, it adds ETag, Last-Modified and Accept-Ranges unless they
    /// are there, and obeys the request's conditions and range: the status may become 206, 304, 412
    /// or 416. A range counts from `offset`.
    void reply_file(int status, Descriptor file, std::uint64_t offset = 0,
                    std::size_t length = Buffer::npos) const;

    /// Sends a status such as 103 ahead of the reply. It must be 102 to 199.
    void inform(int status, const Headers& headers = {}) const;

    /// Begins a reply whose body follows in pieces. If it can have none, this ends it too.
    void begin_reply(int status = 200, std::uint64_t length = unknown_length) const;
    /// Returns whether more is welcome: false if the connection is congested, so wait for on_drain;
    /// and false, with the bytes dropped, once the reply has ended or the exchange is closed.
    /// Without begin_reply() the status is 200. Exceeding the length throws std::system_error.
    /// Adding to 64 MiB of unsent bytes closes the exchange with net::Error::output_overflow. Bytes
    /// for which a send() is waiting do not count.
    bool write(std::string_view bytes) const;
    bool write(Buffer& bytes) const;
    /// All that was written has been sent.
    void on_drain(Handler<> handler) const noexcept;
    /// write(), and a wait while the connection is congested. It fails with the error of on_close,
    /// or with std::errc::broken_pipe if the reply has ended. The bytes are copied or moved at
    /// once, before the task starts.
    Task<Result<>> send(std::string_view bytes) const;
    Task<Result<>> send(Buffer& bytes) const;
    /// Ends the reply, unless it has ended. Falling short of the length throws std::system_error.
    /// Trailers are sent only if the length was unknown, and not in HTTP/1.0.
    void end(const Headers& trailers = {}) const;

    /// Replies 101 with this Upgrade field, or 200 to CONNECT, and hands over the connection. Its
    /// input has what the client sent after the request. The stream is empty if the client is gone.
    /// Throws std::logic_error unless the body is complete.
    Stream upgrade(std::string_view protocol = {}, const StreamOptions& options = {}) const;
    /// Closes the connection without a reply, or so that the client sees it is incomplete.
    void abort() const noexcept;

    // The end

    /// The last call, made once, after which all handlers are released. There is no error if the
    /// whole reply was queued. Otherwise the client left, the connection failed, the server refused
    /// the rest of the request, or it is std::errc::operation_canceled.
    ///
    /// Destroying the server or the loop closes the exchange without this call.
    void on_close(Handler<std::error_code> handler) const noexcept;
    /// Waits until the exchange closes, and gives the error of on_close.
    Task<Result<>> wait_closed() const;
    /// A handler that is set on a closed exchange is dropped.
    bool closed() const noexcept;

private:
    friend class Next;
    friend class Routes;
    friend serving::Session;
    friend serving::Upgraded;

    serving::ExchangeState* state_ = nullptr;
};

} // namespace evloom::net::http
