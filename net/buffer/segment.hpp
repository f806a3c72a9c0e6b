#pragma once

#include <evloom/net/buffer.hpp>
#include <evloom/net/handler.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <memory_resource>
#include <span>

namespace evloom::net::detail {

/// How evbuffer tells its program that borrowed memory is free. Unlike a Handler it takes no
/// allocation.
struct Reference {
    void (*release)(const Segment& segment) noexcept = nullptr;
    // The arguments for the function above.
    void (*cleanup)(const void* data, std::size_t size, void* context) = nullptr;
    void* context = nullptr;
};

/// Has all threads take new segments from `memory`, which must never end, and keep none of those
/// for reuse. Null restores the default. Not while another thread uses a Buffer.
EVLOOM_API void set_segment_memory(std::pmr::memory_resource* memory) noexcept;

/// A link of a Buffer's chain, where it is never empty. Its bytes follow it in the same block, or
/// are the caller's memory, part of a file, or part of another segment.
struct Segment {
    /// The largest block that is kept for reuse, and the piece in which streams and files are read.
    static constexpr std::size_t large = 64 * 1024;

    struct Release {
        void operator()(Segment* segment) const noexcept;
    };
    using Owned = std::unique_ptr<Segment, Release>;

    /// An empty segment with room for at least `capacity` bytes.
    static Owned make(std::size_t capacity);
    /// Another segment for the first `count` bytes of this one.
    Owned share(std::size_t count);

    bool in_file() const noexcept { return fd >= 0; }
    /// Whether a callback is due when the segment's bytes are no longer needed.
    bool is_awaited() const noexcept { return on_release || reference.release != nullptr; }
    char* block() noexcept { return reinterpret_cast<char*>(this + 1); }

    std::size_t room_after() noexcept {
        return capacity == 0 ? 0 : capacity - static_cast<std::size_t>(data - block()) - size;
    }

    /// Bytes that were drained here may still be in use through a share.
    std::size_t room_before() noexcept {
        return capacity == 0 || owners.load(std::memory_order_acquire) > 1
                   ? 0
                   : static_cast<std::size_t>(data - block());
    }

    void advance(std::size_t count) noexcept {
        size -= count;
        offset += count;
        if (!in_file()) {
            data += count;
        }
    }

    Segment* next = nullptr;
    char* data = nullptr;
    std::size_t size = 0;
    /// The size of the block; 0 if the bytes are elsewhere.
    std::size_t capacity = 0;
    /// The segment that keeps the bytes alive, if that is another one.
    Owned source;
    Handler<> on_release;
    Reference reference;
    /// Where the block goes back to; null for the thread's cache.
    std::pmr::memory_resource* memory = nullptr;
    /// The offset in the file, or from the start of borrowed memory.
    std::uint64_t offset = 0;
    int fd = -1;
    /// Atomic, because buffers that share bytes may go to different threads.
    std::atomic<unsigned> owners{1};
};

/// The inside of a Buffer, for system calls, and for evbuffer, which shows its programs the
/// segments.
struct Chain {
    static Segment* head(const Buffer& buffer) noexcept { return buffer.head_; }
    static Segment* tail(const Buffer& buffer) noexcept { return buffer.tail_; }
    /// The block that is reserved, and not in the chain yet.
    static Segment* reserved(const Buffer& buffer) noexcept { return buffer.reserved_; }

    /// Has short pieces that are copied in join one segment, and segments that are moved in stay
    /// apart, as in libevent. That matters where each segment is sent as a datagram.
    static void keep_messages(Buffer& buffer) noexcept { buffer.keeps_messages_ = true; }

    /// What Buffer::commit() would take its bytes from.
    static std::span<char> room(const Buffer& buffer) noexcept {
        return room_of(buffer.reserved_ != nullptr ? buffer.reserved_ : buffer.tail_);
    }

    static std::span<char> room_of(Segment* segment) noexcept {
        return segment == nullptr ? std::span<char>{}
                                  : std::span{segment->data + segment->size, segment->room_after()};
    }

    /// Reserves a block, whatever room the tail has.
    EVLOOM_API static std::span<char> reserve_block(Buffer& buffer, std::size_t count);

    /// Buffer::prepend(), which as a call into another library would be slower than libevent's.
    static void prepend(Buffer& buffer, std::string_view bytes) {
        if (buffer.head_ == nullptr || bytes.empty() || bytes.size() > buffer.head_->room_before())
            [[unlikely]] {
            buffer.prepend_with_new_block(bytes);
            return;
        }
        copy_to_front(buffer, bytes);
        buffer.notify_observer(bytes.size(), 0);
    }

    /// Buffer::commit_in_place() likewise, for a count from 1 to the size of the room.
    static void commit_in_place(Buffer& buffer, std::size_t count) noexcept {
        if (buffer.reserved_ == nullptr) {
            commit_to_tail(buffer, count);
            return;
        }
        buffer.reserved_->size = count;
        buffer.push_back(std::exchange(buffer.reserved_, nullptr));
        buffer.notify_observer(count, 0);
    }

    /// The same for the room of the tail. A reserved block stays reserved.
    static void commit_to_tail(Buffer& buffer, std::size_t count) noexcept {
        buffer.tail_->size += count;
        buffer.size_ += count;
        buffer.notify_observer(count, 0);
    }

    /// Buffer::append_borrowed(), except that nothing is called if it throws.
    EVLOOM_API static void append_reference(Buffer& buffer, std::string_view bytes,
                                            const Reference& reference);

    /// Prepends bytes that fit into the room before the first segment's data.
    static void copy_to_front(Buffer& buffer, std::string_view bytes) noexcept {
        Segment& head = *buffer.head_;
        head.data -= bytes.size();
        head.size += bytes.size();
        buffer.size_ += bytes.size();
        buffer.front_changed();
        std::memcpy(head.data, bytes.data(), bytes.size());
    }

    /// Forgets the results of searches, for a caller that may write to the bytes.
    static void expose(const Buffer& buffer) noexcept { buffer.scanned_ = 0; }
};

} // namespace evloom::net::detail
