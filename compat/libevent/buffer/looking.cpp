// The calls that look at an evbuffer's bytes. An evbuffer_ptr is only an offset, so that one which
// is out of date points to no freed memory.

#include "compat/libevent/buffer/looking.hpp"

#include <climits>
#include <mutex>

using evloom::libevent::front_in_memory;
using evloom::libevent::or_else;
using evloom::net::Buffer;
using evloom::net::detail::Chain;
using evloom::net::detail::Segment;

namespace {

/// npos gives the position -1, which means "not found".
evbuffer_ptr pointer_to(std::size_t offset) {
    return {static_cast<ev_ssize_t>(offset), {}};
}

std::size_t offset_of(const evbuffer_ptr* pointer, std::size_t if_null = 0) {
    return pointer == nullptr ? if_null : static_cast<std::size_t>(pointer->pos);
}

/// evbuffer_peek() of the extents that start before `end`.
int peek_extents(const Buffer& bytes, std::size_t offset, std::size_t end, bool counts_all,
                 std::span<evbuffer_iovec> extents) {
    const std::size_t most = counts_all ? INT_MAX : extents.size();
    std::size_t count = 0;
    const auto take = [&](std::string_view extent) {
        if (count < extents.size()) [[likely]] {
            extents[count] = {const_cast<char*>(extent.data()), extent.size()};
        }
        ++count;
        offset += extent.size();
    };
    // Segments in memory at the front are simply walked. Others are found by their offsets.
    if (offset == 0) {
        for (const Segment* segment = Chain::head(bytes);
             offset < end && count < most && !segment->in_file(); segment = segment->next) {
            take({segment->data, segment->size});
        }
    }
    while (offset < end && count < most) {
        std::string_view extent;
        bytes.peek({&extent, 1}, offset);
        take(extent);
    }
    return static_cast<int>(count);
}

std::size_t count_of(const evbuffer& buffer, ev_ssize_t size) noexcept {
    return size < 0 ? buffer.bytes.size() : static_cast<std::size_t>(size);
}

unsigned char* expose(const evbuffer& buffer, std::string_view bytes) noexcept {
    Chain::expose(buffer.bytes);
    return reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
}

[[gnu::noinline]] unsigned char* lock_and_pull_up(evbuffer& buffer, ev_ssize_t size) {
    const std::scoped_lock locked{buffer.lock};
    const std::size_t count = count_of(buffer, size);
    if (count == 0 || count > buffer.bytes.size()) {
        return nullptr;
    }
    return expose(buffer, or_else(std::string_view{}, [&] { return buffer.bytes.pull_up(count); }));
}

} // namespace

size_t evbuffer_get_length(const evbuffer* buf) {
    const std::scoped_lock locked{buf->lock};
    return buf->bytes.size();
}

size_t evbuffer_get_contiguous_space(const evbuffer* buf) {
    const std::scoped_lock locked{buf->lock};
    const std::size_t size = front_in_memory(*buf).size();
    return size > 0 ? size : or_else<size_t>(0, [&] { return buf->bytes.front().size(); });
}

ev_ssize_t evbuffer_copyout(evbuffer* buf, void* data_out, size_t datlen) {
    const std::scoped_lock locked{buf->lock};
    return evloom::libevent::copy_out(*buf, 0, data_out, datlen);
}

ev_ssize_t evbuffer_copyout_from(evbuffer* buf, const evbuffer_ptr* pos, void* data_out,
                                 size_t datlen) {
    const std::scoped_lock locked{buf->lock};
    if (pos != nullptr && (pos->pos < 0 || datlen > static_cast<size_t>(EV_SSIZE_MAX - pos->pos))) {
        return -1;
    }
    return evloom::libevent::copy_out(*buf, offset_of(pos), data_out, datlen);
}

unsigned char* evbuffer_pullup(evbuffer* buf, ev_ssize_t size) {
    if (buf->lock.handle() == nullptr) [[likely]] {
        const std::string_view front = front_in_memory(*buf);
        if (const std::size_t count = count_of(*buf, size); count > 0 && count <= front.size()) {
            return expose(*buf, front);
        }
    }
    return lock_and_pull_up(*buf, size);
}

int evbuffer_peek(evbuffer* buffer, ev_ssize_t len, evbuffer_ptr* start_at, evbuffer_iovec* vec_out,
                  int n_vec) {
    const std::scoped_lock locked{buffer->lock};
    const std::size_t offset = offset_of(start_at);
    const std::size_t size = buffer->bytes.size();
    if (offset >= size) {
        return 0;
    }
    // The extent at `start_at` is given even if no bytes are asked for.
    const std::size_t wanted = len == 0 && start_at != nullptr ? 1 : static_cast<std::size_t>(len);
    Chain::expose(buffer->bytes);
    return or_else(-1, [&] {
        return peek_extents(buffer->bytes, offset, offset + std::min(wanted, size - offset),
                            len >= 0 || n_vec <= 0,
                            {vec_out, static_cast<std::size_t>(std::max(n_vec, 0))});
    });
}

int evbuffer_ptr_set(evbuffer* buffer, evbuffer_ptr* ptr, size_t position, evbuffer_ptr_how how) {
    const std::scoped_lock locked{buffer->lock};
    const std::size_t start = how == EVBUFFER_PTR_ADD ? offset_of(ptr) : 0;
    if (start > EV_SSIZE_MAX || position > Buffer::npos - start) {
        return -1;
    }
    const bool inside = start + position <= buffer->bytes.size();
    *ptr = pointer_to(inside ? start + position : Buffer::npos);
    return inside ? 0 : -1;
}

evbuffer_ptr evbuffer_search(evbuffer* buffer, const char* what, size_t len,
                             const evbuffer_ptr* start) {
    return evbuffer_search_range(buffer, what, len, start, nullptr);
}

evbuffer_ptr evbuffer_search_range(evbuffer* buffer, const char* what, size_t len,
                                   const evbuffer_ptr* start, const evbuffer_ptr* end) {
    const std::scoped_lock locked{buffer->lock};
    if (len == 0) {
        return pointer_to(offset_of(start));
    }
    return pointer_to(or_else(Buffer::npos, [&] {
        return buffer->bytes.find({what, len}, offset_of(start), offset_of(end, Buffer::npos));
    }));
}

evbuffer_ptr evbuffer_search_eol(evbuffer* buffer, evbuffer_ptr* start, size_t* eol_len_out,
                                 evbuffer_eol_style eol_style) {
    const std::scoped_lock locked{buffer->lock};
    const Buffer::Line line = evloom::libevent::find_line(*buffer, offset_of(start), eol_style);
    if (eol_len_out != nullptr) {
        *eol_len_out = line.terminator_length;
    }
    return pointer_to(line.length);
}

unsigned char* evbuffer_find(evbuffer* buffer, const unsigned char* what, size_t len) {
    const std::scoped_lock locked{buffer->lock};
    const ev_ssize_t found =
        evbuffer_search(buffer, reinterpret_cast<const char*>(what), len, nullptr).pos;
    unsigned char* front =
        found < 0 ? nullptr : evbuffer_pullup(buffer, found + static_cast<ev_ssize_t>(len));
    return front == nullptr ? nullptr : front + found;
}
