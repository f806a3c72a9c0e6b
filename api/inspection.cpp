// What Loop tells about itself, and the names that go with it.

#include "api/native_engine.hpp"
#include "core/watchers/watchers.hpp"

#include <array>

namespace evloom {
namespace {

std::string describe_events(int events) {
    std::string text;
    for (const auto& [bit, name] :
         {std::pair{Events::read, ", read"}, std::pair{Events::write, ", write"},
          std::pair{Events::closed, ", closed"}, std::pair{Events::edge, ", edge"}}) {
        text += (events & core::bits(bit)) != 0 ? name : "";
    }
    return text;
}

std::string describe(const core::WatcherView& view) {
    const std::string number = std::to_string(view.number);
    switch (view.kind) {
    case WatcherKind::io:
        return "fd " + number + describe_events(view.events);
    case WatcherKind::timer:
    case WatcherKind::periodic:
        return "due in " + std::to_string(view.number / core::millisecond) + " ms";
    case WatcherKind::signal:
        return "signal " + number;
    case WatcherKind::child:
        return view.number == core::any_child ? "any child" : "pid " + number;
    default:
        return std::string{view.path};
    }
}

} // namespace

std::string_view name_of(WatcherKind kind) noexcept {
    constexpr std::array<std::string_view, watcher_kind_count> names{
        "io",      "timer", "periodic", "signal", "child",   "stat", "idle",
        "prepare", "check", "embed",    "fork",   "cleanup", "async"};
    return names[static_cast<std::size_t>(kind)];
}

std::string to_string(const TaskInfo& task) {
    std::string text;
    for (const std::source_location& await : task.awaits) {
        text += text.empty() ? "" : ", awaited at ";
        text += std::string{await.file_name()} + ':' + std::to_string(await.line());
    }
    return text;
}

Counters Loop::counters() const noexcept {
    return engine_->statistics().counters();
}

WatcherCounts Loop::active_watchers() const {
    WatcherCounts counts;
    engine_->visit([&counts](const core::WatcherView& view) {
        ++counts.by_kind[static_cast<std::size_t>(view.kind)];
    });
    return counts;
}

std::vector<WatcherInfo> Loop::keeping_alive() const {
    std::vector<WatcherInfo> found;
    engine_->visit([&found](const core::WatcherView& view) {
        if ((view.watcher->flags & core::Head::background) == 0) {
            found.push_back({view.kind, view.watcher, describe(view)});
        }
    });
    engine_->list_thread_work(found);
    return found;
}

std::vector<TaskInfo> Loop::waiting_tasks() const {
    return engine_->scheduler().waiting_tasks();
}

void Loop::on_slow_callback(Delay threshold, std::function<void(const SlowCallback&)> hook) {
    engine_->check_thread();
    engine_->on_slow_callback(threshold.value().count(), std::move(hook));
}

void Loop::on_log(std::function<void(std::string_view)> hook) {
    engine_->check_thread();
    engine_->on_log(std::move(hook));
}

void Loop::log(std::string_view message) noexcept {
    engine_->log(message);
}

void Loop::verify() const {
    engine_->verify();
}

} // namespace evloom
