#include "api/native_engine.hpp"

#include "api/threads/inbox.hpp"
#include "api/threads/worker_pool.hpp"
#include "api/time_grid.hpp"
#include "core/watchers/watchers.hpp"

#include <evloom/periodic.hpp>
#include <evloom/timer.hpp>

#include <array>
#include <cerrno>
#include <cstdio>

namespace evloom::core {

NativeEngine::NativeEngine(const evloom_backend& backend, const LoopOptions& options,
                           const FaceOptions& face_options)
    : Engine{backend, options, face_options}, engine_ref_{new EngineRef{this, kernel().waker()}},
      offload_threads_{options.offload_threads} {
    if (auto* clock = dynamic_cast<VirtualClock*>(options.clock)) {
        virtual_time_.emplace(*clock);
    }
}

NativeEngine::~NativeEngine() = default;

void NativeEngine::close() noexcept {
    assert_thread();
    closing_ = true;
    saved_exception_ = nullptr;
    if (inbox_) {
        inbox_->close();
    }
    if (pool_) {
        pool_->close();
    }
    release_postponed();
    while (take_pending()) {
    }
    while (scheduler_.has_fibers()) {
        call_while_closing([this] { scheduler_.end_oldest_fiber(); });
    }
    call_while_closing([this] { invoke_cleanup_watchers(); });
    while (pending_count() != 0) {
        call_while_closing([this] { invoke_pending(); });
    }
    // Atomic, because another thread may be sending to an Async.
    visit([](const WatcherView& view) { std::atomic_ref{view.watcher->slot}.store(0); });
    engine_ref_->engine = nullptr;
    Engine::close();
}

const std::shared_ptr<Inbox>& NativeEngine::inbox() {
    check_thread();
    if (!inbox_ && !closing_) {
        inbox_ = std::make_shared<Inbox>(*this);
    }
    return inbox_;
}

WorkerPool& NativeEngine::pool() {
    check_thread();
    if (closing_) {
        throw std::logic_error{"evloom: work is offloaded to a loop that is being destroyed"};
    }
    if (!pool_) {
        pool_ = std::make_unique<WorkerPool>(*this, offload_threads_);
    }
    return *pool_;
}

void NativeEngine::list_thread_work(std::vector<WatcherInfo>& found) {
    if (has_postponed()) {
        found.push_back(
            {WatcherKind::idle, nullptr, "tasks or callbacks that wait for their turn"});
    }
    if (inbox_ && inbox_->has_mail()) {
        found.push_back({WatcherKind::async, nullptr, "posted functions"});
    }
    if (pool_) {
        pool_->list(found);
    }
}

void NativeEngine::call_while_closing(const std::function<void()>& step) noexcept {
    constexpr const char* what_happened = "a callback threw while the loop was being destroyed";
    try {
        const Uncancellable guard;
        step();
    } catch (const std::exception& error) {
        // Formatted in place, because nothing may throw here.
        std::array<char, 256> message{};
        std::snprintf(message.data(), message.size(), "%s: %s", what_happened, error.what());
        log(message.data());
    } catch (...) {
        log(what_happened);
    }
}

bool NativeEngine::run_here(Run mode) {
#ifndef NDEBUG
    check_thread();
    struct Runner {
        Hold<Engine> hold;
        std::atomic<std::thread::id>& id;
        std::thread::id former = id.exchange(std::this_thread::get_id());
        ~Runner() { id = former; }
    } const runner{Hold<Engine>{*this}, runner_};
#endif
    // The caller may be waiting for just those events.
    mode = mode == Run::once && pending_count() != 0 ? Run::no_wait : mode;
    return recording ? run_recorded(mode) : run(mode);
}

// This is apart so that run_here() ends in a tail call. One more return after the wait's system
// call would add 4% to an empty iteration.
[[gnu::noinline]] bool NativeEngine::run_recorded(Run mode) {
    const auto recorded = recording.run();
    return run(mode);
}

void NativeEngine::invoke_pending() {
    release_postponed();
    dispatch();
}

void NativeEngine::dispatch() {
    if (saved_exception_) [[unlikely]] {
        std::rethrow_exception(std::exchange(saved_exception_, nullptr));
    }
    const Hold<Engine> hold{*this};
    // Tasks and the network classes cannot be unwound at just any system call.
    const Uncancellable guard;
    budget_ = {};
    int events_so_far = 0;
    while (const auto event = take_pending()) {
        Head& watcher = *event->watcher;
        const Head::Generation generation = CallbackBudget::generation_of(watcher);
        bool waits = !budget_.admits(generation) && !closing_;
        if (watcher.priority != CatchUp::last_priority) [[likely]] {
            events_so_far |= event->events;
        } else if (events_so_far != 0 && !closing_) {
            waits = waits || catch_up_.holds_back(watcher, events_so_far, *this);
        }
        if (waits) [[unlikely]] {
            postpone(watcher, event->events);
            watcher.generation = CallbackBudget::postponed;
            continue;
        }
        set_generation(CallbackBudget::after(generation));
        const auto recorded = recording.event(watcher);
        if (slow_hook_) [[unlikely]] {
            call_and_time(watcher, event->events);
        } else {
            call(watcher, event->events);
        }
    }
    set_generation({});
    if (inbox_) {
        inbox_->update_liveness();
    }
}

Nanos NativeEngine::before_wait(Nanos timeout) {
    if (virtual_time_ && timeout != 0) [[unlikely]] {
        timeout = (pool_ && pool_->has_work()) || waits_for_children(*this)
                      ? virtual_time_->wait_in_real_time(timeout)
                      : virtual_time_->skip(timeout, statistics().counters().iterations);
    }
    return recording.before_wait(timeout);
}

void NativeEngine::after_wait() {
    recording.after_wait();
    if (virtual_time_) [[unlikely]] {
        virtual_time_->end_wait();
    }
}

void NativeEngine::call_and_time(Head& watcher, int events) {
    const Head* const address = &watcher;
    const Nanos began = clock().read();
    call(watcher, events);
    if (engine_ref_->engine == nullptr) {
        return;
    }
    const Nanos took = clock().read() - began;
    if (slow_hook_ && took >= slow_threshold_) {
        const std::shared_ptr<SlowHook> hook = slow_hook_;
        (*hook)({address, static_cast<Events>(events), Duration{took}});
    }
}

void NativeEngine::on_slow_callback(Nanos threshold, SlowHook hook) {
    slow_hook_ = hook ? std::make_shared<SlowHook>(std::move(hook)) : nullptr;
    slow_threshold_ = threshold;
}

void NativeEngine::log(std::string_view message) noexcept {
    try {
        if (log_hook_) {
            log_hook_(message);
        }
    } catch (...) {
        // The hook itself was the place to report this to.
    }
}

Nanos NativeEngine::next_deadline(Head& timer, Nanos expired) noexcept {
    const Nanos repeat = Access::watcher<Timer>(timer).repeat().count();
    const Nanos next = plus(expired, repeat);
    return next > clock().now() ? next : next_on_grid(expired, repeat, clock().now());
}

std::optional<Nanos> NativeEngine::next_occurrence(Head& periodic, Nanos wall_now) noexcept {
    try {
        return Access::schedule(Access::watcher<Periodic>(periodic), wall_now);
    } catch (...) {
        saved_exception_ = saved_exception_ ? saved_exception_ : std::current_exception();
        periodic.error = ECANCELED;
        return std::nullopt;
    }
}

void Access::throw_loop_gone() {
    throw std::logic_error{"evloom: the watcher's loop has been destroyed"};
}

} // namespace evloom::core
