#include "net/http/file_cache.hpp"

#include "net/http/date.hpp"
#include "net/http/file_opening.hpp"

#include <evloom/net/buffer.hpp>
#include <evloom/net/error.hpp>

#include <algorithm>
#include <array>
#include <climits>
#include <utility>

#include <fcntl.h>
#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

namespace evloom::net::http::serving {
namespace {

constexpr std::chrono::seconds cache_lifetime{1};
constexpr int most_cached_files = 1024;

/// When the content last changed, and when anything did.
std::array<std::int64_t, 4> times_of(const struct stat& file) noexcept {
#ifdef __APPLE__
    return {file.st_mtimespec.tv_sec, file.st_mtimespec.tv_nsec, file.st_ctimespec.tv_sec,
            file.st_ctimespec.tv_nsec};
#else
    return {file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
#endif
}

// The times alone would miss a change within one tick of the file system's clock.
bool is_unchanged(const struct stat& now, const struct stat& then) noexcept {
    return now.st_dev == then.st_dev && now.st_ino == then.st_ino && now.st_size == then.st_size &&
           now.st_mode == then.st_mode && times_of(now) == times_of(then);
}

/// Like lstat(), but it also fails if a folder from `name_start` on is a link.
bool stat_without_links(const std::string& path, std::size_t name_start, struct stat& status) {
    for (std::size_t end = path.find('/', name_start); end != std::string::npos;
         end = path.find('/', end + 1)) {
        std::array<char, PATH_MAX> folder;
        folder[path.copy(folder.data(), std::min(end, folder.size() - 1))] = '\0';
        if (end >= folder.size() || ::lstat(folder.data(), &status) != 0 ||
            !S_ISDIR(status.st_mode)) {
            return false;
        }
    }
    return ::lstat(path.c_str(), &status) == 0;
}

/// On a network file system, only opening a file is sure to show another host's changes.
bool is_on_local_disk([[maybe_unused]] int fd) noexcept {
#ifdef __linux__
    constexpr std::array<std::uint32_t, 6> local{EXT4_SUPER_MAGIC,  XFS_SUPER_MAGIC,
                                                 BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
                                                 TMPFS_MAGIC,       OVERLAYFS_SUPER_MAGIC};
    struct statfs system {};
    return ::fstatfs(fd, &system) == 0 &&
           std::ranges::count(local, static_cast<std::uint32_t>(system.f_type)) > 0;
#else
    return false;
#endif
}

// The system hands out the lowest free number. So half of the descriptors are in use if the middle
// one is, though `fd` may have filled a gap below it.
bool has_room_for(int fd, std::size_t cached) noexcept {
    const int limit = descriptor_limit();
    return std::cmp_less(cached, std::min(limit / 16, most_cached_files)) && fd < limit / 2 &&
           ::fcntl(limit / 2, F_GETFD) < 0;
}

} // namespace

OpenFile::OpenFile(Descriptor file, const struct stat& found, std::uint64_t start,
                   std::size_t length)
    : descriptor{std::move(file)}, status{found}, offset{start} {
    if (!S_ISREG(status.st_mode)) {
        throw std::system_error{S_ISDIR(status.st_mode) ? EISDIR : EINVAL, std::system_category(),
                                "evloom: a reply takes only regular files"};
    }
    const auto whole = static_cast<std::uint64_t>(status.st_size);
    if (offset > whole || (length != Buffer::npos && length > whole - offset)) {
        throw std::system_error{net::Error::file_truncated, "evloom: cannot reply with a file"};
    }
    size = static_cast<std::size_t>(std::min<std::uint64_t>(length, whole - offset));

    // Some tools give each file that they install the same time of modification, so the tag also
    // depends on the inode and on the time of its last change, which no program can set.
    std::uint64_t hash = 0;
    const auto mix = [&](std::uint64_t part) { hash = (hash + part) * 0x9e37'79b9'7f4a'7c15; };
    mix(status.st_ino);
    std::ranges::for_each(times_of(status), mix);
    mix(offset);
    mix(size);
    tag = '"' + std::to_string(hash) + '"';
    modified = wire::format_date(std::clamp<std::time_t>(status.st_mtime, 0, std::time(nullptr)));
}

FileCache::FileCache(Loop& loop) : expiry_{loop, [this] { clear(); }} {
    expiry_.set_keeps_loop_alive(false);
}

std::shared_ptr<const OpenFile> FileCache::find(const std::string& path, std::size_t name_start) {
    const auto found = files_.find(path);
    if (found == files_.end()) {
        return nullptr;
    }
    struct stat status;
    const bool exists = name_start == anywhere ? ::stat(path.c_str(), &status) == 0
                                               : stat_without_links(path, name_start, status);
    if (exists && is_unchanged(status, found->second->status)) {
        return found->second;
    }
    files_.erase(found);
    return nullptr;
}

void FileCache::offer(const std::string& path, const std::shared_ptr<const OpenFile>& file) {
    // Who may read any other file depends on the user, and the program may change its user.
    constexpr mode_t readable_by_all = S_IRUSR | S_IRGRP | S_IROTH;
    const int fd = file->descriptor.get();
    if ((file->status.st_mode & readable_by_all) != readable_by_all ||
        !has_room_for(fd, files_.size()) || !is_on_local_disk(fd)) {
        return;
    }
    if (files_.empty()) {
        expiry_.postpone(cache_lifetime);
    }
    files_.emplace(path, file);
}

bool FileCache::clear() noexcept {
    expiry_.stop();
    if (files_.empty()) {
        return false;
    }
    files_.clear();
    return true;
}

} // namespace evloom::net::http::serving
