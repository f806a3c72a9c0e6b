#pragma once

#include "net/http/awaited_bytes.hpp"
#include "net/http_client/pool.hpp"

namespace evloom::net::http::calling {

/// The state of a Call.
///
/// advance() does all the work. It runs from the loop after an event on the connection, or when
/// the handle has scheduled it. It can be run again at any time, which is how a call carries on
/// after an exception. Any handler may end the call, so each step after one checks that there is a
/// connection.
class CallState final : public ListHook<InOrigin>, public ListHook<InPool> {
public:
    struct Handlers {
        Handler<const ReplyHead&> head;
        Handler<Buffer&> data;
        Handler<> drain;
        Handler<Result<ClientReply>> done;
    };

    CallState(const std::shared_ptr<Pool>& pool, ClientRequest&& request);
    /// `self` keeps this object alive until the call has ended.
    void start(std::shared_ptr<CallState> self);

    Handlers handlers;
    AwaitedBytes awaited_bytes;

    bool active() const noexcept { return self_ != nullptr; }
    void advance();
    /// Asks the loop to advance the call.
    void schedule() noexcept { next_step_.schedule(); }
    void cancel() noexcept { fail(std::make_error_code(std::errc::operation_canceled)); }
    /// Ends the call without calling any handler. The caller must have a reference of its own.
    void drop() noexcept;
    void pause_reading(bool paused) noexcept;

    bool writable() const noexcept;
    bool write(Buffer& from);
    void end(Headers trailers) noexcept;

private:
    /// Whether the body may be sent, which depends on the answer to "Expect: 100-continue".
    enum class Permission : std::uint8_t { given, awaited, refused };

    std::error_code prepare();
    std::error_code aim_at(std::string_view text, const Address& via);
    void on_deadline();
    void on_silence_timer();

    void find_connection();
    void begin(std::unique_ptr<ClientConnection> connection);
    void send_body();
    void deliver_drain();
    void receive();
    void take_head();
    void deliver_data();
    void complete();
    void watch();

    void handle_connect_error(std::error_code error);
    void fail_over(std::error_code error);
    void retry_or_fail(std::error_code error, bool answered);
    void wait_again() noexcept;
    void fail(std::error_code error) noexcept;
    void leave_origin() noexcept;
    void finish(Result<ClientReply> result);

    std::shared_ptr<Pool> pool_;
    std::shared_ptr<CallState> self_;
    ClientRequest request_;
    std::string target_;
    std::shared_ptr<Origin> origin_;
    std::unique_ptr<ClientConnection> connection_;
    std::error_code error_;
    /// When the call first found no descriptor for a connection.
    std::optional<TimePoint> short_since_;

    /// A body that is not streamed, kept for a second attempt.
    Buffer content_;
    /// The part of the body that the machine has yet to get.
    Buffer unsent_;
    Headers trailers_;
    ClientReply reply_;
    Buffer received_;

    /// The connection's backlog when the silence timer last fired, and how often it has been the
    /// same.
    std::size_t backlog_ = 0;
    unsigned silent_ticks_ = 0;
    unsigned fork_count_ = fork_count();
    Permission permission_ = Permission::given;
    /// The method is idempotent, and the body is not streamed.
    bool replayable_ = false;
    bool retrying_ = false;
    bool body_ended_ = false;
    bool reply_ended_ = false;
    bool paused_ = false;
    // The handler calls that are due.
    bool data_due_ = false;
    bool drain_due_ = false;

    /// Runs advance(), and ends the call at the loop's end.
    Deferred next_step_;
    /// The timer of the total timeout. It also delivers a failure in the next iteration, so that a
    /// handler that tries again at once cannot keep the loop to itself.
    Timer deadline_;
    /// Limits the wait for "100 Continue", and the server's silence.
    Timer silence_timer_;
};

} // namespace evloom::net::http::calling
