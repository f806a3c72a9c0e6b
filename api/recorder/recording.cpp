// What a loop's thread does while it is recorded. While the writer thread runs, nothing here needs
// a system call beyond those for memory, locks and the clock, so a sandbox does not notice it.

#include "api/recorder/recording.hpp"

#include "api/recorder/session.hpp"

#include <cerrno>
#include <unordered_map>

namespace evloom {

std::atomic<bool> detail::is_recording{false};

namespace recorder {
namespace {

using Depth = detail::RecordedCall::Depth;

/// The kernel's number for this thread on Linux, and a count elsewhere.
std::uint32_t thread_number() noexcept {
#ifdef __linux__
    // A sandbox may forbid gettid(). The number of a thread's clock is made from the thread's.
    clockid_t clock = 0;
    ::pthread_getcpuclockid(::pthread_self(), &clock);
    return ~(clock >> 3);
#else
    static std::atomic<std::uint32_t> threads;
    return ++threads;
#endif
}

/// The runs, waits and callbacks that are in progress on one thread. They are not kept on the C
/// stack, since gevent swaps that inside callbacks.
class CallStack {
public:
    explicit CallStack(Session& session) : session_{session} { session.writer.add_thread(); }

    Session& session() const noexcept { return session_; }

    Depth push(const std::shared_ptr<LoopRecord>& loop, Span::Kind kind, const Site* site) {
        if (frames_.size() == deepest) {
            return Depth::unrecorded;
        }
        Frame& frame = frames_.emplace_back(loop);
        const Nanos began = now();
        frame.call = {{began, 0, site, loop->number(), thread_, kind}, began};
        frame.outer = loop->begin(frame.call);
        return static_cast<Depth>(frames_.size());
    }

    /// For a function that the innermost call calls in turn.
    Depth push_inner(const void* code) {
        const Site* site = frames_.empty() ? nullptr : site_of(code);
        return site == nullptr
                   ? Depth::unrecorded
                   : push(std::shared_ptr{frames_.back().loop}, Span::Kind::inner_call, site);
    }

    void pop(Depth depth) {
        const Nanos ended = now();
        while (frames_.size() >= static_cast<std::size_t>(depth)) {
            Frame frame = std::move(frames_.back());
            frames_.pop_back();
            const Nanos length = frame.call.length = ended - frame.call.began;
            if (!frames_.empty()) {
                frames_.back().call.self_since += length;
            }
            frame.outer.self_since += length;
            frame.loop->end(frame.call, frame.outer, session_.writer.traces(frame.call));
        }
    }

    /// Null for evloom's own code.
    const Site* site_of(const void* code) {
        if (known_.size() > Sites::most) {
            known_.clear();
        }
        auto known = known_.find(code);
        if (known == known_.end() ||
            (known->second != nullptr && !known->second->is_still_at(code))) {
            known = known_.insert_or_assign(code, session_.sites.find(code)).first;
        }
        return known->second;
    }

private:
    static constexpr std::size_t deepest = 1024;

    struct Frame {
        explicit Frame(std::shared_ptr<LoopRecord> record) noexcept : loop{std::move(record)} {}

        std::shared_ptr<LoopRecord> loop;
        OpenCall call;
        /// The loop's innermost call before this one.
        OpenCall outer;
    };

    Session& session_;
    std::uint32_t thread_ = thread_number();
    std::vector<Frame> frames_;
    std::unordered_map<const void*, const Site*> known_;
};

thread_local CallStack* this_threads_stack = nullptr;
/// Whether the thread may hold one of the recorder's locks, which a signal handler must not await.
thread_local bool is_inside_recorder = false;

void end_thread(void*) {
    const std::unique_ptr<CallStack> stack{std::exchange(this_threads_stack, nullptr)};
    if (stack && &stack->session() == Session::existing()) {
        stack->session().writer.remove_thread();
    }
}

/// Null if the thread has recorded nothing in this process. After a fork, the calls that are open
/// are the parent's, and so are their locks.
CallStack* existing_stack() noexcept {
    CallStack* const stack = this_threads_stack;
    return stack != nullptr && &stack->session() == Session::existing() ? stack : nullptr;
}

CallStack& call_stack() {
    Session& session = Session::current();
    if (this_threads_stack == nullptr || &this_threads_stack->session() != &session) [[unlikely]] {
        // Unlike a thread_local's destructor, this runs for pthread_exit() but not for exit().
        static const pthread_key_t key = [] {
            pthread_key_t made{};
            return ::pthread_key_create(&made, end_thread) == 0 ? made : throw std::bad_alloc{};
        }();
        delete std::exchange(this_threads_stack, new CallStack{session});
        ::pthread_setspecific(key, this_threads_stack);
    }
    return *this_threads_stack;
}

/// Keeps errno and exceptions from the program. What cannot be recorded is left out.
template <typename Step>
void harmlessly(Step step) noexcept {
    if (std::exchange(is_inside_recorder, true)) {
        return;
    }
    const int error = errno;
    try {
        step();
    } catch (const std::exception&) {
        // There is no memory.
    }
    errno = error;
    is_inside_recorder = false;
}

// The files are opened as the library is loaded, before the program can change its folder, its root
// or its user.
const struct Lifetime {
    Lifetime() noexcept {
        harmlessly([] {
            if (Session::is_wanted()) {
                call_stack();
            }
        });
    }

    ~Lifetime() {
        if (Session* session = Session::existing()) {
            harmlessly([session] { session->writer.finish(); });
        }
    }
} lifetime;

} // namespace
} // namespace recorder

using recorder::harmlessly;

detail::RecordedCall::Depth detail::RecordedCall::begin(const void* code) noexcept {
    Depth depth = Depth::unrecorded;
    if (recorder::CallStack* stack = recorder::existing_stack()) {
        harmlessly([&] { depth = stack->push_inner(code); });
    }
    return depth;
}

void detail::RecordedCall::end(Depth depth) noexcept {
    if (recorder::CallStack* stack = recorder::existing_stack()) {
        harmlessly([&] { stack->pop(depth); });
    }
}

namespace core {

struct Recording::State {
    using Kind = recorder::Span::Kind;

    /// A forked child has a session of its own, in which the loop starts from nothing.
    recorder::CallStack& join_session() {
        recorder::CallStack& stack = recorder::call_stack();
        if (session != &stack.session()) [[unlikely]] {
            record = stack.session().open_loop(engine.kernel().backend().name);
            session = &stack.session();
        }
        return stack;
    }

    Depth begin(Kind kind, const void* code = nullptr) noexcept {
        Depth depth = Depth::unrecorded;
        harmlessly([&] {
            recorder::CallStack& stack = join_session();
            depth = stack.push(record, kind, code != nullptr ? stack.site_of(code) : nullptr);
        });
        return depth;
    }

    Engine& engine;
    recorder::Session* session = nullptr;
    std::shared_ptr<recorder::LoopRecord> record{};
    std::uint64_t iteration = 0;
    Depth wait = Depth::unrecorded;
};

Recording::Recording(Engine& engine) noexcept {
    harmlessly([&] {
        if (recorder::Session::is_wanted()) {
            auto state = std::make_unique<State>(State{engine});
            // The writer starts now, since a sandbox is most often set up after the loop is opened.
            state->join_session().session().writer.start();
            state_ = std::move(state);
            engine.announce_polls();
            detail::is_recording = true;
        }
    });
}

Recording::~Recording() {
    if (state_ && state_->session == recorder::Session::existing()) {
        harmlessly([this] { state_->session->close_loop(state_->record); });
    }
}

Recording::Depth Recording::begin_run() const noexcept {
    return state_->begin(State::Kind::run);
}

Recording::Depth Recording::begin_event(const void* code) const noexcept {
    return state_->begin(State::Kind::event, code);
}

Nanos Recording::begin_wait(Nanos timeout) const noexcept {
    harmlessly([&] {
        state_->join_session();
        if (const std::uint64_t iteration = state_->engine.statistics().counters().iterations;
            std::exchange(state_->iteration, iteration) != iteration) {
            state_->record->begin_iteration(state_->engine.kernel().backend().name);
        }
        timeout = state_->session->writer.keep_files_current(timeout);
    });
    state_->wait = state_->begin(timeout == 0 ? State::Kind::poll : State::Kind::wait);
    return timeout;
}

void Recording::end_wait() const noexcept {
    const detail::RecordedCall ends{std::exchange(state_->wait, {})};
}

void Recording::add_timers(std::span<const TimerEntry> due, Nanos last_check) const noexcept {
    harmlessly([&] {
        state_->join_session();
        state_->record->add_timers(due, state_->engine.clock().timer_now(), last_check);
    });
}

} // namespace core
} // namespace evloom
