// The calls that add bytes to an evbuffer.

#include "compat/libevent/buffer/evbuffer.hpp"
#include "compat/libevent/buffer/lent.hpp"
#include "compat/libevent/common/log.hpp"
#include "net/buffer/segment.hpp"

#include <algorithm>
#include <cerrno>
#include <memory>
#include <mutex>
#include <span>

#include <unistd.h>

using namespace evloom::libevent;
using evloom::net::detail::Chain;
using evloom::net::detail::Segment;

namespace {

/// No object is larger, so such a length is a negative number in disguise.
constexpr auto longest_piece = static_cast<std::size_t>(EV_SSIZE_MAX) / 2;

/// Programs keep pointers to what they have written, so it is never moved to a smaller block.
/// Blocks are chosen to fill up instead: they grow with the buffer, and one that was left half
/// empty is followed by one with room to spare.
[[gnu::noinline]] std::span<char> new_room(evloom::net::Buffer& bytes, std::size_t count) {
    const bool wasteful = Chain::room(bytes).size() > count / 2 && !bytes.empty();
    const std::size_t wanted =
        std::max(wasteful ? 2 * count : count, std::min(bytes.size_in_memory(), Segment::large));
    return or_else(std::span<char>{}, [&] { return bytes.reserve(wanted); });
}

/// Room in one piece; empty if there is no memory.
std::span<char> make_room(evloom::net::Buffer& bytes, std::size_t count) {
    const std::span<char> room = Chain::room(bytes);
    return room.size() >= count && !room.empty() ? room : new_room(bytes, count);
}

/// Returns what vsnprintf does, and adds the text if it fits. Its NUL stays behind it, where
/// programs count on finding it.
[[gnu::format(printf, 3, 0)]] int print_into(evloom::net::Buffer& bytes, std::span<char> room,
                                             const char* format, va_list arguments) {
    if (room.empty()) {
        return -1;
    }
    va_list copy;
    va_copy(copy, arguments);
    const int length = std::vsnprintf(room.data(), room.size(), format, copy);
    va_end(copy);
    if (length > 0 && static_cast<std::size_t>(length) < room.size()) {
        Chain::commit_in_place(bytes, static_cast<std::size_t>(length));
    }
    return length;
}

void clean_up_reference(const Segment& segment) noexcept {
    const auto drained = static_cast<std::size_t>(segment.offset);
    contained("the cleanup of a reference", [&] {
        segment.reference.cleanup(segment.data - drained, drained + segment.size,
                                  segment.reference.context);
    });
}

/// Programs add an empty reference to learn when the bytes before it are gone. No segment is empty,
/// so its cleanup follows that of the last segment.
[[gnu::noinline]] void add_empty_reference(evloom::net::Buffer& bytes, const void* data,
                                           evbuffer_ref_cleanup_cb cleanup, void* context) {
    if (bytes.empty()) {
        bytes.reserve(1);
    }
    Segment* last = bytes.empty() ? Chain::reserved(bytes) : Chain::tail(bytes);
    // Filled last, so that nothing is lost if there is no memory for the handler.
    const auto former = std::make_shared<evloom::net::Handler<>>();
    evloom::net::Handler<> both = [=] {
        if (*former) {
            (*former)();
        } else if (last->reference.release != nullptr) {
            last->reference.release(*last);
        }
        contained("the cleanup of a reference", [&] { cleanup(data, 0, context); });
    };
    *former = std::exchange(last->on_release, std::move(both));
}

/// The rest of the tail, and a block for what that cannot take.
[[gnu::noinline]] int reserve_two_extents(evloom::net::Buffer& bytes, std::span<char> first,
                                          std::size_t count, evbuffer_iovec* extents) {
    return or_else(-1, [&] {
        const std::span<char> second =
            Chain::reserve_block(bytes, std::max(count - first.size(),
                                                 std::min(bytes.size_in_memory(), Segment::large)));
        extents[0] = {first.data(), first.size()};
        extents[1] = {second.data(), second.size()};
        return 2;
    });
}

bool lies_in_room_of(Segment* segment, const evbuffer_iovec& extent) noexcept {
    const std::span<char> room = Chain::room_of(segment);
    return extent.iov_base == room.data() && extent.iov_len <= room.size();
}

} // namespace

int evbuffer_add(evbuffer* buf, const void* data, size_t datlen) {
    const evbuffer::Batch batch{*buf};
    if (buf->frozen_back) {
        return -1;
    }
    return zero_or_failure([&] {
        // In one piece, so that evbuffer_pullup() need not copy it.
        if (datlen > Segment::large) [[unlikely]] {
            buf->bytes.reserve(datlen);
        }
        buf->bytes.append({static_cast<const char*>(data), datlen});
    });
}

size_t evbuffer_add_iovec(evbuffer* buffer, evbuffer_iovec* vec, int n_vec) {
    const std::span pieces{vec, static_cast<std::size_t>(std::max(n_vec, 0))};
    std::size_t total = 0;
    for (const evbuffer_iovec& piece : pieces) {
        total = std::min(total + std::min(piece.iov_len, longest_piece), longest_piece);
    }
    const evbuffer::Hold hold{*buffer};
    if (total == 0 || make_room(buffer->bytes, total).empty()) {
        return 0;
    }
    std::size_t added = 0;
    for (const evbuffer_iovec& piece : pieces) {
        if (evbuffer_add(buffer, piece.iov_base, piece.iov_len) != 0) {
            break;
        }
        added += piece.iov_len;
    }
    return added;
}

int evbuffer_prepend(evbuffer* buf, const void* data, size_t size) {
    const evbuffer::Batch batch{*buf};
    if (size == 0 || buf->frozen_front) {
        return size == 0 ? 0 : -1;
    }
    return zero_or_failure([&] {
        Chain::prepend(buf->bytes, {static_cast<const char*>(data), size});
    });
}

int evbuffer_add_printf(evbuffer* buf, const char* fmt, ...) {
    va_list arguments;
    va_start(arguments, fmt);
    const int length = evbuffer_add_vprintf(buf, fmt, arguments);
    va_end(arguments);
    return length;
}

int evbuffer_add_vprintf(evbuffer* buf, const char* fmt, va_list ap) {
    const evbuffer::Batch batch{*buf};
    if (buf->frozen_back) {
        return -1;
    }
    // Text that does not fit is formatted twice, so a new block is one that most texts fit into.
    std::span<char> room = Chain::room(buf->bytes);
    if (room.size() < 64) {
        room = make_room(buf->bytes, 1024);
    }
    const int length = print_into(buf->bytes, room, fmt, ap);
    if (length < 0 || static_cast<std::size_t>(length) < room.size()) {
        return length;
    }
    room = make_room(buf->bytes, static_cast<std::size_t>(length) + 1);
    return print_into(buf->bytes, room, fmt, ap);
}

int evbuffer_expand(evbuffer* buf, size_t datlen) {
    const std::scoped_lock locked{buf->lock};
    return make_room(buf->bytes, datlen).empty() ? -1 : 0;
}

int evbuffer_reserve_space(evbuffer* buf, ev_ssize_t size, evbuffer_iovec* vec, int n_vec) {
    const std::scoped_lock locked{buf->lock};
    if (buf->frozen_back || n_vec < 1 || size < 0) {
        return -1;
    }
    if (size == 0 && n_vec > 1) {
        return 0;
    }
    const auto count = static_cast<std::size_t>(size);
    std::span<char> room = n_vec > 1 ? Chain::room_of(Chain::tail(buf->bytes)) : std::span<char>{};
    if (room.empty()) {
        room = make_room(buf->bytes, count);
    } else if (room.size() < count) {
        return reserve_two_extents(buf->bytes, room, count, vec);
    }
    if (room.empty()) {
        return -1;
    }
    vec[0] = {room.data(), room.size()};
    return 1;
}

int evbuffer_commit_space(evbuffer* buf, evbuffer_iovec* vec, int n_vecs) {
    const evbuffer::Batch batch{*buf};
    if (buf->frozen_back || n_vecs <= 0) {
        return buf->frozen_back ? -1 : 0;
    }
    const auto is_used = [](const evbuffer_iovec& extent) { return extent.iov_len > 0; };
    Segment* block = Chain::reserved(buf->bytes);
    Segment* first =
        block != nullptr && vec[0].iov_base == block->data ? block : Chain::tail(buf->bytes);
    const bool has_second = n_vecs > 1 && is_used(vec[1]);
    if (!lies_in_room_of(first, vec[0]) ||
        (has_second && (first == block || !lies_in_room_of(block, vec[1]))) ||
        (n_vecs > 2 && std::any_of(vec + 2, vec + n_vecs, is_used))) {
        return -1;
    }
    if (is_used(vec[0])) {
        first == block ? Chain::commit_in_place(buf->bytes, vec[0].iov_len)
                       : Chain::commit_to_tail(buf->bytes, vec[0].iov_len);
    }
    if (has_second) {
        Chain::commit_in_place(buf->bytes, vec[1].iov_len);
    }
    return 0;
}

int evbuffer_add_reference(evbuffer* outbuf, const void* data, size_t datlen,
                           evbuffer_ref_cleanup_cb cleanupfn, void* cleanupfn_arg) {
    const evbuffer::Batch batch{*outbuf};
    if (outbuf->frozen_back || datlen > longest_piece) {
        return -1;
    }
    return zero_or_failure([&] {
        if (datlen == 0 && cleanupfn != nullptr) [[unlikely]] {
            add_empty_reference(outbuf->bytes, data, cleanupfn, cleanupfn_arg);
            return;
        }
        Chain::append_reference(
            outbuf->bytes, {static_cast<const char*>(data), datlen},
            {cleanupfn != nullptr ? clean_up_reference : nullptr, cleanupfn, cleanupfn_arg});
    });
}

int evbuffer_add_buffer(evbuffer* outbuf, evbuffer* inbuf) {
    const evbuffer::Transfer transfer{*inbuf, *outbuf};
    if (inbuf->bytes.empty() || inbuf == outbuf) {
        return 0;
    }
    if (outbuf->frozen_back || inbuf->frozen_front) {
        return -1;
    }
    outbuf->bytes.splice_back(inbuf->bytes);
    return 0;
}

int evbuffer_prepend_buffer(evbuffer* dst, evbuffer* src) {
    const evbuffer::Transfer transfer{*src, *dst};
    if (src->bytes.empty() || src == dst) {
        return 0;
    }
    if (dst->frozen_front || src->frozen_front) {
        return -1;
    }
    dst->bytes.splice_front(src->bytes);
    return 0;
}

int evbuffer_add_buffer_reference(evbuffer* outbuf, evbuffer* inbuf) {
    const evbuffer::Transfer transfer{*inbuf, *outbuf};
    if (inbuf->bytes.empty()) {
        return 0;
    }
    if (outbuf->frozen_back || inbuf == outbuf || holds_lent_bytes(inbuf->bytes)) {
        return -1;
    }
    return zero_or_failure([&] {
        evloom::net::Buffer shares;
        shares.append_shared(inbuf->bytes);
        for (Segment* share = Chain::head(shares); share != nullptr; share = share->next) {
            share->reference = lent_by(nullptr);
        }
        outbuf->bytes.splice_back(shares);
    });
}

// Not read_some(), since a signal is to end a read that blocks.
int evbuffer_read(evbuffer* buffer, evutil_socket_t fd, int howmuch) {
    const evbuffer::Batch batch{*buffer};
    if (buffer->frozen_back) {
        return -1;
    }
    const std::size_t wanted =
        howmuch < 0 ? Segment::large : std::min(static_cast<std::size_t>(howmuch), Segment::large);
    return or_else(-1, [&] {
        const ssize_t count = ::read(fd, buffer->bytes.reserve(wanted).data(), wanted);
        const int error = errno;
        buffer->bytes.commit(count < 0 ? 0 : static_cast<std::size_t>(count));
        errno = error;
        return static_cast<int>(count);
    });
}
