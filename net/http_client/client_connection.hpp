#pragma once

#include "net/http/client_machine.hpp"
#include "net/http/guard_layer.hpp"

#include <evloom/net/stream.hpp>

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>

namespace evloom::net::http::calling {

namespace intrusive = boost::intrusive;
using AutoUnlink = intrusive::link_mode<intrusive::auto_unlink>;

/// Membership of the list named `Tag`, which ends on destruction.
template <typename Tag>
using ListHook = intrusive::list_base_hook<intrusive::tag<Tag>, AutoUnlink>;
template <typename T, typename Tag>
using List =
    intrusive::list<T, intrusive::base_hook<ListHook<Tag>>, intrusive::constant_time_size<false>>;

struct InOrigin;
struct InPool;

class CallState;
class ClientConnection;
class Pool;

/// What must be equal for two requests to share a connection.
struct Endpoint {
    std::uint16_t port = 0;
    bool secure = false;
    std::string host;
    /// ClientRequest::via as text, or empty.
    std::string via;

    std::strong_ordering operator<=>(const Endpoint&) const = default;
};

/// The connections to an endpoint, and the calls that wait for one. The connections and calls own
/// the origin.
struct Origin : intrusive::set_base_hook<AutoUnlink>, std::enable_shared_from_this<Origin> {
    /// Asks the loop to advance the call that has waited longest.
    void wake_first() noexcept;

    Endpoint endpoint;
    Address via;
    /// The Host field.
    std::string authority;
    std::size_t connections = 0;
    /// The connection that was used last is at the back.
    List<ClientConnection, InOrigin> idle;
    List<CallState, InOrigin> waiting;
};

/// One connection, which belongs to a call, or to the pool while it is idle. It tells its owner of
/// each event. Destroying the object closes the connection at once.
class ClientConnection final : public ListHook<InOrigin>, public ListHook<InPool> {
public:
    /// The top layer of `stream` is a GuardLayer.
    ClientConnection(Pool& pool, Origin& origin, Stream stream);
    ClientConnection(const ClientConnection&) = delete;
    ClientConnection& operator=(const ClientConnection&) = delete;
    ~ClientConnection();

    Origin& origin() const noexcept { return *origin_; }
    Stream& stream() noexcept { return stream_; }
    wire::ClientMachine& machine() noexcept { return machine_; }

    /// Whether the owner is also told when the output has been sent.
    void report_drain(bool wanted);
    /// What has been written, and is not known to have reached the server's system.
    std::size_t backlog() const noexcept;
    /// Whether another request may follow, as far as the loop has seen.
    bool reusable() const noexcept;
    /// Asks the system whether the server has closed, or sent something unasked.
    bool is_quiet();
    /// Lets TLS tell the server that the coming close is in good order.
    void send_close_notify() noexcept;
    /// Reads what has arrived, without waiting for the loop and without telling the owner.
    void read_arrived();
    /// Gives the stream away, with no handlers and the default options.
    Stream release(Loop& loop) { return GuardLayer::remove_from(stream_, loop, {}); }

    /// Null while the connection is idle.
    CallState* call = nullptr;
    /// The look-up, connecting and any handshake have succeeded. Nothing is sent before that.
    bool established = false;
    /// The connection has carried a whole exchange.
    bool reused = false;
    /// Set while the connection is idle and not read.
    std::optional<TimePoint> paused_since;

private:
    void notify_owner();

    Pool& pool_;
    std::shared_ptr<Origin> origin_;
    Stream stream_;
    wire::ClientMachine machine_;
};

} // namespace evloom::net::http::calling
