#include "core/engine/stat_table.hpp"

#include "core/engine/engine.hpp"

#include <algorithm>
#include <new>
#include <tuple>

namespace evloom::core {
namespace {

using file_hints::Subject;

constexpr Nanos default_interval = 5 * second;
constexpr Nanos shortest_interval = 100 * millisecond;

// The events that a record's timer gets from a hint.
constexpr int look = bits(Events::stat);
constexpr int look_and_place_hints = bits(Events::custom);

// The time of access is left out: a program that reads the file when told of a change would be
// told again. Setting that time on purpose shows in the time of status change.
auto compared_fields(const struct stat& of) noexcept {
#ifdef __APPLE__
    const timespec modified = of.st_mtimespec;
    const timespec changed = of.st_ctimespec;
#else
    const timespec modified = of.st_mtim;
    const timespec changed = of.st_ctim;
#endif
    return std::tuple{of.st_dev,       of.st_ino,        of.st_mode,     of.st_nlink,
                      of.st_uid,       of.st_gid,        of.st_rdev,     of.st_size,
                      modified.tv_sec, modified.tv_nsec, changed.tv_sec, changed.tv_nsec};
}

} // namespace

StatTable::StatTable(Engine& engine) noexcept
    : engine_{engine}, records_{engine.memory()}, by_hint_{engine.memory()},
      hints_{engine, this, &on_hints} {}

struct stat StatTable::attributes_of(const char* path) noexcept {
    struct stat attributes {};
    if (::stat(path, &attributes) != 0) {
        return {};
    }
    attributes.st_nlink = std::max<nlink_t>(attributes.st_nlink, 1);
    return attributes;
}

void StatTable::start(Head& watcher, std::string_view path, Nanos interval, struct stat& current,
                      struct stat& previous) {
    open_hints();
    Record fresh{.watcher = &watcher,
                 .current = &current,
                 .previous = &previous,
                 .interval =
                     interval <= 0 ? default_interval : std::max(interval, shortest_interval),
                 .path = std::pmr::string{path, engine_.memory()},
                 .hints = std::pmr::vector<int>{engine_.memory()}};
    Record& record = records_.emplace(&watcher, std::move(fresh)).first->second;
    record.timer = internal_head(&record, &on_timer);
    try {
        engine_.start_timer(record.timer, plus(engine_.clock().now(), record.interval));
        engine_.activate(watcher);
    } catch (...) {
        erase(watcher);
        throw;
    }
    // In this order no change can slip between the two.
    place_hints(record);
    previous = current = attributes_of(record.path.c_str());
}

void StatTable::stop(Head& watcher) noexcept {
    if (watcher.slot != 0) {
        erase(watcher);
    }
    engine_.deactivate(watcher);
}

void StatTable::erase(Head& watcher) noexcept {
    const auto found = records_.find(&watcher);
    Record& record = found->second;
    engine_.stop_timer(record.timer);
    for (const int hint : record.hints) {
        drop_hint(record, hint);
    }
    records_.erase(found);
}

void StatTable::on_timer(Engine* engine, Head* head, int events) {
    Record& record = *static_cast<Record*>(head->data);
    engine->move_timer(*head, plus(engine->clock().now(), record.interval));

    struct stat found = attributes_of(record.path.c_str());
    if ((events & look_and_place_hints) != 0 || found.st_ino != record.current->st_ino) {
        engine->stats().place_hints(record);
        found = attributes_of(record.path.c_str());
    }
    if (compared_fields(found) == compared_fields(*record.current)) {
        return;
    }
    if (record.watcher->pending == 0) {
        *record.previous = *record.current;
    }
    *record.current = found;
    engine->pending().push(*record.watcher, bits(Events::stat));
}

void StatTable::on_hints(Engine* engine, Head* head, int events) {
    StatTable& table = *static_cast<StatTable*>(head->data);
    if ((events & bits(Events::error)) != 0 || !engine->descriptors_intact()) {
        table.close_descriptor();
        return;
    }
    if (!engine->owns_kernel_state()) {
        return;
    }
    file_hints::read(table.hints_.get(), [&table](int hint, bool moved) {
        const bool all = hint == file_hints::all;
        for (auto at = table.by_hint_.lower_bound({hint, nullptr});
             at != table.by_hint_.end() && (all || at->first == hint); ++at) {
            table.engine_.pending().push(at->second->timer, moved ? look_and_place_hints : look);
        }
    });
}

void StatTable::open_hints() {
    if (hints_ || !engine_.facilities().inotify) {
        return;
    }
    // It then stays open, because closing an inotify descriptor takes the kernel milliseconds.
    hints_.adopt(file_hints::open());
    if (!hints_) {
        engine_.log("inotify is not available, so paths are only polled");
    }
}

// Each step of the path is watched by name, which catches a renamed folder or a swapped symbolic
// link. Where the path breaks off, the last folder is watched for what appears in it.
void StatTable::place_hints(Record& record) noexcept {
    if (!hints_ || !engine_.owns_kernel_state()) {
        return;
    }
    const std::pmr::vector<int> former = std::move(record.hints);
    record.hints.clear();
    try {
        std::pmr::string reached{record.path.starts_with('/') ? "/" : ".", engine_.memory()};
        std::pmr::string step{engine_.memory()};
        for (std::size_t end = 0; end != std::string::npos; reached = step) {
            end = record.path.find('/', end + 1);
            step.assign(record.path, 0, end);
            if (!add_hint(record, step.c_str(), Subject::name)) {
                add_hint(record, reached.c_str(), Subject::new_entries);
                break;
            }
        }
        add_hint(record, record.path.c_str(), Subject::contents);
    } catch (const std::bad_alloc&) {
        engine_.log("out of memory for inotify, so a path is only polled");
    }
    for (const int hint : former) {
        if (std::ranges::find(record.hints, hint) == record.hints.end()) {
            drop_hint(record, hint);
        }
    }
}

bool StatTable::add_hint(Record& record, const char* path, Subject subject) {
    record.hints.reserve(record.hints.size() + 1);
    const int hint = file_hints::add(hints_.get(), path, subject);
    if (hint >= 0 && std::ranges::find(record.hints, hint) == record.hints.end()) {
        record.hints.push_back(hint);
        by_hint_.emplace(hint, &record);
    }
    return hint >= 0;
}

void StatTable::drop_hint(Record& record, int hint) noexcept {
    by_hint_.erase({hint, &record});
    const auto other = by_hint_.lower_bound({hint, nullptr});
    if ((other == by_hint_.end() || other->first != hint) && engine_.owns_kernel_state()) {
        file_hints::remove(hints_.get(), hint);
    }
}

void StatTable::close_descriptor() noexcept {
    hints_.close();
    by_hint_.clear();
    for (auto& [watcher, record] : records_) {
        record.hints.clear();
    }
}

void StatTable::open_descriptor() {
    if (hints_ || records_.empty()) {
        return;
    }
    open_hints();
    for (auto& [watcher, record] : records_) {
        engine_.pending().push(record.timer, look_and_place_hints);
    }
}

void StatTable::abandon() noexcept {
    close_descriptor();
    records_.clear();
}

void StatTable::visit(const Visitor& visitor) const {
    for (const auto& [watcher, record] : records_) {
        visitor({.kind = WatcherKind::stat, .watcher = watcher, .path = record.path});
    }
}

} // namespace evloom::core
