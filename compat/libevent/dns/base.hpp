#pragma once

// An evdns_base: a native Resolver, and the way from its handlers to the program's callbacks.

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/common/memory.hpp"
#include "compat/libevent/dns/interface.hpp"
#include "compat/libevent/event/services.hpp"

#include <evloom/net/dns.hpp>
#include <evloom/phase.hpp>

#include <boost/intrusive/list.hpp>

#include <memory>
#include <optional>

namespace evloom::libevent::dns {

/// The one lock of an evdns_base is its event base's. There is none once that is freed.
class Access {
public:
    explicit Access(event_base* base) noexcept {
        if (base != nullptr) {
            native_.emplace(*base);
        }
    }

private:
    std::optional<NativeAccess> native_;
};

/// What the program has set.
struct Setup {
    std::vector<net::Address> servers;
    std::vector<std::string> search;
    unsigned ndots = 1;
    Delay timeout = std::chrono::seconds{5};
    /// For all servers together.
    unsigned attempts = 3;
    unsigned max_in_flight = 64;
    unsigned randomize_case = 1;
    unsigned max_timeouts = 3;
    Delay initial_probe_timeout = std::chrono::seconds{10};
    /// How long getaddrinfo waits for the second family.
    Delay skew = std::chrono::seconds{3};
    net::Address source;
    bool suspended = false;
    std::vector<net::Hosts> hosts;
    /// Stands in for a hosts file that could not be read.
    bool knows_localhost = false;
};

/// A look-up. Its evdns_base owns it, until its callback has returned.
class Request : public Hooked,
                public boost::intrusive::list_base_hook<
                    boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
public:
    explicit Request(evdns_base& owner) noexcept;
    virtual ~Request() = default;

    /// Lets go of everything native, and makes this DNS_ERR_ code the result.
    virtual void abort(int error) noexcept = 0;
    /// Whether the program can cancel it without naming its evdns_base, and so after freeing that.
    virtual bool outlives_owner() const noexcept { return false; }
    /// Called without the lock. The owner may be gone.
    virtual void call_program() = 0;

protected:
    /// Has the program called from the loop, once.
    void finish() noexcept;

    evdns_base& owner_;
    event_base* events_;
    bool finished_ = false;

private:
    friend evdns_base;
};

/// The DNS_ERR_ code for how a look-up ended.
int code_of(std::error_code error) noexcept;
/// Whether the name fits a question.
bool can_be_asked(const char* name) noexcept;

} // namespace evloom::libevent::dns

/// All but the two that free it need an Access.
struct evdns_base : evloom::libevent::Hooked { // NOLINT(readability-identifier-naming)
    using Request = evloom::libevent::dns::Request;
    using Setup = evloom::libevent::dns::Setup;

    evdns_base(event_base& events, evloom::Loop& loop, bool keeps_loop_alive);
    ~evdns_base();

    /// Null once the event base is freed.
    event_base* events() const noexcept { return events_; }
    const Setup& setup() const noexcept { return setup_; }
    /// Throws for what the resolver refuses, and then changes nothing.
    void set_up(Setup setup);

    /// A new look-up calls this. It has no effect until there are servers again.
    void end_suspension();
    evloom::net::Resolver& resolver() noexcept { return *resolver_; }
    void adopt(Request& request) noexcept { waiting_.push_back(request); }
    void deliver_soon(Request& request) noexcept;

    /// The object stays for as long as it has requests, or until the event base is freed.
    void free(bool fail_requests) noexcept;
    /// Leaves it working until then.
    void free_with_events() noexcept;

private:
    using Requests = boost::intrusive::list<Request, boost::intrusive::constant_time_size<false>>;

    void deliver_one();
    void hold_loop(bool hold) noexcept;
    void leave_events() noexcept;
    void delete_if_unused() noexcept;

    event_base* events_;
    Setup setup_;
    /// Null once the program has freed this.
    std::unique_ptr<evloom::net::Resolver> resolver_;
    Requests waiting_;
    Requests finished_;
    /// Active, or about to run, while there are finished requests.
    event delivery_{};
    evloom::Cleanup cleanup_;
    bool keeps_loop_alive_;
    bool holds_loop_ = false;
    bool ends_with_events_ = false;
};
