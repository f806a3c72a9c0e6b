// Files in an evbuffer. A buffer that drains to a descriptor leaves them for sendfile. Any other
// has them mapped or copied, and programs count on that: they may close the descriptor afterwards.

#include "compat/libevent/buffer/evbuffer.hpp"
#include "compat/libevent/buffer/lent.hpp"
#include "compat/libevent/common/log.hpp"

#include <evloom/detail/uncancellable.hpp>

#include <atomic>
#include <memory>
#include <mutex>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace evloom::libevent;

struct evbuffer_file_segment : Hooked {
    evbuffer_file_segment(evloom::net::Buffer::FileRange whole, unsigned given) noexcept
        : range{whole}, flags{given} {}

    /// Brings the bytes into memory, unless they are there.
    bool make_readable() {
        const std::scoped_lock locked{mutex};
        if (contents.size() == range.length) {
            return true;
        }
        return or_else(false, [&] {
            evloom::net::Buffer whole;
            if ((flags & EVBUF_FS_DISABLE_MMAP) != 0 || !map_into(whole)) {
                whole.append_file(range, {});
                whole.pull_up();
            }
            contents = std::move(whole);
            return true;
        });
    }

    /// Refuses pages beyond the end of the file, which would raise SIGBUS.
    bool map_into(evloom::net::Buffer& whole) {
        const auto page = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
        const std::uint64_t last_page = (range.offset + range.length - 1) / page * page;
        struct stat status {};
        if (::fstat(range.fd, &status) != 0 ||
            (S_ISREG(status.st_mode) && static_cast<std::uint64_t>(status.st_size) <= last_page)) {
            return false;
        }
        const std::size_t lead = range.offset % page;
        const std::size_t size = lead + range.length;
        void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, range.fd,
                             static_cast<off_t>(range.offset - lead));
        if (start == MAP_FAILED) {
            return false;
        }
        whole.append_borrowed({static_cast<const char*>(start) + lead, range.length},
                              [start, size] { ::munmap(start, size); });
        mapping = static_cast<char*>(start);
        return true;
    }

    /// Adds part of it to a buffer, which holds a reference for as long as it needs that.
    void add_to(evloom::net::Buffer& bytes, std::size_t offset, std::size_t length) {
        const std::string_view in_memory = [&] {
            const std::scoped_lock locked{mutex};
            return contents.front();
        }();
        if (in_memory.empty()) {
            ++references;
            bytes.append_file({range.fd, range.offset + offset, length},
                              [this] { evbuffer_file_segment_free(this); });
        } else if (length > 0) {
            evloom::net::detail::Chain::append_reference(bytes, in_memory.substr(offset, length),
                                                         lent_by(this));
            ++references;
        }
    }

    const evloom::net::Buffer::FileRange range;
    const unsigned flags;
    std::atomic<std::size_t> references{1};
    evbuffer_file_segment_cleanup_cb cleanup = nullptr;
    void* cleanup_argument = nullptr;
    std::mutex mutex;
    /// Empty, or all of the range in one piece.
    evloom::net::Buffer contents;
    /// The first page of `contents`, if those are mapped.
    char* mapping = nullptr;
};

namespace {

bool prepare_for(const evbuffer& buffer, evbuffer_file_segment& segment) {
    const std::scoped_lock locked{buffer.lock};
    return (buffer.flags & EVBUFFER_FLAG_DRAINS_TO_FD) != 0 || segment.make_readable();
}

bool add_part(evbuffer& buffer, evbuffer_file_segment& segment, ev_off_t offset, ev_off_t length) {
    const evbuffer::Batch batch{buffer};
    const auto whole = static_cast<ev_off_t>(segment.range.length);
    if (buffer.frozen_back || offset < 0 || offset > whole || length > whole - offset) {
        return false;
    }
    return or_else(false, [&] {
        segment.add_to(buffer.bytes, static_cast<std::size_t>(offset),
                       static_cast<std::size_t>(length < 0 ? whole - offset : length));
        return true;
    });
}

} // namespace

void evloom::libevent::forget_sent_pages(const net::Buffer& bytes, std::size_t count) noexcept {
    const net::detail::Segment* front = net::detail::Chain::head(bytes);
    if (front == nullptr || front->reference.release != return_to_lender) {
        return;
    }
    const auto* file = static_cast<const evbuffer_file_segment*>(front->reference.context);
    if (file == nullptr || file->mapping == nullptr) {
        return;
    }
    constexpr std::size_t stride = std::size_t{1} << 20;
    const auto position = static_cast<std::size_t>(front->data - file->mapping);
    const std::size_t from = (position - std::min(position, count)) / stride * stride;
    const std::size_t to = position / stride * stride;
    if (from < to) {
        ::madvise(file->mapping + from, to - from, MADV_DONTNEED);
    }
}

evbuffer_file_segment* evbuffer_file_segment_new(int fd, ev_off_t offset, ev_off_t length,
                                                 unsigned flags) {
    if (struct stat status{}; length == -1 && offset >= 0 && ::fstat(fd, &status) == 0) {
        length = status.st_size - offset;
    }
    if (offset < 0 || length < 0 || length > EV_SSIZE_MAX - offset) {
        return nullptr;
    }
    return or_else<evbuffer_file_segment*>(nullptr, [&] {
        auto segment = std::make_unique<evbuffer_file_segment>(
            evloom::net::Buffer::FileRange{fd, static_cast<std::uint64_t>(offset),
                                           static_cast<std::size_t>(length)},
            flags);
        const bool usable = (flags & EVBUF_FS_DISABLE_SENDFILE) == 0 || segment->make_readable();
        return usable ? segment.release() : nullptr;
    });
}

void evbuffer_file_segment_free(evbuffer_file_segment* seg) {
    if (--seg->references > 0) {
        return;
    }
    // Buffers call this under noexcept.
    const evloom::core::Uncancellable guard;
    const std::unique_ptr<evbuffer_file_segment> last{seg};
    if ((seg->flags & EVBUF_FS_CLOSE_ON_FREE) != 0 && seg->range.fd >= 0) {
        ::close(seg->range.fd);
    }
    if (seg->cleanup != nullptr) {
        contained("the cleanup of a file segment",
                  [&] { seg->cleanup(seg, static_cast<int>(seg->flags), seg->cleanup_argument); });
    }
}

void evbuffer_file_segment_add_cleanup_cb(evbuffer_file_segment* seg,
                                          evbuffer_file_segment_cleanup_cb cb, void* arg) {
    seg->cleanup = cb;
    seg->cleanup_argument = arg;
}

int evbuffer_add_file_segment(evbuffer* buf, evbuffer_file_segment* seg, ev_off_t offset,
                              ev_off_t length) {
    if (!prepare_for(*buf, *seg)) {
        return -1;
    }
    if (add_part(*buf, *seg, offset, length)) {
        return 0;
    }
    // libevent's manual does not say so, but such a failure uses up the caller's reference.
    evbuffer_file_segment_free(seg);
    return -1;
}

int evbuffer_add_file(evbuffer* outbuf, int fd, ev_off_t offset, ev_off_t length) {
    evbuffer_file_segment* segment =
        evbuffer_file_segment_new(fd, offset, length, EVBUF_FS_CLOSE_ON_FREE);
    if (segment == nullptr) {
        return -1;
    }
    // As with libevent, a file that cannot be read stays open, and one that is refused does not.
    if (!prepare_for(*outbuf, *segment)) {
        delete segment;
        return -1;
    }
    const bool added = add_part(*outbuf, *segment, 0, length);
    evbuffer_file_segment_free(segment);
    return added ? 0 : -1;
}
