#pragma once

// What Semaphore, Event and Channel are made of. Not part of the API.

#include <evloom/async.hpp>
#include <evloom/continuation.hpp>

#include <memory>
#include <mutex>
#include <stop_token>

namespace evloom::coro {

/// How other threads share some Permits. They do so from the moment that `mutex` is set.
struct Sharing {
    std::mutex* mutex = nullptr;
    /// While there are any, a task waits with an Async watcher, which keeps its loop alive.
    std::size_t senders = 0;

    std::unique_lock<std::mutex> lock() const {
        return mutex != nullptr ? std::unique_lock{*mutex} : std::unique_lock<std::mutex>{};
    }
};

/// A count that tasks take from, first come, first served. Its callers hold Sharing::lock().
///
/// A permit is first promised to a task that has had to wait, which takes it only as it resumes. If
/// that task is cancelled before that, the permit goes to the next.
class EVLOOM_API Permits {
public:
    /// A place in the queue.
    class Claim : public Waiter {
    protected:
        enum class Stage : std::uint8_t { waiting, promised, refused };

        ~Claim() = default;
        /// Is called when the claim has been promised a permit or refused, and when the last sender
        /// has gone.
        virtual void notify() noexcept = 0;

        Stage stage_ = Stage::waiting;

    private:
        friend Permits;
    };

    class TaskClaim;
    class Wait;

    Permits(const Sharing& sharing, std::size_t count) noexcept : sharing_{sharing}, free_{count} {}

    std::size_t free() const noexcept { return free_; }
    bool closed() const noexcept { return closed_; }
    /// It is closed, and no permit is left or can come back.
    bool exhausted() const noexcept { return closed_ && free_ == 0 && promised_ == 0; }

    bool try_take() noexcept { return free_ > 0 && free_-- > 0; }
    void add(std::size_t count) noexcept {
        free_ += count;
        serve();
    }
    /// Once closed, it refuses the claims for which no permit is left.
    void set_closed(bool closed) noexcept {
        closed_ = closed;
        serve();
    }

    /// Blocks the thread until it has taken a permit, or is refused or stopped. It takes the lock
    /// itself, and returns with the lock held in `lock`.
    bool take_blocking(std::unique_lock<std::mutex>& lock, const std::stop_token& stop);

    /// Prepares the tasks that wait for a wake-up from another thread. Throws like Async::start().
    void prepare_for_sharing();
    void notify_all() noexcept;

private:
    void serve() noexcept {
        if (!claims_.empty()) {
            serve_claims();
        }
    }
    void serve_claims() noexcept;
    void enqueue(Claim& claim) noexcept;
    /// Takes the promised permit, if `takes`. Returns whether there was one.
    bool settle(Claim& claim, bool takes) noexcept;

    const Sharing& sharing_;
    std::size_t free_;
    std::size_t promised_ = 0;
    bool closed_ = false;
    WaitQueue claims_;
};

/// The claim of a task.
class EVLOOM_API Permits::TaskClaim final : public Claim {
public:
    /// Joins the queue. Throws like Async::start().
    TaskClaim(Permits& permits, Continuation task);
    TaskClaim(TaskClaim&&) = delete;
    ~TaskClaim();

    /// For a caller that holds the lock. Returns false if the claim was refused.
    bool take() noexcept { return std::exchange(permits_, nullptr)->settle(*this, true); }

private:
    friend Permits;

    void notify() noexcept override;
    void start_async();
    void on_async();

    /// Null once the claim is settled.
    Permits* permits_;
    Continuation task_;
    std::optional<Async> async_;
};

/// An awaiter for one permit, which lacks only await_resume().
class Permits::Wait {
public:
    explicit Wait(std::shared_ptr<Permits> permits) noexcept : permits_{std::move(permits)} {}

    // A task does not pass those that have been woken before it.
    bool await_ready() noexcept {
        const auto lock = permits_->sharing_.lock();
        taken_ = permits_->promised_ == 0 && permits_->try_take();
        return taken_ || permits_->exhausted();
    }
    void await_suspend(Continuation task) { claim_.emplace(*permits_, task); }

protected:
    const std::shared_ptr<Permits>& permits() const noexcept { return permits_; }
    /// For await_resume(), which holds the lock. Returns false if there is no permit.
    bool take() noexcept {
        if (claim_) {
            taken_ = claim_->take();
            claim_.reset();
        }
        return taken_;
    }

private:
    std::shared_ptr<Permits> permits_;
    bool taken_ = false;
    Embedded<TaskClaim> claim_;
};

/// Permits that only one thread uses.
EVLOOM_API std::shared_ptr<Permits> make_permits(std::size_t count);

} // namespace evloom::coro
