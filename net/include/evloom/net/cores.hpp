#pragma once

#include <evloom/async.hpp>
#include <evloom/net/shared_socket.hpp>
#include <evloom/open_loop.hpp>
#include <evloom/poster.hpp>
#include <evloom/task.hpp>

#include <atomic>
#include <typeindex>

namespace evloom::net {

class Cores;

/// One loop of a Cores, and the state that lives with it. Only its own thread may use it.
class EVLOOM_API Core {
public:
    Core(Core&&) = delete;

    Loop& loop() noexcept { return *loop_; }
    /// From 0 to Cores::size() - 1.
    std::size_t index() const noexcept { return index_; }
    Cores& cores() const noexcept { return cores_; }
    /// For a Listener, an Acceptor or http::Server::listen(). Throws like Cores::socket().
    const SharedSocket& socket() const;

    /// Makes an object that lives until the loop has stopped. Such objects are destroyed on this
    /// thread like local variables: the last first, and all before the loop and its tasks.
    template <typename T, typename... Arguments>
    T& keep(Arguments&&... arguments) {
        const auto object = std::make_shared<T>(std::forward<Arguments>(arguments)...);
        kept_.emplace_back(typeid(T), object);
        return *object;
    }
    /// The first kept object of this type. Throws std::logic_error if there is none.
    template <typename T>
    T& get() const {
        return *static_cast<T*>(find(typeid(T)));
    }

    /// Is called once in a graceful stop, with the time that is left. The loop then runs until
    /// nothing keeps it alive, Loop::stop() is called, or that time is over.
    void on_stop(Handler<Duration> handler) noexcept { on_stop_ = std::move(handler); }

private:
    friend Cores;

    Core(Cores& cores, std::size_t index, const SharedSocket* socket, Loop loop);
    void* find(std::type_index type) const;
    void request_stop(Duration grace) noexcept;
    void begin_stop();
    void finish_backlog();

    Cores& cores_;
    std::size_t index_;
    const SharedSocket* socket_;
    /// Nothing once the thread has ended.
    std::optional<Loop> loop_;
    Poster poster_;
    /// The shortest time that a stop has allowed.
    std::atomic<Duration> grace_{Duration::max()};
    Async stop_request_;
    Timer backlog_timer_;
    TimePoint backlog_deadline_;
    Timer grace_timer_;
    Handler<Duration> on_stop_;
    std::vector<std::pair<std::type_index, std::shared_ptr<void>>> kept_;
};

struct CoresOptions {
    /// How many loops to run, up to 4,096. 0 means one for each CPU that the calling thread may
    /// use.
    unsigned count = 0;
    /// For each loop. A clock or a memory resource is then used by all the threads, so a
    /// VirtualClock is refused, with std::invalid_argument, unless `count` is 1.
    Wishes wishes{};
    LoopOptions loop{};
};

/// Runs a loop on each core, each on a thread that takes none of the host's signals.
///
/// Any thread may call the members. An exception that leaves a loop stops all at once, and so does
/// a Loop::stop() outside a graceful stop.
class EVLOOM_API Cores {
public:
    using SetUp = std::function<void(Core&)>;

    /// Calls `set_up` on each thread, one after the other, and returns when all are done. Only then
    /// do the loops run. If a set-up throws, the threads are ended and the exception passes on.
    Cores(const Address& address, SetUp set_up, const CoresOptions& options = {});
    Cores(SharedSocket socket, SetUp set_up, const CoresOptions& options = {});
    /// For loops that share no socket.
    explicit Cores(SetUp set_up, const CoresOptions& options = {});
    Cores(Cores&&) = delete;
    /// Stops the loops at once, and waits for the threads. An exception that nobody has asked for
    /// is dropped. In a forked child it does nothing.
    ~Cores();

    std::size_t size() const noexcept;
    /// Throws std::logic_error if the constructor was given neither an address nor a socket.
    const SharedSocket& socket() const;

    /// Has `function(Core&)` called on one loop, as by Poster::post(). Returns false if that loop
    /// has ended. Throws std::out_of_range for a wrong index.
    template <std::invocable<Core&> F>
    bool post(std::size_t index, F function) const {
        Core* const core = running_core(index);
        return core != nullptr &&
               core->poster_.post([core, call = std::move(function)]() mutable { call(*core); });
    }
    /// Posts a copy to each loop. Returns false if any of them has ended.
    template <std::invocable<Core&> F>
    bool post_all(const F& function) const {
        bool all_run = true;
        for (std::size_t index = 0; index < size(); ++index) {
            all_run = post(index, function) && all_run;
        }
        return all_run;
    }

    /// Asks the loops to stop once they have called what was posted before: at once, or gracefully
    /// within `grace` (see Core::on_stop()). A later call can only shorten that time. It does not
    /// wait, and is safe in a signal handler.
    void stop(Delay grace = {}) noexcept;

    /// Blocks until all the threads have ended, and throws the first exception of any. Throws
    /// std::logic_error on one of those threads, or in a forked child.
    void join();
    /// join() for a task on another loop. The task may outlive this object.
    Task<> ended() const;
    /// For an Io watcher, or another kind of loop: turns readable once join() would not block.
    /// Neither read nor close it.
    int ended_fd() const noexcept;

private:
    struct State;

    Core* running_core(std::size_t index) const;

    std::shared_ptr<State> state_;
};

} // namespace evloom::net
