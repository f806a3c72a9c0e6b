// What a Folder asks of inotify, and hears from it.

#include "api/watchers/folder_tree.hpp"

#include "core/system/inotify.hpp"

#include <evloom/loop.hpp>

#include <algorithm>
#include <climits>

namespace evloom::folders {

void Tree::open_inotify() {
    if (timer_.loop().facilities().inotify) {
        inotify_ = core::inotify::open();
        if (!inotify_) {
            complain("inotify is not available for ", root_, errno);
        }
    }
}

// `error` is 0 after a fork. The watches are only forgotten, since the parent shares them.
void Tree::drop_inotify(int error) {
    fork_count_ = fork_count();
    hints_.stop();
    if (error == EBADF) {
        // The program has closed the descriptor.
        inotify_.release();
    }
    inotify_.reset();
    // A forked child shares the position of readdir() with its parent.
    scan_.reset();
    for (const auto& [number, listing] : std::exchange(by_watch_, {})) {
        listing->watch = -1;
    }
    timer_.postpone(Duration::zero());
    distrust_all();
    if (error == 0) {
        open_inotify();
    }
}

void Tree::unwatch(Listing& listing) noexcept {
    if (listing.watch >= 0) {
        core::inotify::remove_watch(inotify_.get(), listing.watch);
        by_watch_.erase(std::exchange(listing.watch, -1));
    }
}

#ifdef __linux__

void Tree::watch(Listing& listing) {
    if (!inotify_) {
        return;
    }
    // Without IN_MASK_ADD, the kernel may drop events while it replaces the mask of a watch.
    const std::string path = path_of(*listing.owner);
    const int number = ::inotify_add_watch(inotify_.get(), path.c_str(),
                                           IN_CREATE | IN_MODIFY | IN_CLOSE_WRITE | IN_DELETE |
                                               IN_MOVE | IN_ONLYDIR | IN_EXCL_UNLINK | IN_MASK_ADD);
    if (number < 0) {
        complain(errno == ENOSPC ? "fs.inotify.max_user_watches is too low for " : "cannot watch ",
                 *listing.owner, errno);
    }
    if (number == listing.watch) {
        return;
    }
    unwatch(listing);
    listing.trust = Trust::polled;
    if (number >= 0 && is_in_place(*listing.owner)) {
        // The same folder is known under another name, after a move or by a bind mount.
        if (Listing* other = std::exchange(by_watch_[number], &listing)) {
            other->watch = -1;
            other->trust = Trust::polled;
        }
        listing.watch = number;
    } else if (number >= 0 && !by_watch_.contains(number)) {
        core::inotify::remove_watch(inotify_.get(), number);
    }
}

// Takes one batch of hints. Returns whether the kernel may hold more.
bool Tree::read_hints() {
    char buffer[16384];
    const ssize_t size = ::read(inotify_.get(), buffer, sizeof buffer);
    if (size < 0 && errno != EAGAIN) {
        drop_inotify(errno);
    } else if (!hints_.active()) {
        hints_.start(inotify_.get(), Events::read);
    }
    inotify_event hint{};
    for (ssize_t at = 0; at < size; at += static_cast<ssize_t>(sizeof hint + hint.len)) {
        std::memcpy(&hint, buffer + at, sizeof hint);
        const std::string_view name = hint.len == 0 ? "" : buffer + at + sizeof hint;
        const auto watched = by_watch_.find(hint.wd);
        if ((hint.mask & IN_Q_OVERFLOW) != 0) {
            distrust_all();
        } else if (watched == by_watch_.end()) {
            continue;
        } else if (Listing& listing = *watched->second; (hint.mask & IN_IGNORED) != 0) {
            by_watch_.erase(std::exchange(listing.watch, -1));
            unindex(*listing.owner);
            distrust(listing);
        } else if (!name.empty()) {
            take_hint(entry_in(listing, name), hint.mask & ~IN_ISDIR, hint.cookie);
        }
    }
    constexpr ssize_t largest_hint = sizeof hint + NAME_MAX + 1;
    return size + largest_hint > std::ssize(buffer);
}

void Tree::take_hint(Entry& entry, std::uint32_t event, std::uint32_t cookie) {
    Writing& writing = entry.writing;
    const bool was_open = writing.stage == Writing::open;
    if (event == IN_MODIFY && was_open) {
        return;
    }
    if (event == IN_MOVED_FROM || event == IN_DELETE) {
        // A look may have found a new file under this name already, whose own hints get lost.
        // When two names are exchanged, this hint also follows that of the file which has come.
        writing = {Writing::settling, in(interval_)};
    } else if (event == IN_CREATE) {
        writing.stage = Writing::created;
    } else {
        const bool is_open =
            event == IN_MOVED_TO ? renamed_while_open_ == cookie : event == IN_MODIFY;
        writing.stage = is_open ? Writing::open : Writing::closed;
    }
    if (event == IN_MOVED_FROM) {
        renamed_while_open_ = was_open ? std::optional{cookie} : std::nullopt;
        // The new name must be looked at first, in case the former name is in use again.
        queue_look(entry, in(wait_for_new_name));
        return;
    }
    if (event == IN_DELETE) {
        unindex(entry);
    }
    queue_look(entry);
}

#else

void Tree::watch(Listing&) {}

bool Tree::read_hints() {
    return false;
}

#endif

} // namespace evloom::folders
