#pragma once

#include "net/http_client/pool.hpp"

namespace evloom::net::http::calling {

/// What is behind a Call.
///
/// All is done by advance(), which runs from the loop when the link has news or a call to the
/// handle has scheduled it. It can be run again at any time, which is how a call carries on after
/// an exception. Any handler may end the call, so each step after one checks that there is a link.
class Exchange final : public Caller, LinkOwner {
public:
    struct Handlers {
        Handler<const ReplyHead&> head;
        Handler<Buffer&> data;
        Handler<> drain;
        Handler<Result<ClientReply>> done;
    };

    Exchange(const std::shared_ptr<Pool>& pool, ClientRequest&& request);
    /// `self` keeps it alive until it has ended.
    void start(std::shared_ptr<Exchange> self);

    Handlers handlers;

    bool active() const noexcept { return self_ != nullptr; }
    void schedule() noexcept override;
    void cancel() noexcept override { fail(std::make_error_code(std::errc::operation_canceled)); }
    /// Ends it without a call to any handler. The caller must have a reference of its own.
    void abandon() noexcept;
    void pause_reading(bool paused) noexcept;

    bool writable() const noexcept;
    bool write(Buffer& from);
    void end(Headers trailers) noexcept;

private:
    /// Where a body stands that waits for "100 Continue".
    enum class Leave : std::uint8_t { given, awaited, refused };

    std::error_code prepare();
    void link_changed(Link& link) override;
    void on_chores(Events events);
    void on_deadline();
    void on_patience();

    void advance();
    void find_link();
    void begin(std::unique_ptr<Link> link);
    void send_body();
    void deliver_drain();
    void receive();
    void take_head();
    void deliver_data();
    void complete();
    void watch();

    bool awaits_program() noexcept;
    bool replayable() const noexcept;
    void retry_or_fail(std::error_code error, bool answered);
    void fail(std::error_code error) noexcept;
    void leave_origin() noexcept;
    void finish(Result<ClientReply> result);

    std::shared_ptr<Pool> pool_;
    std::shared_ptr<Exchange> self_;
    ClientRequest request_;
    std::string target_;
    std::shared_ptr<Origin> origin_;
    std::unique_ptr<Link> link_;
    std::error_code error_;

    /// A body that is not streamed, kept for a second attempt.
    Buffer content_;
    /// What the machine has yet to get.
    Buffer unsent_;
    Headers trailers_;
    ClientReply reply_;
    Buffer received_;

    /// The link's backlog when the patience timer last fired, and how often it has been the same.
    std::size_t backlog_ = 0;
    unsigned silent_ticks_ = 0;
    Leave leave_ = Leave::given;
    bool idempotent_ = false;
    bool retrying_ = false;
    bool body_ended_ = false;
    bool reply_ended_ = false;
    bool paused_ = false;
    // Calls that are owed to the handlers.
    bool data_due_ = false;
    bool drain_due_ = false;

    /// Fed to run advance(). It also tells of the loop's end.
    Cleanup chores_;
    /// For the total timeout. It also delivers a failure in the next iteration, so that a handler
    /// that tries again at once cannot keep the loop to itself.
    Timer deadline_;
    /// For the wait for "100 Continue", and for silence.
    Timer patience_;
};

} // namespace evloom::net::http::calling
