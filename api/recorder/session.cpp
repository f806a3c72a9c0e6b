#include "api/recorder/session.hpp"

#include "core/system/kernel_error.hpp"
#include "loader/environment.hpp"
#include "loader/fork_proof_mutex.hpp"

#include <evloom/detail/uncancellable.hpp>

#include <utility>

namespace evloom::recorder {

bool Session::is_wanted() {
    if (settings == nullptr) {
        if (loader::trusted_variable(loader::stats_variable).empty() &&
            loader::trusted_variable(loader::trace_variable).empty()) {
            return false;
        }
        static std::mutex& mutex = core::fork_proof_mutex();
        [[maybe_unused]] static const bool once = core::add_fork_handlers(nullptr, nullptr, [] {
            if (const Session* session = existing_session.exchange(nullptr)) {
                parents_session = session;
            }
        });
        const core::Uncancellable guard;
        if (const std::lock_guard lock{mutex}; settings == nullptr) {
            settings = new Settings;
        }
    }
    return settings.load()->report || settings.load()->trace;
}

Session& Session::current() {
    Session* session = existing();
    if (session == nullptr) [[unlikely]] {
        auto made = std::make_unique<Session>();
        if (existing_session.compare_exchange_strong(session, made.get())) {
            session = made.release();
        }
    }
    return *session;
}

std::shared_ptr<LoopRecord> Session::open_loop(const char* backend) {
    const std::lock_guard lock{mutex_};
    return *open_loops_.insert(std::make_shared<LoopRecord>(++last_number_, backend)).first;
}

void Session::close_loop(const std::shared_ptr<LoopRecord>& loop) {
    constexpr std::size_t most_reported_singly = 64;
    const std::lock_guard lock{mutex_};
    open_loops_.erase(loop);
    if (Profile profile = loop->read(spans_of_closed_loops_); profile.thread != 0) {
        profile.closed = true;
        closed_loops_.push_back(std::move(profile));
    }
    if (closed_loops_.size() > most_reported_singly) {
        const auto briefest = std::ranges::min_element(closed_loops_, {}, &Profile::elapsed);
        other_closed_loops_.add(*briefest);
        closed_loops_.erase(briefest);
    }
}

std::vector<Profile> Session::read_loops(std::vector<Span>& spans) {
    std::unique_lock lock{mutex_};
    spans = std::exchange(spans_of_closed_loops_, {});
    std::vector<Profile> loops{closed_loops_.begin(), closed_loops_.end()};
    for (const auto& loop : open_loops_) {
        if (Profile profile = loop->read(spans); profile.thread != 0) {
            loops.push_back(std::move(profile));
        }
    }
    if (other_closed_loops_.loops != 0) {
        loops.push_back(other_closed_loops_);
    }
    lock.unlock();
    // The subtraction wraps round, which puts number 0 last.
    std::ranges::sort(loops, {}, [](const Profile& loop) { return loop.number - 1; });
    return loops;
}

} // namespace evloom::recorder
