#include <evloom/net/cores.hpp>

#include "net/socket/system.hpp"

#include <evloom/awaitables.hpp>
#include <evloom/detail/signals_blocked.hpp>
#include <evloom/fork_count.hpp>
#include <evloom/virtual_clock.hpp>

#include <condition_variable>
#include <thread>

#include <cxxabi.h>
#include <sched.h>

namespace evloom::net {
namespace {

constexpr unsigned most_loops = 4096;

unsigned usable_cpus() noexcept {
#ifdef __linux__
    if (cpu_set_t allowed{}; ::sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        return static_cast<unsigned>(CPU_COUNT(&allowed));
    }
#endif
    return std::max(std::thread::hardware_concurrency(), 1U);
}

} // namespace

struct __attribute__((visibility("hidden"))) Cores::State : std::enable_shared_from_this<State> {
    // Every loop is opened before any set-up, so that a set-up can post to all.
    State(Cores& owner, std::optional<SharedSocket> given, SetUp function,
          const CoresOptions& options)
        : socket{std::move(given)}, set_up{std::move(function)} {
        if (options.count > most_loops) {
            throw std::invalid_argument{"evloom: a Cores runs at most 4096 loops"};
        }
        if (options.count != 1 && dynamic_cast<VirtualClock*>(options.loop.clock) != nullptr) {
            throw std::invalid_argument{
                "evloom: a VirtualClock serves only one loop, so a Cores needs a count of 1"};
        }
        if (end_pipe = open_blocking_pipe(); !end_pipe[0]) {
            const int error = errno;
            throw_error(error, "cannot open a pipe");
        }
        cores.resize(options.count != 0 ? options.count : usable_cpus());
        for (std::size_t index = 0; index < cores.size(); ++index) {
            cores[index].reset(new Core{owner, index, socket ? &*socket : nullptr,
                                        open_loop(options.wishes, options.loop)});
        }
    }

    void start() {
        std::unique_lock lock{mutex};
        for (std::size_t index = 0; index < cores.size() && !exception; ++index) {
            try {
                const core::SignalsBlocked blocked;
                threads.emplace_back(&State::run, shared_from_this(), std::ref(*cores[index]));
                ++running;
                progress.wait(lock, [&] { return set_up_count > index; });
            } catch (const std::exception&) {
                exception = std::current_exception();
            }
        }
        started = true;
        progress.notify_all();
        if (exception) {
            lock.unlock();
            join();
        }
    }

    void stop(Duration grace) const noexcept {
        for (const std::unique_ptr<Core>& core : cores) {
            core->request_stop(grace);
        }
    }

    void join() {
        if (is_inherited() || of_this_thread == this) {
            throw std::logic_error{"evloom: a Cores cannot be joined by one of its own threads, "
                                   "nor in a forked child"};
        }
        end_threads();
        if (exception) {
            std::rethrow_exception(exception);
        }
    }

    // One of the threads cannot wait for the rest, and leaves them to end by themselves.
    void end_threads() {
        const bool waits = of_this_thread != this;
        std::unique_lock lock{mutex};
        progress.wait(lock, [&] { return !waits || running == 0; });
        for (std::thread& thread : std::exchange(threads, {})) {
            waits ? thread.join() : thread.detach();
        }
    }

    static Task<> ended(std::shared_ptr<State> self) {
        (co_await readable(self->end_pipe[0].get())).value();
        self->join();
    }

    bool is_inherited() const noexcept { return made_at_fork_count != fork_count(); }

    void run(Core& core) {
        of_this_thread = this;
        guarded(core, [&] {
            set_up(core);
            // The tasks that the set-up has spawned get to open their acceptors.
            core.loop().invoke_pending();
        });
        if (wait_for_other_set_ups()) {
            guarded(core, [&] { core.loop().run(); });
        }
        if (core.grace_.load() == Duration::max()) {
            stop({});
        }
        core.on_stop_ = nullptr;
        while (!core.kept_.empty()) {
            const auto last = std::move(core.kept_.back());
            core.kept_.pop_back();
        }
        core.loop_.reset();

        const std::lock_guard lock{mutex};
        if (--running == 0) {
            [[maybe_unused]] const ssize_t written = ::write(end_pipe[1].get(), "", 1);
            progress.notify_all();
        }
    }

    void guarded(Core& core, const auto& action) {
        try {
            action();
        } catch (const std::exception& error) {
            fail(core, error.what());
        } catch (...) {
            fail(core, "an exception has ended the loop");
        }
    }

    // Only the first exception is kept, and the program need not ask for it, so each is logged too.
    void fail(Core& core, const char* message) {
        stop({});
        if (const std::lock_guard lock{mutex}; !exception) {
            exception = std::current_exception();
        }
        core.loop().log(message);
    }

    bool wait_for_other_set_ups() {
        std::unique_lock lock{mutex};
        ++set_up_count;
        progress.notify_all();
        progress.wait(lock, [this] { return started; });
        return !exception;
    }

    static inline thread_local const State* of_this_thread = nullptr;

    const std::optional<SharedSocket> socket;
    const SetUp set_up;
    const unsigned made_at_fork_count = fork_count();
    std::vector<std::unique_ptr<Core>> cores;
    std::array<Descriptor, 2> end_pipe;
    /// Set in a forked child, where the threads can be neither joined nor destroyed.
    std::shared_ptr<State> kept_for_ever;

    /// Guards the rest.
    std::mutex mutex;
    std::condition_variable progress;
    std::vector<std::thread> threads;
    std::size_t set_up_count = 0;
    std::size_t running = 0;
    bool started = false;
    std::exception_ptr exception;
};

// A request to stop goes through the queue, so that it follows what was posted before it.
Core::Core(Cores& cores, std::size_t index, const SharedSocket* socket, Loop loop)
    : cores_{cores}, index_{index}, socket_{socket}, loop_{std::move(loop)}, poster_{*loop_},
      stop_request_{*loop_, [this] { poster_.post([this] { begin_stop(); }); }},
      backlog_timer_{*loop_, [this] { finish_backlog(); }},
      grace_timer_{*loop_, [this] { loop_->stop_all(); }} {
    grace_timer_.set_keeps_loop_alive(false);
    grace_timer_.run_last();
    stop_request_.start();
}

const SharedSocket& Core::socket() const {
    return cores_.socket();
}

void* Core::find(std::type_index type) const {
    for (const auto& [kept_type, object] : kept_) {
        if (kept_type == type) {
            return object.get();
        }
    }
    const std::unique_ptr<char, void (*)(void*)> name{
        abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), &std::free};
    throw std::logic_error{std::string{"evloom: the core keeps no object of type "} +
                           (name ? name.get() : type.name())};
}

void Core::request_stop(Duration grace) noexcept {
    for (Duration known = grace_; grace < known && !grace_.compare_exchange_weak(known, grace);) {
    }
    stop_request_.send();
}

void Core::begin_stop() {
    if (const Duration grace = grace_; grace <= Duration::zero()) {
        loop_->stop_all();
    } else if (!grace_timer_.active()) {
        grace_timer_.start(grace);
        stop_request_.set_keeps_loop_alive(false);
        backlog_deadline_ = loop_->now() + std::min<Duration>(grace / 2, std::chrono::seconds{1});
        finish_backlog();
    } else if (grace < grace_timer_.remaining()) {
        grace_timer_.start(grace);
    }
}

// Closing the last listener resets the connections in the backlog, so the loops first go on
// accepting. The deadline is for listeners that are paused, and for clients that keep coming.
void Core::finish_backlog() {
    if (socket_ != nullptr && socket_->has_backlog() && loop_->now() < backlog_deadline_) {
        backlog_timer_.start(std::chrono::milliseconds{1});
    } else {
        on_stop_(grace_timer_.remaining());
    }
}

Cores::Cores(const Address& address, SetUp set_up, const CoresOptions& options)
    : Cores{SharedSocket{address}, std::move(set_up), options} {}

Cores::Cores(SharedSocket socket, SetUp set_up, const CoresOptions& options)
    : state_{std::make_shared<State>(*this, std::move(socket), std::move(set_up), options)} {
    state_->start();
}

Cores::Cores(SetUp set_up, const CoresOptions& options)
    : state_{std::make_shared<State>(*this, std::nullopt, std::move(set_up), options)} {
    state_->start();
}

Cores::~Cores() {
    if (state_->is_inherited()) {
        state_->kept_for_ever = state_;
        return;
    }
    stop();
    const core::Uncancellable guard;
    state_->end_threads();
}

std::size_t Cores::size() const noexcept {
    return state_->cores.size();
}

const SharedSocket& Cores::socket() const {
    if (!state_->socket) {
        throw std::logic_error{"evloom: the Cores was given no address or socket"};
    }
    return *state_->socket;
}

Core* Cores::running_core(std::size_t index) const {
    if (index >= size()) {
        throw std::out_of_range{"evloom: there is no core " + std::to_string(index)};
    }
    return state_->is_inherited() ? nullptr : state_->cores[index].get();
}

void Cores::stop(Delay grace) noexcept {
    if (!state_->is_inherited()) {
        state_->stop(std::min(grace.value(), Duration::max() / 2));
    }
}

void Cores::join() {
    state_->join();
}

Task<> Cores::ended() const {
    return State::ended(state_);
}

int Cores::ended_fd() const noexcept {
    return state_->end_pipe[0].get();
}

} // namespace evloom::net
