#pragma once

#include "api/recorder/writer.hpp"

#include <list>
#include <memory>
#include <unordered_set>

namespace evloom::recorder {

/// All that one process records.
///
/// A forked child leaves its parent's session alone, with whatever locks were held, and begins a
/// new one. No session is destroyed, since other threads may go on while the process exits.
class Session {
public:
    /// Reads the variables and opens their files, unless that has been done.
    static bool is_wanted();
    /// For when is_wanted() has returned true.
    static Session& current();
    /// Null until current() is called in this process.
    static Session* existing() noexcept { return existing_session.load(std::memory_order_acquire); }

    std::shared_ptr<LoopRecord> open_loop(const char* backend);
    void close_loop(const std::shared_ptr<LoopRecord>& loop);
    /// The loops that have run, in order. Moves their spans out.
    std::vector<Profile> read_loops(std::vector<Span>& spans);

    Sites sites;
    Writer writer{*this, *settings};

private:
    static inline std::atomic<const Settings*> settings{nullptr};
    static inline std::atomic<Session*> existing_session{nullptr};
    static inline const Session* parents_session = nullptr;

    /// Keeps leak checkers content.
    [[maybe_unused]] const Session* parent_ = parents_session;

    std::mutex mutex_;
    std::uint64_t last_number_ = 0;
    std::unordered_set<std::shared_ptr<LoopRecord>> open_loops_;
    std::list<Profile> closed_loops_;
    Profile other_closed_loops_{.loops = 0};
    std::vector<Span> spans_of_closed_loops_;
};

} // namespace evloom::recorder
