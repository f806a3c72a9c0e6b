#pragma once

#include "net/http_client/client_connection.hpp"

#include <evloom/deferred.hpp>
#include <evloom/net/dns.hpp>
#include <evloom/net/http_client.hpp>
#include <evloom/phase.hpp>
#include <evloom/timer.hpp>

namespace evloom::net::http::calling {

/// The state of a Client, which its calls share. The pool makes connections, and keeps the idle
/// ones.
///
/// A connection that is still idle at the end of an iteration is paused: nothing watches it, so it
/// cannot keep the loop alive, and it is checked when it is taken again. One that is taken before
/// that costs no system call.
class Pool {
public:
    Pool(Loop& loop, ClientOptions options);
    ~Pool() { close_idle(); }

    /// Throws std::logic_error if the loop has been destroyed.
    Loop& loop() const;
    const ClientOptions& options() const noexcept { return options_; }
    /// Room for putting a head together.
    std::vector<Field>& fields() noexcept { return fields_; }

    /// Registers a call, so that shut_down() cancels it.
    void add_call(CallState& call) noexcept;
    /// For the client's destructor.
    void shut_down() noexcept;

    std::shared_ptr<Origin> origin_of(const Url& url, const Address& via);
    /// An idle connection or a new one; null if the call has to wait for one. For a request
    /// that cannot be sent again, even a connection that is not paused yet is checked. `fresh`
    /// closes the origin's idle connections instead, since the older ones are likely to be stale
    /// too. Throws std::system_error.
    std::unique_ptr<ClientConnection> take(Origin& origin, bool replayable, bool fresh);
    /// Takes a connection whose reply is complete, and keeps it if it can be used again.
    void give_back(std::unique_ptr<ClientConnection> connection) noexcept;
    /// A connection to `origin` has found no descriptor. New ones are rationed from now on.
    void note_shortage(const Origin& origin);

    std::size_t idle_count() const noexcept { return idle_count_; }
    void close(ClientConnection& idle) noexcept { remove(idle)->send_close_notify(); }
    void close_idle() noexcept;

private:
    struct EndpointOf {
        using type = Endpoint; // NOLINT(readability-identifier-naming)
        const Endpoint& operator()(const Origin& origin) const noexcept { return origin.endpoint; }
    };

    bool is_usable(ClientConnection& connection, bool replayable) const;
    std::unique_ptr<ClientConnection> open(Origin& origin);
    std::unique_ptr<ClientConnection> remove(ClientConnection& connection) noexcept;
    void expire_idle();
    void renew_ration() noexcept;
    void on_fork() noexcept;

    ClientOptions options_;
    Resolver resolver_;
    intrusive::set<Origin, intrusive::key_of_value<EndpointOf>,
                   intrusive::constant_time_size<false>>
        origins_;
    /// The pool owns the idle connections. The connection that was used last is at the back.
    List<ClientConnection, InPool> idle_;
    std::size_t idle_count_ = 0;
    List<CallState, InPool> calls_;
    bool shut_down_ = false;
    std::vector<Field> fields_;
    /// Runs expire_idle(), or close_idle() at the loop's end.
    Deferred idle_check_;
    Timer expiry_;
    /// Runs while descriptors are short. Only `ration_` new connections are tried until its next
    /// tick, so that a long queue of calls does not fail over and over.
    Timer shortage_;
    std::size_t ration_ = 0;
    std::size_t next_ration_ = 0;
    Fork fork_watcher_;
};

} // namespace evloom::net::http::calling
