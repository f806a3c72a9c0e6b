#include "api/recorder/loop_record.hpp"

#include <utility>

namespace evloom::recorder {
namespace {

Tally tally_of(const OpenCall& call) noexcept {
    const Nanos self = std::max<Nanos>(call.began + call.length - call.self_since, 0);
    return {1, self, call.length, self};
}

} // namespace

void Tally::add(const Tally& other) noexcept {
    calls += other.calls;
    self += other.self;
    total += other.total;
    longest = std::max(longest, other.longest);
}

void Profile::add(const Profile& other) {
    backend = loops == 0 || backend == other.backend ? other.backend : "several backends";
    loops += other.loops;
    elapsed += other.elapsed;
    busy += other.busy;
    iterations += other.iterations;
    events += other.events;
    iteration_time.add(other.iteration_time);
    timer_lateness.add(other.timer_lateness);
    for (const auto& [site, tally] : other.callbacks) {
        callbacks[site].add(tally);
    }
}

// Threads read the clock before they take the lock, so `until` may lie a little in the past.
void LoopRecord::book_time(Nanos until) noexcept {
    if (until > booked_until_) {
        profile_.busy += open_calls_ > 0 && open_waits_ == 0 ? until - booked_until_ : 0;
        booked_until_ = until;
    }
}

OpenCall LoopRecord::begin(const OpenCall& call) {
    const std::lock_guard lock{mutex_};
    book_time(call.began);
    if (std::exchange(profile_.thread, call.thread) == 0) {
        first_used_ = call.began;
    }
    ++open_calls_;
    open_waits_ += call.kind == Span::Kind::wait ? 1 : 0;
    profile_.events += call.kind == Span::Kind::event ? 1 : 0;
    return std::exchange(innermost_, call);
}

void LoopRecord::end(const OpenCall& call, const OpenCall& outer, bool traced) {
    const std::lock_guard lock{mutex_};
    book_time(call.began + call.length);
    open_waits_ -= call.kind == Span::Kind::wait ? 1 : 0;
    innermost_ = --open_calls_ == 0 ? OpenCall{} : outer;
    if (call.site != nullptr) {
        profile_.callbacks[call.site].add(tally_of(call));
    }
    if (traced) {
        spans_.push_back(call);
    }
}

void LoopRecord::begin_iteration(const char* backend) {
    const std::lock_guard lock{mutex_};
    if (profile_.iterations++ != 0) {
        const Nanos before = std::exchange(busy_before_iteration_, profile_.busy);
        profile_.iteration_time.add(profile_.busy - before);
    }
    if (profile_.backend != backend) {
        profile_.backend = backend;
    }
}

void LoopRecord::add_timers(std::span<const core::TimerEntry> due, Nanos timer_now,
                            Nanos last_check) {
    const std::lock_guard lock{mutex_};
    for (const core::TimerEntry& entry : due) {
        if ((entry.watcher->flags & core::Head::internal) == 0) {
            profile_.timer_lateness.add(timer_now - std::max(entry.deadline, last_check));
        }
    }
}

Profile LoopRecord::read(std::vector<Span>& spans) {
    std::unique_lock lock{mutex_};
    book_time(now());
    Profile profile = profile_;
    profile.elapsed = booked_until_ - first_used_;
    if (profile.iterations != 0) {
        profile.iteration_time.add(profile.busy - busy_before_iteration_);
    }
    OpenCall call = innermost_;
    call.length = booked_until_ - call.began;
    const std::vector<Span> taken = std::exchange(spans_, {});
    lock.unlock();

    profile.current = call;
    if (call.site != nullptr) {
        profile.callbacks[call.site].add(tally_of(call));
    }
    spans.insert(spans.end(), taken.begin(), taken.end());
    return profile;
}

} // namespace evloom::recorder
