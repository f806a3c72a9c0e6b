#pragma once

#include "api/recorder/histogram.hpp"
#include "api/recorder/sites.hpp"
#include "core/timers/timer_entry.hpp"

#include <chrono>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace evloom::recorder {

/// The real time, even for a loop that has a Clock of its own.
inline Nanos now() noexcept {
    return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

/// A stretch of one thread's time.
struct Span {
    /// A poll is a wait that may not block. An inner call is made by another callback.
    enum class Kind : std::uint8_t { run, wait, poll, event, inner_call };

    Nanos began = 0;
    Nanos length = 0;
    /// Null unless the program's code runs.
    const Site* site = nullptr;
    std::uint64_t loop = 0;
    std::uint32_t thread = 0;
    Kind kind = Kind::run;

    bool is_wait() const noexcept { return kind == Kind::wait || kind == Kind::poll; }
};

/// A span that has not ended.
struct OpenCall : Span {
    /// Span::began, moved on by the length of the spans inside. Self time counts from here.
    Nanos self_since = 0;
};

/// The calls of one callback.
struct Tally {
    std::uint64_t calls = 0;
    Nanos self = 0;
    Nanos total = 0;
    /// The most self time of one call.
    Nanos longest = 0;

    void add(const Tally& other) noexcept;
};

/// What the report says of one loop, or of several closed ones together.
struct Profile {
    /// 0 for the sum of several loops.
    std::uint64_t number = 0;
    std::uint64_t loops = 1;
    std::string backend;
    /// The thread that last ran the loop; 0 if none has.
    std::uint32_t thread = 0;
    bool closed = false;
    /// From the loop's first use.
    Nanos elapsed = 0;
    Nanos busy = 0;
    std::uint64_t iterations = 0;
    std::uint64_t events = 0;
    Histogram iteration_time;
    Histogram timer_lateness;
    std::map<const Site*, Tally> callbacks;
    /// What the loop is doing, with its length so far.
    Span current;

    void add(const Profile& other);
};

/// Keeps a loop's Profile, and its spans until they are written. Any thread may use it.
class LoopRecord {
public:
    LoopRecord(std::uint64_t number, const char* backend)
        : profile_{.number = number, .backend = backend} {}

    std::uint64_t number() const noexcept { return profile_.number; }

    /// Returns the call that was the loop's innermost until now.
    OpenCall begin(const OpenCall& call);
    /// Makes `outer` the innermost call again.
    void end(const OpenCall& call, const OpenCall& outer, bool traced);
    void begin_iteration(const char* backend);
    void add_timers(std::span<const core::TimerEntry> due, Nanos timer_now, Nanos last_check);

    /// The profile as if the iteration and the innermost call ended now. Moves the spans out.
    Profile read(std::vector<Span>& spans);

private:
    void book_time(Nanos until) noexcept;

    std::mutex mutex_;
    Profile profile_;
    std::vector<Span> spans_;
    OpenCall innermost_;
    /// While there are none, the loop is not run, and so is not busy.
    unsigned open_calls_ = 0;
    unsigned open_waits_ = 0;
    Nanos first_used_ = 0;
    Nanos booked_until_ = 0;
    Nanos busy_before_iteration_ = 0;
};

} // namespace evloom::recorder
