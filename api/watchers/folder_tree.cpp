// What a look at an entry finds, and what the program is told of that.

#include "api/watchers/folder_tree.hpp"

#include <evloom/loop.hpp>

#include <algorithm>

#include <fcntl.h>

namespace evloom::folders {
namespace {

/// File times come from a clock that lags by up to a tick.
constexpr std::chrono::milliseconds file_time_lag{20};

Duration since_epoch(timespec time) noexcept {
    // Unsigned, because a file's time can be set beyond what nanoseconds hold.
    return Duration{
        static_cast<Duration::rep>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
                                   static_cast<std::uint64_t>(time.tv_nsec))};
}

bool means_missing(int error) noexcept {
    return error == ENOENT || error == ENOTDIR || error == ELOOP;
}

} // namespace

// Returns nothing, with errno set, if it cannot tell whether the entry exists.
std::optional<Tree::Stamp> Tree::stamp_at(int folder, const char* path, bool is_root) noexcept {
    struct stat status {};
    if (::fstatat(folder, path, &status, is_root ? 0 : AT_SYMLINK_NOFOLLOW) != 0) {
        return means_missing(errno) ? std::optional{Stamp{}} : std::nullopt;
    }
    Stamp stamp{.type = static_cast<mode_t>(status.st_mode & S_IFMT),
                .id = {status.st_dev, status.st_ino}};
    if (struct stat target{}; stamp.type == S_IFLNK && ::fstatat(folder, path, &target, 0) == 0) {
        status = target;
        stamp.leads_to_folder = S_ISDIR(target.st_mode);
    }
    stamp.target = status.st_ino;
    stamp.size = status.st_size;
#ifdef __APPLE__
    stamp.modified = since_epoch(status.st_mtimespec);
    stamp.changed = since_epoch(status.st_ctimespec);
#else
    stamp.modified = since_epoch(status.st_mtim);
    stamp.changed = since_epoch(status.st_ctim);
#endif
    return is_root && stamp.type != S_IFDIR ? Stamp{} : stamp;
}

std::string Tree::name_of(const Entry& entry) {
    std::string name = entry.parent != nullptr ? name_of(*entry.parent->owner) : "";
    name.append(name.empty() ? "" : "/").append(entry.name);
    return name;
}

bool Tree::contains(const Entry& outer, const Entry& inner) noexcept {
    return &outer == &inner || (inner.parent != nullptr && contains(outer, *inner.parent->owner));
}

Tree::Entry& Tree::entry_in(Listing& listing, std::string_view name) {
    auto& [key, entry] = *listing.entries.try_emplace(std::string{name}).first;
    entry.parent = &listing;
    entry.name = key;
    return entry;
}

std::string Tree::path_of(const Entry& entry) const {
    return entry.parent != nullptr ? path() + '/' + name_of(entry) : path();
}

bool Tree::is_in_place(const Entry& entry) const {
    const auto seen = stamp_at(AT_FDCWD, path_of(entry).c_str(), entry.parent == nullptr);
    return seen && seen->id == entry.stamp.id;
}

// Each sweep meets the same errors again, so each cause is logged once.
void Tree::complain(const char* attempt, const Entry& entry, int error) {
    if (!means_missing(error) && logged_errors_.insert(error).second) {
        std::string path = path_of(entry);
        std::ranges::replace_if(
            path, [](unsigned char byte) { return byte < ' '; }, '?');
        timer_.loop().log(attempt + path +
                          ", which is polled: " + std::generic_category().message(error));
    }
}

void Tree::report(Kind kind, const Entry& entry) {
    if (entry.parent != nullptr) {
        changes_.push_back({kind, name_of(entry), {}, entry.stamp.type == S_IFDIR});
    }
}

void Tree::look(Entry& entry) {
    const auto seen = stamp_at(AT_FDCWD, path_of(entry).c_str(), entry.parent == nullptr);
    if (seen && entry.parent != nullptr && !is_in_place(*entry.parent->owner)) {
        // A folder on the way has moved, so the path says nothing about this entry.
        queue_look(entry, in(wait_for_new_name));
        queue_look(*entry.parent->owner);
    } else {
        judge(entry, seen);
    }
}

// This may destroy the entry.
void Tree::judge(Entry& entry, const std::optional<Stamp>& seen) {
    const int error = errno;
    withdraw_look(entry);
    if (!seen) {
        complain("cannot look at ", entry, error);
        if (entry.parent != nullptr) {
            entry.parent->trust = Trust::polled;
        }
    } else if (seen->type != 0) {
        update(entry, *seen);
    } else if (may_turn_up(entry)) {
        queue_look(entry, in(wait_for_new_name));
    } else {
        clear(entry);
        if (entry.parent != nullptr) {
            entry.parent->entries.erase(entry.parent->entries.find(entry.name));
        }
    }
}

// Any work that is left may find the new name, but a removal cannot wait for ever.
bool Tree::may_turn_up(Entry& entry) {
    const bool is_busy = hints_left_ || !looks_.empty() || scanning();
    entry.missing_since = std::min(entry.missing_since, now_);
    return is_indexed(entry) &&
           now_ - entry.missing_since < wait_for_new_name + (is_busy ? interval_ : Duration{});
}

void Tree::update(Entry& entry, const Stamp& seen) {
    const Stamp before = entry.stamp;
    Entry* former = nullptr;
    if (before.id != seen.id || before.type != seen.type) {
        former = former_entry(entry, seen);
        // A folder that has replaced another is compared with it, entry by entry.
        const bool are_folders = entry.listing && seen.type == S_IFDIR && former == nullptr;
        if (!are_folders && !(before.has_data() && seen.has_data())) {
            clear(entry);
        }
        unindex(entry);
    }
    if (former != nullptr) {
        changes_.push_back({Kind::renamed, name_of(entry), name_of(*former), seen.type == S_IFDIR});
        unindex(*former);
        entry.stamp = std::exchange(former->stamp, {});
        entry.listing = std::move(former->listing);
        if (entry.listing) {
            entry.listing->owner = &entry;
        }
        queue_look(*former);
    }
    const Stamp known = std::exchange(entry.stamp, seen);
    entry.missing_since = TimePoint::max();
    follow_writing(entry, compare(entry, known, former));
    by_id_[seen.id] = &entry;
    // Other links may lead through this one, as those of a Kubernetes ConfigMap do.
    if (before.leads_to_folder && before.target != seen.target) {
        queue_scan(*entry.parent);
    }
    if (seen.type == S_IFDIR && (recursive_ || entry.parent == nullptr)) {
        enter(entry, known.id != seen.id, former != nullptr);
    }
}

// Reports a new entry. Returns whether the data may have changed since the stamp `known`.
bool Tree::compare(Entry& entry, const Stamp& known, const Entry* former) {
    const Stamp& seen = entry.stamp;
    if (known.type == 0) {
        const bool is_found = began_ && entry.writing.stage == Writing::none;
        report(is_found ? Kind::found : Kind::created, entry);
        return !is_found || seen.changed >= *began_ - file_time_lag;
    }
    if (!known.has_same_data(seen)) {
        return true;
    }
    if (former == nullptr) {
        // The time of status change catches a write whose time was set back. A watch sees such a
        // write anyway, so with one a mere chmod() is not reported.
        return known.changed != seen.changed && seen.has_data() &&
               entry.parent->trust != Trust::watched;
    }
    if (former->writing.stage == Writing::none && entry.writing.stage == Writing::none) {
        entry.writing.stage = Writing::closed;
    }
    return true;
}

void Tree::enter(Entry& folder, bool is_new, bool has_moved) {
    if (!folder.listing) {
        auto listing = std::make_shared<Listing>();
        listing->owner = &folder;
        listings_.insert(listing.get());
        folder.listing = std::move(listing);
        is_new = true;
    }
    if (is_new) {
        unwatch(*folder.listing);
    }
    if (is_new || (has_moved && folder.listing->trust != Trust::watched)) {
        distrust(*folder.listing);
    }
}

void Tree::follow_writing(Entry& entry, bool differs) {
    Writing& writing = entry.writing;
    if (writing.stage == Writing::created) {
        // link() and symlink() make a name whose file nobody will close.
        const bool is_opened = entry.stamp.type == S_IFREG && entry.stamp.size == 0;
        writing = {is_opened ? Writing::open : Writing::settling, in(interval_)};
    }
    if (differs || writing.stage == Writing::open) {
        writing.stage = std::max(writing.stage, Writing::settling);
        writing.settles_at = in(interval_);
    }
    if (!entry.stamp.has_data() || writing.stage == Writing::none) {
        writing.stage = Writing::none;
    } else if (writing.stage == Writing::closed || now_ >= writing.settles_at) {
        report(Kind::written, entry);
        writing.stage = Writing::none;
    } else if (writing.stage != Writing::open) {
        queue_look(entry, writing.settles_at);
    }
}

// Returns the entry that has been renamed to `entry`, or null.
Tree::Entry* Tree::former_entry(const Entry& entry, const Stamp& seen) const {
    const auto found = by_id_.find(seen.id);
    if (found == by_id_.end() || contains(*found->second, entry) ||
        contains(entry, *found->second)) {
        return nullptr;
    }
    Entry& former = *found->second;
    // Inode numbers are reused at once, and only a watch tells of the deletion in between.
    const bool is_same =
        former.stamp.type == seen.type &&
        (former.parent->trust == Trust::watched || former.stamp.has_same_data(seen));
    return is_same && !is_in_place(former) ? &former : nullptr;
}

// Reports the entry and all below it as removed.
void Tree::clear(Entry& entry) {
    if (Listing* listing = entry.listing.get()) {
        for (auto& entries = listing->entries; !entries.empty(); entries.erase(entries.begin())) {
            clear(entries.begin()->second);
        }
        unwatch(*listing);
        listings_.erase(listing);
        entry.listing.reset();
    }
    if (entry.stamp.type != 0) {
        report(Kind::removed, entry);
    }
    withdraw_look(entry);
    unindex(entry);
    entry.stamp = {};
}

bool Tree::is_indexed(const Entry& entry) const noexcept {
    const auto found = by_id_.find(entry.stamp.id);
    return found != by_id_.end() && found->second == &entry;
}

void Tree::unindex(const Entry& entry) noexcept {
    if (is_indexed(entry)) {
        by_id_.erase(entry.stamp.id);
    }
}

} // namespace evloom::folders
