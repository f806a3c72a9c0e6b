#pragma once

#include "api/callback_budget.hpp"
#include "api/catch_up.hpp"
#include "api/recorder/recording.hpp"
#include "api/tasks/scheduler.hpp"
#include "api/virtual_time.hpp"
#include "core/loop/engine.hpp"

#include <evloom/events.hpp>
#include <evloom/hold.hpp>

#include <evloom/loop.hpp>
#include <evloom/watcher.hpp>

#include <atomic>
#include <exception>
#include <functional>
#include <thread>

namespace evloom {
class Periodic;
}

namespace evloom::core {

class Inbox;
class WorkerPool;

/// What a native watcher points to, since it may outlive its loop. Counts its owners.
struct EngineRef {
    /// Null once the loop is gone.
    NativeEngine* engine;
    std::shared_ptr<Waker> waker;
    std::atomic<std::size_t> owners{1};

    struct Release {
        void operator()(EngineRef* engine_ref) const noexcept {
            if (engine_ref->owners.fetch_sub(1, std::memory_order_acq_rel) == 1) {
                delete engine_ref;
            }
        }
    };
};

/// The engine behind evloom::Loop.
class EVLOOM_API NativeEngine : public Engine {
public:
    /// The engine needs a Loop, or a BorrowedLoop, before any other use.
    NativeEngine(const evloom_backend& backend, const LoopOptions& options,
                 const FaceOptions& face_options = {CatchUp::last_priority,
                                                    Watcher::highest_priority});

    /// The Loop object, wherever it has moved.
    Loop& owner() const noexcept { return *owner_; }
    void set_owner(Loop& owner) noexcept { owner_ = &owner; }

    /// Does what Loop's destructor promises, and then Engine::close().
    void close() noexcept;
    bool closing() const noexcept { return closing_; }

    EngineRef* engine_ref() const noexcept { return engine_ref_.get(); }
    EngineRef* share_engine_ref() const noexcept {
        engine_ref_->owners.fetch_add(1, std::memory_order_relaxed);
        return engine_ref_.get();
    }

    /// These two are made on first use. While closing, inbox() may be null and pool() throws.
    const std::shared_ptr<Inbox>& inbox();
    WorkerPool& pool();
    /// Adds what keeps the loop alive without being an active watcher.
    void list_thread_work(std::vector<WatcherInfo>& found);

    coro::Scheduler& scheduler() noexcept { return scheduler_; }

    /// Engine::run(), noting the thread for check_thread().
    bool run_here(Run mode);

    /// Whether another thread is running the loop. Only a debug build knows.
    bool is_run_elsewhere() const noexcept {
#ifdef NDEBUG
        return false;
#else
        const std::thread::id runner = runner_.load(std::memory_order_relaxed);
        return runner != std::thread::id{} && runner != std::this_thread::get_id();
#endif
    }

    /// Throws std::logic_error if so.
    void check_thread() const {
        if (is_run_elsewhere()) {
            throw std::logic_error{"evloom: a loop is used while another thread runs it"};
        }
    }

    /// check_thread() for callers that cannot throw: it ends the program.
    void assert_thread() const noexcept {
        try {
            check_thread();
        } catch (const std::logic_error&) {
            std::terminate();
        }
    }

    /// Loop::invoke_pending().
    void invoke_pending();

    void on_slow_callback(Nanos threshold, std::function<void(const SlowCallback&)> hook);
    void on_log(std::function<void(std::string_view)> hook) noexcept {
        log_hook_ = std::move(hook);
    }
    void log(std::string_view message) noexcept override;

protected:
    ~NativeEngine() override;

    const Recording recording{*this};

private:
    friend coro::Scheduler;

    using SlowHook = std::function<void(const SlowCallback&)>;

    void dispatch() override;
    Nanos before_wait(Nanos timeout) override;
    void after_wait() override;
    void before_timers(std::span<const TimerEntry> due, Nanos last_check) noexcept final {
        recording.before_timers(due, last_check);
    }
    Nanos next_deadline(Head& timer, Nanos expired) noexcept override;
    std::optional<Nanos> next_occurrence(Head& periodic, Nanos wall_now) noexcept override;
    bool run_recorded(Run mode);
    void call_and_time(Head& watcher, int events);
    void call_while_closing(const std::function<void()>& step) noexcept;

    Loop* owner_ = nullptr;
    bool closing_ = false;
    std::unique_ptr<EngineRef, EngineRef::Release> engine_ref_;
    std::shared_ptr<Inbox> inbox_;
    std::unique_ptr<WorkerPool> pool_;
    unsigned offload_threads_;
    CallbackBudget budget_;
    coro::Scheduler scheduler_{*this};
    /// Empty unless the loop's clock is a VirtualClock.
    std::optional<VirtualTime> virtual_time_;
    std::atomic<std::thread::id> runner_{};
    /// From a periodic's schedule, which runs where nothing may throw.
    std::exception_ptr saved_exception_;
    CatchUp catch_up_;
    Nanos slow_threshold_ = never;
    /// Shared, so that the hook may replace itself.
    std::shared_ptr<SlowHook> slow_hook_;
    std::function<void(std::string_view)> log_hook_;
};

/// The way from the public classes to the engine and back.
struct Access {
    [[noreturn]] EVLOOM_API static void throw_loop_gone();

    static Head& head(Watcher& watcher) noexcept { return watcher; }
    static const Head& head(const Watcher& watcher) noexcept { return watcher; }

    template <typename Kind>
    static Kind& watcher(Head& head) noexcept {
        return static_cast<Kind&>(static_cast<Watcher&>(head));
    }

    static EngineRef& engine_ref(const Watcher& watcher) noexcept {
        // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): it misses the count of owners
        return *static_cast<EngineRef*>(watcher.data);
    }

    static Loop loop_of(NativeEngine& engine) noexcept { return Loop{engine}; }
    /// Keeps the Loop's destructor from closing the engine.
    static void disown(Loop& loop) noexcept { loop.engine_ = nullptr; }

    static NativeEngine& engine(const Loop& loop) noexcept { return *loop.engine_; }

    /// For starting and feeding. Throws std::logic_error if the loop is gone.
    static NativeEngine& engine(const Watcher& watcher) {
        NativeEngine* engine = engine_ref(watcher).engine;
        if (engine == nullptr) [[unlikely]] {
            throw_loop_gone();
        }
        engine->check_thread();
        return *engine;
    }

    /// For stopping. Null if the watcher is neither active nor pending, as after its loop's end.
    static NativeEngine* engine_if_busy(const Watcher& watcher) noexcept {
        if (!watcher.is_busy()) {
            return nullptr;
        }
        NativeEngine* engine = engine_ref(watcher).engine;
        engine->assert_thread();
        return engine;
    }

    static void set_flag(Watcher& watcher, std::uint8_t flag, bool on) noexcept {
        watcher.flags = static_cast<std::uint8_t>((watcher.flags & ~flag) | (on ? flag : 0));
    }

    /// Replaces a callback that has no captures with `function`, which finds `state` by state_of().
    template <typename State>
    static void set_function(Watcher& watcher, Head::Function function, State state) noexcept {
        static_assert(sizeof state <= Watcher::inline_size && std::is_trivially_copyable_v<State>);
        ::new (watcher.storage_) State{state};
        watcher.function = function;
    }

    template <typename State>
    static State state_of(Watcher& watcher) noexcept {
        return Watcher::stored<State>(&watcher);
    }

    /// Asks a periodic's schedule, and notes the answer in the watcher.
    static Nanos schedule(Periodic& periodic, Nanos wall_now);
};

/// A Loop for an engine that something else owns and closes.
class BorrowedLoop {
public:
    explicit BorrowedLoop(NativeEngine& engine) noexcept : loop_{Access::loop_of(engine)} {}
    ~BorrowedLoop() { Access::disown(loop_); }

private:
    Loop loop_;
};

} // namespace evloom::core
