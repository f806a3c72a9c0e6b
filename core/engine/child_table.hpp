#pragma once

#include "core/engine/own_descriptor.hpp"

#include <unordered_map>

#include <sys/types.h>

namespace evloom::core {

/// Reaps the children that are watched, and no others. A watcher has a pidfd where that can be had
/// and is enough; the rest share a watcher of SIGCHLD.
class EVLOOM_API ChildTable {
public:
    /// In place of a pid: every child.
    static constexpr pid_t any = 0;

    explicit ChildTable(Engine& engine) noexcept;

    /// Fills in `report` before each event. The watcher stops when its child has ended, unless it
    /// has Head::repeats or watches `any`. Throws KernelError if `pid` cannot be waited for.
    void start(Head& watcher, pid_t pid, bool all_changes, ChildReport& report);
    void stop(Head& watcher, pid_t pid) noexcept;

    /// From now on every child is reaped, watched or not, and any pid may be watched.
    void reap_all();

    void close_descriptors() noexcept;
    /// Makes up for close_descriptors().
    void open_descriptors();
    /// Forgets the watchers without touching them.
    void abandon() noexcept { records_.clear(); }

    void visit(const Visitor& visitor) const;

private:
    struct Record {
        Record(Engine& engine, Head& owner, pid_t child, bool wants_all, ChildReport& out) noexcept;

        Head& watcher;
        ChildReport& report;
        OwnDescriptor exit_notice;
        pid_t pid;
        bool all_changes;
        bool by_signal = false;
        bool ended = false;
    };
    using Records = std::pmr::unordered_multimap<pid_t, Record>;

    static void on_exit_notice(Engine* engine, Head* head, int events);
    static void on_signal(Engine* engine, Head* head, int events);

    void listen(Record& record);
    void add_signal_user();
    void drop_signal_user() noexcept;
    Records::iterator erase(Records::iterator record) noexcept;

    bool takes_any() const noexcept { return reaps_all_ || records_.contains(any); }
    void look_again() noexcept;
    bool reap_any() noexcept;
    bool reap(pid_t pid) noexcept;
    void announce(pid_t watched, ChildReport report, int error) noexcept;

    Engine& engine_;
    Records records_;
    Head signal_watcher_;
    /// A watcher holds one report, so the next child is reaped only after the callbacks have run:
    /// while this is pending, nothing else reaps.
    Head second_look_;
    std::size_t signal_users_ = 0;
    std::size_t wanting_all_changes_ = 0;
    bool reaps_all_ = false;
};

} // namespace evloom::core
