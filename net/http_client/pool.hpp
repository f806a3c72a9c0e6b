#pragma once

#include "net/http_client/link.hpp"

#include <evloom/net/dns.hpp>
#include <evloom/net/http_client.hpp>
#include <evloom/phase.hpp>
#include <evloom/timer.hpp>

namespace evloom::net::http::calling {

/// What is behind a Client, and shared with its calls: it makes links, and keeps the idle ones.
///
/// A link that is still idle at the end of an iteration falls asleep: nothing watches it, so it
/// cannot keep the loop alive, and it is checked when it is taken again. One that is taken before
/// that costs no system call.
class Pool final : LinkOwner {
public:
    Pool(Loop& loop, ClientOptions options);
    ~Pool() { close_idle(); }

    /// Throws std::logic_error if it is gone.
    Loop& loop() const;
    const ClientOptions& options() const noexcept { return options_; }
    /// Room for putting a head together.
    std::vector<Field>& fields() noexcept { return fields_; }

    /// Has the call cancelled by shut_down().
    void enrol(Caller& caller) noexcept;
    /// For the client's destructor.
    void shut_down() noexcept;

    std::shared_ptr<Origin> origin_of(const Url& url, const Address& via);
    /// An idle link or a new one; null if the origin has all that it may have. For a request that
    /// cannot be sent again, even a link that is awake is checked. `fresh` closes the origin's idle
    /// links instead, since one that is stale speaks against those that are older. Throws
    /// std::system_error.
    std::unique_ptr<Link> take(Origin& origin, bool replayable, bool fresh);
    /// Takes a link whose reply is complete, and keeps it if it can be used again.
    void give_back(std::unique_ptr<Link> link) noexcept;

    std::size_t idle_count() const noexcept { return idle_count_; }
    void close_idle() noexcept;

private:
    struct EndpointOf {
        using type = Endpoint; // NOLINT(readability-identifier-naming)
        const Endpoint& operator()(const Origin& origin) const noexcept { return origin.endpoint; }
    };

    void link_changed(Link& link) override { close(link); }
    bool fit(Link& link, bool replayable) const;
    std::unique_ptr<Link> open(Origin& origin);
    std::unique_ptr<Link> remove(Link& link) noexcept;
    void close(Link& link) noexcept { remove(link)->say_goodbye(); }
    void tidy();

    ClientOptions options_;
    Resolver resolver_;
    intrusive::set<Origin, intrusive::key_of_value<EndpointOf>,
                   intrusive::constant_time_size<false>>
        origins_;
    /// It owns them. The one that was used last is at the back.
    List<Link, InPool> idle_;
    std::size_t idle_count_ = 0;
    List<Caller, InPool> callers_;
    bool shut_down_ = false;
    std::vector<Field> fields_;
    /// Fed to run tidy(). It also tells of the loop's end.
    Cleanup chores_;
    Timer expiry_;
};

} // namespace evloom::net::http::calling
