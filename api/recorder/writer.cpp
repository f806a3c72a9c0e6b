#include "api/recorder/writer.hpp"

#include "api/recorder/report.hpp"
#include "api/recorder/session.hpp"
#include "api/recorder/symbols.hpp"
#include "loader/environment.hpp"

#include <evloom/detail/signals_blocked.hpp>
#include <evloom/detail/uncancellable.hpp>

#include <cstdlib>
#include <filesystem>

#include <unistd.h>

#ifdef CLOSE_RANGE_UNSHARE
// ThreadSanitizer takes descriptors with the same number for the same file.
extern "C" [[gnu::weak]] void __tsan_init(); // NOLINT(readability-identifier-naming)
#endif

namespace evloom::recorder {
namespace {

constexpr std::chrono::nanoseconds first_delay = std::chrono::seconds{1};
constexpr std::chrono::nanoseconds period = std::chrono::seconds{2};

// With a table of descriptors of its own, this thread never takes a number that the program counts
// on, and keeps its files when a daemon closes all descriptors.
void keep_only([[maybe_unused]] int one, [[maybe_unused]] int other) noexcept {
#ifdef CLOSE_RANGE_UNSHARE
    const auto [low, high] = std::minmax(one, other);
    if (__tsan_init == nullptr && ::close_range(high + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0) {
        for (int fd = 0; fd < high; ++fd) {
            if (fd != low) {
                ::close(fd);
            }
        }
    }
#endif
}

} // namespace

Settings::Settings()
    : report{Output::open(loader::stats_variable)}, trace{Output::open(loader::trace_variable)} {
#ifdef __linux__
    std::error_code error;
    const std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe", error);
    program = error ? program_invocation_name : path.string();
    // With a second thread, unshare() and setns() may refuse, and capabilities change for one
    // thread only.
    allows_thread = !process_imports_any(
        {"unshare", "setns", "capset", "cap_set_proc", "capng_apply", "capng_change_id"});
#else
    program = ::getprogname();
#endif
}

Writer::Writer(Session& session, const Settings& settings)
    : session_{session}, program_{settings.program}, process_{::getpid()},
      next_write_{now() + first_delay.count()},
      state_{settings.allows_thread ? State::stopped : State::unavailable},
      report_{settings.report}, trace_{settings.trace} {}

void Writer::remove_thread() noexcept {
    if (--threads_ == 0) {
        stop(false);
    }
}

bool Writer::start() noexcept {
    if (state_ == State::stopped) [[unlikely]] {
        const core::Uncancellable guard;
        if (const std::lock_guard lock{thread_mutex_}; state_ == State::stopped) {
            state_ = start_thread() ? State::running : State::unavailable;
        }
    }
    return state_ == State::running;
}

bool Writer::start_thread() noexcept try {
    std::promise<void> ready;
    const std::future<void> is_ready = ready.get_future();
    stop_ = {};
    std::packaged_task<void()> work{
        [this, ready = std::move(ready), stop = stop_.get_future()]() mutable {
            keep_only(report_ ? report_->descriptor() : -1, trace_ ? trace_->descriptor() : -1);
            ready.set_value();
            for (auto delay = first_delay; stop.wait_for(delay) == std::future_status::timeout;) {
                write(false);
                delay = period;
            }
            write(stop.get());
        }};
    stopped_ = work.get_future();
    const core::SignalsBlocked blocked;
    thread_ = std::thread{std::move(work)};
    is_ready.wait();
    return true;
} catch (const std::exception&) {
    return false;
}

void Writer::stop(bool at_exit) noexcept {
    // A file system that hangs must not keep the program from ending.
    constexpr std::chrono::seconds patience{10};
    // A child of a raw clone() has run no fork handler, and has no writer thread to wait for.
    if (process_ != ::getpid()) {
        return;
    }
    const core::Uncancellable guard;
    const std::lock_guard lock{thread_mutex_};
    if (state_ == State::running) {
        stop_.set_value(at_exit);
        const bool ended = stopped_.wait_for(patience) == std::future_status::ready;
        ended ? thread_.join() : thread_.detach();
        state_ = ended && !at_exit ? State::stopped : State::unavailable;
    } else if (at_exit) {
        state_ = State::unavailable;
        write(true);
    }
}

Nanos Writer::keep_files_current(Nanos timeout) noexcept {
    if (start()) {
        return timeout;
    }
    Nanos due = next_write_;
    if (const Nanos left = due - now(); left > 0) {
        return timeout < 0 ? left : std::min(timeout, left);
    }
    if (next_write_.compare_exchange_strong(due, core::never)) {
        write(false);
        next_write_ = now() + period.count();
    }
    return 0;
}

// A process that never runs a loop writes nothing, and so leaves the file to a child that does.
void Writer::write(bool at_exit) noexcept try {
    const core::Uncancellable guard;
    const std::lock_guard lock{files_mutex_};
    if (finished_) {
        return;
    }
    finished_ = at_exit;
    std::vector<Span> spans;
    if (const std::vector<Profile> loops = session_.read_loops(spans); !loops.empty()) {
        session_.sites.name_all(program_);
        if (report_ && report_->claim()) {
            write_report(loops, at_exit);
        }
        if (trace_) {
            trace_->write(program_, std::move(spans), loops, at_exit);
        }
    }
} catch (const std::exception&) {
    // There is no memory. The next write may have some.
}

void Writer::write_report(std::span<const Profile> loops, bool at_exit) {
    // On a stream the reports pile up, so it gets fewer.
    constexpr unsigned periods_for_a_stream = 5;
    if (!report_->is_stream()) {
        report_->replace(format_report(program_, at_exit, loops));
    } else if (reports_++ % periods_for_a_stream == 0 || at_exit) {
        report_->append(format_report(program_, at_exit, loops) + '\n');
    }
}

} // namespace evloom::recorder
