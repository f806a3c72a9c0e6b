#pragma once

#include "net/http/client_machine.hpp"

#include <evloom/net/stream.hpp>

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>

namespace evloom::net::http::calling {

namespace intrusive = boost::intrusive;
using AutoUnlink = intrusive::link_mode<intrusive::auto_unlink>;

/// A place in the list named `Tag`, which is left on destruction.
template <typename Tag>
using Place = intrusive::list_base_hook<intrusive::tag<Tag>, AutoUnlink>;
template <typename T, typename Tag>
using List =
    intrusive::list<T, intrusive::base_hook<Place<Tag>>, intrusive::constant_time_size<false>>;

struct InOrigin;
struct InPool;

class Link;

/// Who has a link: a call, or the pool while it is idle. Either may destroy it when told of news.
class LinkOwner {
public:
    virtual void link_changed(Link& link) = 0;

protected:
    ~LinkOwner() = default;
};

/// A call, as the pool sees it.
class Caller : public Place<InOrigin>, public Place<InPool> {
public:
    /// Has it look again at what it can do, from the loop.
    virtual void schedule() noexcept = 0;
    virtual void cancel() noexcept = 0;

protected:
    ~Caller() = default;
};

/// What must be equal for two requests to share a connection.
struct Endpoint {
    std::uint16_t port = 0;
    bool secure = false;
    std::string host;
    /// ClientRequest::via as text, or empty.
    std::string via;

    std::strong_ordering operator<=>(const Endpoint&) const = default;
};

/// The links to an endpoint, and the calls that wait for one. Those two own it.
struct Origin : intrusive::set_base_hook<AutoUnlink>, std::enable_shared_from_this<Origin> {
    void wake_first() noexcept {
        if (!waiting.empty()) {
            waiting.front().schedule();
        }
    }

    Endpoint endpoint;
    Address via;
    /// The Host field.
    std::string authority;
    std::size_t links = 0;
    /// The one that was used last is at the back.
    List<Link, InOrigin> idle;
    List<Caller, InOrigin> waiting;
};

/// One connection. Destroying it closes that at once.
class Link final : public Place<InOrigin>, public Place<InPool> {
public:
    Link(std::shared_ptr<Origin> origin, Stream stream, const Limits& limits);
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link();

    Origin& origin() const noexcept { return *origin_; }
    Stream& stream() noexcept { return stream_; }
    wire::ClientMachine& machine() noexcept { return machine_; }

    void set_owner(LinkOwner& owner) noexcept { owner_ = &owner; }
    /// Whether the owner is also told when the output has been sent.
    void report_drain(bool wanted);
    /// What has been written, and is not known to have reached the server's system.
    std::size_t backlog() const noexcept;
    /// Whether another request may follow, as far as the loop has seen.
    bool reusable() const noexcept;
    /// Asks the system whether the server has closed, or sent something unasked.
    bool quiet();
    /// It was made before a fork, and so is the parent's.
    bool inherited() const noexcept;
    /// Lets TLS tell the server that the coming close is in good order.
    void say_goodbye() noexcept;
    /// Gives the stream away, with no handlers and the default options.
    Stream release() noexcept;

    /// It has carried a whole exchange.
    bool reused = false;
    /// Set while it is idle and not read.
    std::optional<TimePoint> asleep_since;

private:
    void tell() { owner_->link_changed(*this); }

    std::shared_ptr<Origin> origin_;
    Stream stream_;
    wire::ClientMachine machine_;
    LinkOwner* owner_ = nullptr;
    unsigned fork_count_;
};

} // namespace evloom::net::http::calling
