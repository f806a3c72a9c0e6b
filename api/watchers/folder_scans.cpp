// The work on a folder, in slices: the queues of looks and of scans, and the sweeps that poll.

#include "api/watchers/folder_tree.hpp"

#include "core/loop/nanos.hpp"

#include <evloom/loop.hpp>

#include <algorithm>

#include <fcntl.h>

namespace evloom::folders {
namespace {

using namespace std::chrono_literals;

/// Each step looks at no more than three entries.
constexpr int steps_in_a_slice = 128;
/// Stretches the interval for a large folder, so that polling takes a small part of a core.
constexpr Duration rest_for_each_entry = 40us;
/// A full sweep finds what inotify does not report, such as the writes of another machine.
constexpr unsigned sweeps_in_a_full_one = 60;
/// With this many changes waiting, work pauses. Further hints stay in the kernel, and if its queue
/// overflows, a scan makes up for them.
constexpr std::size_t most_changes = 1024;

template <typename Item>
Item pop(std::deque<Item>& queue) noexcept {
    Item item = std::move(queue.front());
    queue.pop_front();
    return item;
}

} // namespace

Tree::Tree(const std::string& path, const WatchOptions& options, Deferred& delivery)
    : recursive_{options.recursive},
      interval_{std::clamp<Duration>(options.interval.value(), 10ms, 24h * 365)},
      now_{delivery.loop().now()}, delivery_{delivery}, timer_{delivery.loop(), [this] { work(); }},
      hints_{delivery.loop(),
             [this](Events events) {
                 has(events, Events::error) ? drop_inotify(hints_.error().value()) : work();
             }},
      fork_{delivery.loop(), [this] { drop_inotify(0); }}, root_watcher_{delivery.loop(), [this] {
                                                                             timer_.postpone(0s);
                                                                             queue_look(root_);
                                                                         }} {
    hints_.set_keeps_loop_alive(false);
    fork_.set_keeps_loop_alive(false);
    root_watcher_.set_keeps_loop_alive(false);
    root_watcher_.start(path, interval_);
    open_inotify();
    struct stat unused {};
    int error = ::stat((path + "/.").c_str(), &unused) == 0 ? 0 : errno;
    if (error == 0) {
        look(root_);
        error = scans_.empty() ? 0 : begin_scan(pop(scans_).lock());
    }
    if (error != 0 && error != ENOENT) {
        throw std::system_error{error, std::generic_category(),
                                "evloom: cannot watch the folder " + root_watcher_.path()};
    }
    fork_.start();
    timer_.start(0s);
}

FolderChange Tree::take_change() {
    if (changes_.size() == most_changes && timer_.active()) {
        timer_.postpone(0s);
    }
    return pop(changes_);
}

// A virtual clock can reach the end of time.
TimePoint Tree::in(Duration delay) const noexcept {
    return TimePoint{Duration{core::plus(now_.time_since_epoch().count(), delay.count())}};
}

// An entry has one look queued at most, which is the latest request.
void Tree::queue_look(Entry& entry, std::optional<TimePoint> when) {
    withdraw_look(entry);
    entry.turn.first = when.value_or(now_);
    (when ? later_looks_ : looks_).emplace(entry.turn, &entry);
}

void Tree::withdraw_look(Entry& entry) noexcept {
    looks_.erase(entry.turn);
    later_looks_.erase(entry.turn);
    entry.turn.second = ++turns_;
}

void Tree::queue_scan(Listing& listing) {
    if (!listing.awaits_scan) {
        scans_.push_back(listing.owner->listing);
        listing.awaits_scan = true;
    }
}

// Hints may have been lost, also those of a file's closing.
void Tree::distrust(Listing& listing) {
    listing.trust = Trust::polled;
    for (auto& [name, entry] : listing.entries) {
        if (entry.writing.stage == Writing::created || entry.writing.stage == Writing::open) {
            entry.writing = {Writing::settling, in(interval_)};
        }
    }
    queue_scan(listing);
}

void Tree::distrust_all() {
    for (Listing* listing : listings_) {
        distrust(*listing);
    }
    queue_look(root_);
}

// Returns 0 or an errno. The watch comes before readdir(), so no change can slip between the two.
int Tree::begin_scan(const std::shared_ptr<Listing>& listing) {
    listing->awaits_scan = false;
    Entry& folder = *listing->owner;
    Descriptor fd =
        above_standard_streams(::open(path_of(folder).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    const auto seen = fd ? stamp_at(fd.get(), ".", true) : std::nullopt;
    const bool has_moved = seen && seen->id != folder.stamp.id;
    DIR* const stream = seen && !has_moved ? ::fdopendir(fd.get()) : nullptr;
    if (stream == nullptr) {
        const int error = has_moved ? ENOENT : errno;
        complain("cannot read ", folder, error);
        listing->trust = Trust::polled;
        queue_look(folder);
        return error;
    }
    fd.release();
    scan_ = Scan{listing, seen->id, {stream, &::closedir}, turns_};
    watch(*listing);
    if (listing->watch >= 0 && listing->trust == Trust::polled) {
        listing->trust = Trust::catching_up;
    }
    return 0;
}

void Tree::continue_scan() {
    const std::shared_ptr<Listing> listing = scan_->listing.lock();
    if (!listing || listing->owner->stamp.id != scan_->id) {
        scan_.reset();
        return;
    }
    // dirfd is a macro on NetBSD.
    const int fd = dirfd(scan_->stream.get());
    if (!scan_->cursor) {
        errno = 0;
        if (const dirent* item = ::readdir(scan_->stream.get()); item == nullptr) {
            listing->trust = errno != 0 ? Trust::polled : listing->trust;
            scan_->cursor.emplace();
        } else if (const std::string_view name = item->d_name;
                   name != "." && name != ".." && !listing->entries.contains(name)) {
            Entry& entry = entry_in(*listing, name);
            judge(entry, stamp_at(fd, item->d_name, false));
        }
    } else if (const auto next = listing->entries.upper_bound(*scan_->cursor);
               next != listing->entries.end()) {
        scan_->cursor = next->first;
        if (next->second.turn.second <= scan_->turns_before) {
            judge(next->second, stamp_at(fd, next->first.c_str(), false));
        }
    } else {
        listing->trust = listing->trust == Trust::catching_up ? Trust::watched : listing->trust;
        scan_.reset();
    }
}

// Takes an item from each queue, so that none starves. Returns false if nothing was due.
bool Tree::step() {
    const std::uint64_t turns_before = turns_;
    if (!looks_.empty()) {
        look(*looks_.begin()->second);
    }
    if (scan_) {
        continue_scan();
    } else if (const auto listing = scans_.empty() ? nullptr : pop(scans_).lock()) {
        begin_scan(listing);
    }
    if (!later_looks_.empty() && later_looks_.begin()->first.first <= now_) {
        look(*later_looks_.begin()->second);
    }
    return turns_ != turns_before || scanning();
}

// A sweep scans the folders that are polled, and a full sweep all.
void Tree::sweep() {
    const bool is_full = ++sweeps_ % sweeps_in_a_full_one == 0;
    if (is_full && !inotify_) {
        open_inotify();
    }
    for (Listing* listing : listings_) {
        if (is_full || listing->trust != Trust::watched) {
            queue_scan(*listing);
        }
    }
    queue_look(root_);
    next_sweep_.reset();
}

void Tree::work() {
    if (fork_count_ != fork_count()) {
        drop_inotify(0);
    }
    timer_.start(interval_);
    if (changes_.size() >= most_changes) {
        hints_.stop();
        return;
    }
    delivery_.schedule();
    // A stale time would shorten the wait for a file to settle.
    timer_.loop().update_now();
    now_ = timer_.loop().now();
    // Only a lack of memory interrupts a slice, and hints may be lost with it.
    if (std::exchange(in_slice_, true)) {
        distrust_all();
    }
    // Hints wait until the last batch is worked off, which bounds the queue of looks.
    hints_left_ = inotify_ && (!looks_.empty() || read_hints());
    if (next_sweep_ && *next_sweep_ <= now_) {
        sweep();
    }
    for (int count = 0; count < steps_in_a_slice && step(); ++count) {
    }
    if (began_ && !scanning()) {
        changes_.push_back({Kind::listed});
        began_.reset();
    }
    if (!next_sweep_ && !scanning()) {
        next_sweep_ = in(std::max(interval_, std::ssize(by_id_) * rest_for_each_entry));
    }
    TimePoint due = scanning() || !looks_.empty() ? now_ : *next_sweep_;
    if (!later_looks_.empty()) {
        due = std::min(due, later_looks_.begin()->first.first);
    }
    timer_.start_at(due);
    in_slice_ = false;
}

} // namespace evloom::folders
