#include <evloom/detail/permits.hpp>

#include <evloom/detail/uncancellable.hpp>

#include <condition_variable>

namespace evloom::coro {

std::shared_ptr<Permits> make_permits(std::size_t count) {
    static constexpr Sharing unshared;
    return std::make_shared<Permits>(unshared, count);
}

void Permits::serve_claims() noexcept {
    while (!claims_.empty() && (free_ > 0 || exhausted())) {
        auto& claim = static_cast<Claim&>(*claims_.first());
        claim.leave();
        claim.stage_ = try_take() ? Claim::Stage::promised : Claim::Stage::refused;
        promised_ += claim.stage_ == Claim::Stage::promised ? 1 : 0;
        claim.notify();
    }
}

void Permits::enqueue(Claim& claim) noexcept {
    claims_.push(claim, {});
    serve_claims();
}

bool Permits::settle(Claim& claim, bool takes) noexcept {
    claim.unlink();
    if (claim.stage_ != Claim::Stage::promised) {
        return false;
    }
    --promised_;
    add(takes ? 0 : 1);
    return true;
}

bool Permits::take_blocking(std::unique_lock<std::mutex>& lock, const std::stop_token& stop) {
    struct BlockedThread final : Claim {
        void notify() noexcept override { news.notify_one(); }
        bool waits() const noexcept { return stage_ == Stage::waiting; }

        std::condition_variable news;
    } thread;

    lock = sharing_.lock();
    if (try_take()) {
        return true;
    }
    enqueue(thread);
    lock.unlock();
    {
        // Making and destroying the callback may wait for it, so neither may hold the lock.
        const std::stop_callback on_stop{stop, [&] {
                                             const auto stopping = sharing_.lock();
                                             thread.notify();
                                         }};
        const core::Uncancellable guard;
        auto waiting = sharing_.lock();
        thread.news.wait(waiting, [&] { return !thread.waits() || stop.stop_requested(); });
    }
    lock.lock();
    return settle(thread, true);
}

// While there are no senders, only tasks of this thread can wait.
void Permits::prepare_for_sharing() {
    for (Waiter* claim = claims_.first(); claim != nullptr; claim = claims_.after(*claim)) {
        static_cast<TaskClaim&>(*claim).start_async();
    }
}

void Permits::notify_all() noexcept {
    for (Waiter* claim = claims_.first(); claim != nullptr; claim = claims_.after(*claim)) {
        static_cast<Claim&>(*claim).notify();
    }
}

Permits::TaskClaim::TaskClaim(Permits& permits, Continuation task)
    : permits_{&permits}, task_{task} {
    const auto lock = permits.sharing_.lock();
    if (permits.sharing_.senders > 0) {
        start_async();
    }
    permits.enqueue(*this);
}

Permits::TaskClaim::~TaskClaim() {
    if (permits_ != nullptr) {
        const auto lock = permits_->sharing_.lock();
        permits_->settle(*this, false);
    }
}

void Permits::TaskClaim::start_async() {
    async_.emplace(task_.loop(), [this] { on_async(); }).start();
}

void Permits::TaskClaim::notify() noexcept {
    if (permits_->sharing_.senders == 0 && stage_ != Stage::waiting) {
        task_.resume_later();
    } else if (async_) {
        async_->send();
    }
}

void Permits::TaskClaim::on_async() {
    auto lock = permits_->sharing_.lock();
    if (stage_ != Stage::waiting) {
        lock.unlock();
        task_.resume();
    } else if (permits_->sharing_.senders == 0) {
        async_.reset();
    }
}

} // namespace evloom::coro
