#pragma once

#include "net/dns/lookup.hpp"

namespace evloom::net::dns {

/// What a Resolver shares with its look-ups, which may outlive it.
class Engine : public std::enable_shared_from_this<Engine> {
public:
    Engine(Loop& loop, const ResolverOptions& options);

    const Configuration& configuration() const noexcept { return configuration_; }
    /// For a new look-up. Throws std::logic_error if the loop is gone.
    const Configuration& refresh();
    void set_options(const ResolverOptions& options);
    Dispatcher& dispatcher() noexcept { return dispatcher_; }

    /// The look-up waits for servers.
    void note_waiting(Lookup& lookup) noexcept;
    /// Comes before a look-up that is ready from its start. Throws std::bad_alloc.
    void expect_ready() { courier_.schedule(); }
    /// The look-up has something for its handlers.
    void note_ready(Lookup& lookup) noexcept;
    /// The look-up is over.
    void forget(Lookup& lookup) noexcept;

    /// Ends the waiting look-ups with DnsError::cancelled.
    void shut_down() noexcept;

private:
    void deliver();
    void drop_lookups() noexcept;

    Configuration configuration_;
    /// When the files were last looked at.
    std::uint64_t checked_in_iteration_ = 0;
    std::chrono::steady_clock::time_point checked_at_;
    Errand courier_;
    Dispatcher dispatcher_;
    List<Lookup> waiting_;
    List<Lookup> ready_;
    Cleanup cleanup_;
    bool loop_gone_ = false;
};

} // namespace evloom::net::dns
