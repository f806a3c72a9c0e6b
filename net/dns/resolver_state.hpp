#pragma once

#include "net/dns/lookup.hpp"

#include <evloom/phase.hpp>

namespace evloom::net::dns {

/// What a Resolver shares with its look-ups, which may outlive the Resolver.
class ResolverState : public std::enable_shared_from_this<ResolverState> {
public:
    ResolverState(Loop& loop, const ResolverOptions& options);

    const Configuration& configuration() const noexcept { return configuration_; }
    /// Call this before each new look-up. Throws std::logic_error if the loop is gone.
    void refresh();
    void set_options(const ResolverOptions& options);
    Dispatcher& dispatcher() noexcept { return dispatcher_; }
    /// Throws std::system_error or std::bad_alloc.
    SystemLookups& system();

    /// The look-up waits for an answer.
    void note_waiting(Lookup& lookup) noexcept;
    /// The look-up has a result for one of its handlers.
    void note_ready(Lookup& lookup) noexcept;
    /// The look-up had its result from the start. Its handler is called in the next iteration, so
    /// that handlers which start such look-ups cannot starve the loop. Throws std::bad_alloc.
    void note_immediate(Lookup& lookup);
    /// The look-up is over.
    void forget(Lookup& lookup) noexcept;

    /// Ends the waiting look-ups with DnsError::cancelled.
    void shut_down() noexcept;

private:
    /// In a forked child, cancels the parent's look-ups and returns true.
    bool check_fork() noexcept;
    /// Calls `end` on the look-ups that wait or are ready, and closes every socket.
    void end_lookups(void (Lookup::*end)() noexcept) noexcept;
    void deliver_immediate();
    void deliver();
    void drop_lookups() noexcept;
    void update_keep_alive() noexcept;

    Configuration configuration_;
    /// When the files were last checked for changes.
    std::uint64_t checked_in_iteration_ = 0;
    std::chrono::steady_clock::time_point checked_at_;
    Dispatcher dispatcher_;
    /// Made on first use, and anew in a forked child, which has none of its threads.
    std::shared_ptr<SystemLookups> system_;
    List<Lookup> waiting_;
    List<Lookup> immediate_;
    List<Lookup> ready_;
    Timer next_iteration_;
    Deferred delivery_;
    /// Always active, so this watcher also keeps the loop alive while there are look-ups.
    Fork fork_;
    unsigned forks_;
    bool loop_gone_ = false;
};

} // namespace evloom::net::dns
