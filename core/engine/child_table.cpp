#include "core/engine/child_table.hpp"

#include "core/engine/engine.hpp"

#include <evloom/detail/uncancellable.hpp>

#include <cerrno>
#include <csignal>

#include <sys/wait.h>

namespace evloom::core {
namespace {

// 0 if the process can be reaped, now or later.
int why_not_reapable(pid_t pid) noexcept {
    siginfo_t unused{};
    const int options = WEXITED | WNOHANG | WNOWAIT;
    const Uncancellable guard;
    return ::waitid(P_PID, static_cast<id_t>(pid), &unused, options) == 0 ? 0 : errno;
}

void check_can_be_reaped(pid_t pid) {
    if (const int error = why_not_reapable(pid)) {
        throw KernelError{error, "cannot wait for process " + std::to_string(pid)};
    }
}

int wait_options(bool all_changes) noexcept {
    return all_changes ? WNOHANG | WUNTRACED | WCONTINUED : WNOHANG;
}

} // namespace

ChildTable::Record::Record(Engine& engine, Head& owner, pid_t child, bool wants_all,
                           ChildReport& out) noexcept
    : watcher{owner}, report{out}, exit_notice{engine, this, &on_exit_notice}, pid{child},
      all_changes{wants_all} {}

ChildTable::ChildTable(Engine& engine) noexcept
    : engine_{engine}, records_{engine.memory()}, signal_watcher_{internal_head(this, &on_signal)},
      second_look_{signal_watcher_} {
    second_look_.priority = std::numeric_limits<int>::min();
}

void ChildTable::start(Head& watcher, pid_t pid, bool all_changes, ChildReport& report) {
    if (pid != any && !reaps_all_) {
        check_can_be_reaped(pid);
    }
    const auto record =
        records_.emplace(std::piecewise_construct, std::forward_as_tuple(pid),
                         std::forward_as_tuple(engine_, watcher, pid, all_changes, report));
    wanting_all_changes_ += all_changes ? 1 : 0;
    try {
        listen(record->second);
        engine_.activate(watcher);
    } catch (...) {
        erase(record);
        throw;
    }
}

void ChildTable::stop(Head& watcher, pid_t pid) noexcept {
    if (watcher.slot != 0) {
        auto record = records_.equal_range(pid).first;
        while (&record->second.watcher != &watcher) {
            ++record;
        }
        erase(record);
    }
    engine_.deactivate(watcher);
}

void ChildTable::reap_all() {
    add_signal_user();
    reaps_all_ = true;
}

void ChildTable::listen(Record& record) {
    if (reaps_all_ || record.ended || record.by_signal || record.exit_notice) {
        return;
    }
    // A pidfd tells only of the end.
    if (record.pid != any && !record.all_changes && engine_.facilities().pidfd) {
        record.exit_notice.adopt(open_child_exit_fd(record.pid));
    }
    if (!record.exit_notice) {
        add_signal_user();
        record.by_signal = true;
        // The signal may have come already. A run makes that look before its first iteration,
        // which must then not block as if nothing had happened.
        look_again();
        engine_.waker()->notify(Waker::other);
    }
}

void ChildTable::add_signal_user() {
    ++signal_users_;
    try {
        engine_.activate(second_look_);
        engine_.start_signal(signal_watcher_, SIGCHLD);
    } catch (...) {
        drop_signal_user();
        throw;
    }
}

void ChildTable::drop_signal_user() noexcept {
    if (--signal_users_ == 0) {
        engine_.stop_signal(signal_watcher_, SIGCHLD);
        engine_.deactivate(second_look_);
    }
}

ChildTable::Records::iterator ChildTable::erase(Records::iterator record) noexcept {
    wanting_all_changes_ -= record->second.all_changes ? 1 : 0;
    if (record->second.by_signal) {
        drop_signal_user();
    }
    return records_.erase(record);
}

void ChildTable::close_descriptors() noexcept {
    for (auto& [pid, record] : records_) {
        record.exit_notice.close();
    }
}

void ChildTable::open_descriptors() {
    // After a fork they are this process's siblings, whose end it would wait for in vain.
    for (auto record = records_.begin(); !reaps_all_ && record != records_.end();) {
        const pid_t pid = record->first;
        record = records_.equal_range(pid).second;
        if (const int error = pid == any ? 0 : why_not_reapable(pid)) {
            announce(pid, {}, error);
        }
    }
    for (auto& [pid, record] : records_) {
        listen(record);
    }
}

void ChildTable::look_again() noexcept {
    if (second_look_.slot != 0) {
        engine_.pending().push(second_look_, bits(Events::child), PendingQueue::End::back);
    }
}

void ChildTable::on_exit_notice(Engine* engine, Head* head, int events) {
    ChildTable& table = engine->children();
    const pid_t pid = static_cast<Record*>(head->data)->pid;
    if ((events & bits(Events::error)) != 0) {
        table.announce(pid, {}, head->error);
    } else if (table.second_look_.pending == 0 && table.reap(pid)) {
        table.look_again();
    }
}

void ChildTable::on_signal(Engine*, Head* head, int) {
    ChildTable& table = *static_cast<ChildTable*>(head->data);
    if (head == &table.signal_watcher_ && table.second_look_.pending != 0) {
        return;
    }
    bool found = false;
    if (table.takes_any()) {
        found = table.reap_any();
    } else {
        for (auto record = table.records_.begin(); record != table.records_.end();) {
            const pid_t pid = record->first;
            record = table.records_.equal_range(pid).second;
            found = table.reap(pid) || found;
        }
    }
    if (found) {
        table.look_again();
    }
}

bool ChildTable::reap_any() noexcept {
    ChildReport report;
    const Uncancellable guard;
    report.pid = ::waitpid(-1, &report.status, wait_options(wanting_all_changes_ > 0));
    if (report.pid > 0) {
        announce(report.pid, report, 0);
        announce(any, report, 0);
    }
    return report.pid > 0;
}

bool ChildTable::reap(pid_t pid) noexcept {
    const auto [first, end] = records_.equal_range(pid);
    const bool all_changes =
        std::any_of(first, end, [](const auto& record) { return record.second.all_changes; });
    ChildReport report{.pid = pid};
    const Uncancellable guard;
    const pid_t result = ::waitpid(pid, &report.status, wait_options(all_changes));
    if (result != 0) {
        announce(pid, report, result < 0 ? errno : 0);
    }
    if (result > 0) {
        announce(any, report, 0);
    }
    return result > 0;
}

void ChildTable::announce(pid_t watched, ChildReport report, int error) noexcept {
    const bool ended = error != 0 || WIFEXITED(report.status) || WIFSIGNALED(report.status);
    for (auto [at, end] = records_.equal_range(watched); at != end;) {
        Record& record = at->second;
        Head& watcher = record.watcher;
        if ((!ended && !record.all_changes) || (error != 0 && record.ended)) {
            ++at;
            continue;
        }
        if (error != 0) {
            engine_.roster().report_failure(watcher, error);
        } else {
            record.report = report;
            engine_.pending().push(watcher, bits(Events::child));
        }
        record.ended = ended && watched != any;
        if (record.ended && (error != 0 || (watcher.flags & Head::repeats) == 0)) {
            engine_.roster().leave(watcher);
            at = erase(at);
            continue;
        }
        if (record.ended) {
            record.exit_notice.close();
        }
        ++at;
    }
}

void ChildTable::visit(const Visitor& visitor) const {
    for (const auto& [pid, record] : records_) {
        visitor({WatcherKind::child, &record.watcher, pid});
    }
}

} // namespace evloom::core
