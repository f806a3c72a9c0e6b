#pragma once

#include "net/http/awaited_bytes.hpp"
#include "net/http/router.hpp"

namespace evloom::net::http::serving {

class Session;

inline std::error_code cancellation() noexcept {
    return std::make_error_code(std::errc::operation_canceled);
}

inline std::error_code out_of_memory() noexcept {
    return std::make_error_code(std::errc::not_enough_memory);
}

/// The state of an Exchange. The session reuses the object for the next request, unless a handle
/// is left: then the handles own the object.
class ExchangeState final : Buffer::Observer {
public:
    /// In `awaiting_file`, the handler has called reply_file(), which waits for a descriptor.
    enum class Stage : std::uint8_t { unanswered, awaiting_file, replying, replied };

    struct Handlers {
        Handler<Buffer&> data;
        Handler<> end;
        Handler<> drain;
        Handler<std::error_code> close{};
        /// The on_close of each middleware that has passed the request on.
        std::vector<Handler<std::error_code>> outer_closes{};
    };

    /// The deleter of the session's pointer.
    struct Disown {
        void operator()(ExchangeState* state) const noexcept;
    };

    /// The part that is reset for each request.
    struct Progress {
        Stage stage = Stage::unanswered;
        bool body_complete = false;
        /// Somebody has asked for the body.
        bool body_wanted = false;
        bool paused = false;
        bool has_handlers = false;
        /// A handler has thrown, so a second reply is ignored.
        bool threw = false;
        /// The exchange will close with failure(), and takes no reply any more.
        bool failed = false;
        // The handler calls that are due.
        bool data_due = false;
        bool end_due = false;
        bool drain_due = false;
        /// A middleware has called its Next.
        bool passed_on = false;
    };

    explicit ExchangeState(const Address& address) noexcept : peer{address} {
        body.set_observer(this);
    }

    std::string_view host() const noexcept {
        return target.authority().empty() ? headers.get("Host").value_or("") : target.authority();
    }

    /// How many bytes are allocated for the heads of the request and the reply.
    std::size_t memory() const noexcept {
        return target.memory() + headers.memory() + trailers.memory() + reply_headers.memory();
    }

    void add_handle() noexcept { ++handles_; }
    void drop_handle() noexcept;
    bool has_handles() const noexcept { return handles_ > 0; }

    /// The session, if the reply can still go anywhere.
    Session* live() const noexcept { return now.failed ? nullptr : session; }
    /// Schedules the session, if there is one.
    void changed() const noexcept;
    /// Keeps the first cause.
    void fail(std::error_code cause) noexcept;
    /// Why the exchange has failed, if it has.
    std::error_code failure() const noexcept { return now.failed ? error_ : std::error_code{}; }

    /// Null while the exchange is closed.
    Session* session = nullptr;
    Progress now;
    Handlers handlers;
    /// Tasks, which are all resumed after any change.
    coro::WaitQueue waiters;
    AwaitedBytes awaited_bytes;
    /// How often the connection's output has run empty.
    unsigned drains = 0;
    /// Tells the middleware whose turn it is from those before it.
    unsigned turn = 0;

    /// These two are views of the text that `headers` owns.
    std::string_view method;
    std::string_view target_text;
    int version = 11;
    Headers headers;
    Target target;
    std::shared_ptr<const std::vector<Parameter>> parameters;
    Buffer body;
    Headers trailers;
    Headers reply_headers;
    const Address peer;

private:
    ~ExchangeState() { body.set_observer(nullptr); }

    void buffer_changed(Buffer& buffer, std::size_t added, std::size_t removed) noexcept override;

    std::error_code error_;
    unsigned handles_ = 0;
    bool disowned_ = false;
};

} // namespace evloom::net::http::serving
