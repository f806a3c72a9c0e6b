#pragma once

#include "net/http/file_cache.hpp"
#include "net/http/file_queue.hpp"
#include "net/http/route_table.hpp"
#include "net/http/server_log.hpp"
#include "net/http/upgraded.hpp"
#include "net/socket/shortage.hpp"

#include <evloom/deferred.hpp>
#include <evloom/fork_count.hpp>
#include <evloom/net/http_server.hpp>
#include <evloom/phase.hpp>
#include <evloom/spawn.hpp>

#include <array>
#include <functional>

namespace evloom::net::http::serving {

class Session;

using net::lacks_descriptors;

/// The state of a Server. The sessions share its ownership, since a handler may destroy the Server.
class ServerState : public std::enable_shared_from_this<ServerState> {
public:
    using Sessions = std::list<std::shared_ptr<Session>>;
    using TaskMaker = Handler<const Exchange&, Task<>&>;

    ServerState(Loop& loop, ServerOptions given, std::shared_ptr<RouteTable> table);

    /// Throws std::logic_error if the loop has been destroyed.
    Loop& loop();
    /// The loop's time, as the value of Date.
    std::string_view date();

    /// `socket` and `how` are the arguments of a Listener.
    template <typename Socket, typename... How>
    Address listen(Server::Wrapper wrapper, Socket&& socket, const How&... how);
    bool stop_listening(const Address& address);
    void set_routes(std::shared_ptr<RouteTable> table) noexcept;
    /// Starts a session. `former`, if not null, is a stream whose input and output it takes over.
    void serve(std::unique_ptr<Transport> transport, const Address& peer, Stream* former);
    /// Closes the cached files, or else an idle connection. Returns false if there is neither.
    bool free_descriptor();
    /// Calls `try_reply` from the loop until it returns true, after the replies that wait already.
    /// No connection is accepted meanwhile.
    void wait_for_descriptor(const Exchange& exchange, std::function<bool()> try_reply);
    bool has_waiting_replies() const noexcept { return !waiting_replies_.empty(); }
    /// In a forked child, ends the sessions and tasks that are the parent's.
    void check_for_fork() noexcept {
        if (fork_count_ != fork_count()) {
            end_inherited();
        }
    }
    void task_ended() noexcept {
        if (shutting_down_) {
            update_.schedule();
        }
    }
    void start_task(const TaskMaker& maker, const Exchange& exchange);
    /// Tells on_error, and then fails the reply.
    void report(const Exchange& exchange, const std::exception_ptr& exception) const;
    void remove_session(Sessions::iterator session) noexcept;
    void shutdown(Delay grace, Handler<> done);
    /// For the Server's destructor.
    void close() noexcept;

    std::size_t connections() const noexcept { return sessions_.size() + upgraded_.size(); }
    /// No further connection is accepted, and each new request is the last on its connection.
    bool full() const noexcept {
        return connections() >= options.connection_limit ||
               (descriptors_scarce_ && connections() > 0);
    }

    const ServerOptions options;
    std::shared_ptr<RouteTable> routes;
    ServerLog log;
    FileCache files;
    FileQueue file_queue;
    Handler<const Exchange&, std::exception_ptr> on_error;
    Handler<std::error_code> on_accept_error;
    /// The bytes in the bodies of all open exchanges. Each session keeps its part up to date.
    std::uint64_t body_memory = 0;

private:
    friend Upgraded;

    struct Port : Listener {
        using Listener::Listener;

        /// While it closes: how many of the connections that were then in its backlog are left.
        std::optional<int> owed;
    };

    struct WaitingReply {
        Exchange exchange;
        std::function<bool()> try_reply;
    };

    void accept(Descriptor socket, const Address& peer, const Server::Wrapper& wrapper);
    void on_listener_error(std::error_code error);
    void close_listeners();
    /// Call it just before a connection is removed.
    void note_closing() noexcept;
    void hold_descriptors_for_files() noexcept;
    bool retry_waiting_replies();
    void apply_connection_limit();
    void update();
    void end_inherited() noexcept;
    void cut_connections() noexcept;
    void cancel_tasks() noexcept;
    void on_shutdown_timer();
    void report_log();
    void reply_with_files();

    std::list<Port> listeners_;
    /// They close once their backlog has been accepted.
    std::list<Port> closing_listeners_;
    Sessions sessions_;
    std::list<Upgraded*> upgraded_;
    std::list<WaitingReply> waiting_replies_;
    /// Closed when a reply has to wait, so that connections cannot hold every descriptor while they
    /// all wait. Opening a file inside a folder takes two.
    std::array<Descriptor, 2> held_for_files_;
    /// The handlers that are tasks. Finished tasks are removed when the vector is full.
    std::vector<TaskHandle<>> tasks_;
    std::vector<Handler<>> on_shut_down_;
    /// Fires when the grace period is over, or nothing is left to wait for.
    Timer shutdown_timer_;
    /// Runs update().
    Deferred update_;
    /// Runs update() while descriptors are scarce, since the rest of the program may free some.
    Timer descriptor_timer_;
    /// Runs update() before the loop blocks while replies wait, since any callback may have closed
    /// a descriptor.
    Prepare retry_watcher_;
    Fork fork_watcher_;
    unsigned fork_count_ = fork_count();
    /// How many connections were open when on_accept_error was told of a limit; 0 before that, and
    /// again once half of them have closed.
    std::size_t reported_at_ = 0;
    bool descriptors_scarce_ = false;
    bool shutting_down_ = false;
    bool closed_ = false;
};

} // namespace evloom::net::http::serving
