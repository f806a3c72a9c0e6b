// The calls that change a Buffer.

#include <evloom/net/buffer.hpp>

#include "net/buffer/segment.hpp"
#include "net/socket/system.hpp"

#include <evloom/net/error.hpp>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include <sys/stat.h>

namespace evloom::net {
namespace {

using detail::Chain;
using detail::Segment;

/// Up to this size, copying bytes is cheaper than another link in the chain.
constexpr std::size_t small_piece = 512;
/// With Chain::keep_messages(): the smallest block, and the most that is copied when a segment is
/// divided.
constexpr std::size_t message_block = 1024;
constexpr std::size_t message_piece = 2048;

Segment::Owned make_external(std::size_t size, Handler<>& release) {
    try {
        Segment::Owned segment = Segment::make(0);
        segment->size = size;
        segment->on_release = std::move(release);
        return segment;
    } catch (...) {
        release();
        throw;
    }
}

void fill(Segment& segment, std::string_view bytes) noexcept {
    char* end = segment.data + std::exchange(segment.size, segment.size + bytes.size());
    std::memcpy(end, bytes.data(), bytes.size());
}

} // namespace

Buffer::Buffer(Buffer&& other) noexcept {
    take_all(other);
    other.notify_observer(0, size_);
}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
    if (this != &other) {
        const std::size_t removed = size_;
        const std::size_t added = other.size_;
        remove(removed);
        take_all(other);
        other.notify_observer(0, added);
        notify_observer(added, removed);
    }
    return *this;
}

Buffer::~Buffer() {
    drop_reservation();
    remove(size_);
}

void Buffer::append(std::string_view bytes) {
    if (reserved_ != nullptr) [[unlikely]] {
        append_to_reservation(bytes);
        return;
    }
    copy_in(bytes);
    notify_observer(bytes.size(), 0);
}

[[gnu::noinline]] void Buffer::append_to_reservation(std::string_view bytes) {
    if (bytes.size() > reserved_->capacity) {
        drop_reservation();
        append(bytes);
    } else if (!bytes.empty()) {
        std::memmove(reserved_->data, bytes.data(), bytes.size());
        commit_in_place(bytes.size());
    }
}

void Buffer::prepend(std::string_view bytes) {
    Chain::prepend(*this, bytes);
}

[[gnu::noinline]] void Buffer::prepend_with_new_block(std::string_view bytes) {
    if (bytes.empty()) {
        return;
    }
    const std::size_t here = head_ == nullptr ? 0 : std::min(head_->room_before(), bytes.size());
    const std::string_view rest = bytes.substr(0, bytes.size() - here);
    const std::size_t after = head_ == nullptr ? block_size(0) : 0;
    Segment::Owned fresh = rest.empty() ? nullptr : Segment::make(block_size(rest.size()) + after);
    if (here > 0) {
        Chain::copy_to_front(*this, bytes.substr(rest.size()));
    }
    if (fresh) {
        // The bytes go to the end of the block, which leaves room for further prepends.
        fresh->data += fresh->capacity - after - rest.size();
        fill(*fresh, rest);
        push_front(fresh.release());
        front_changed();
    }
    notify_observer(bytes.size(), 0);
}

std::span<char> Buffer::reserve(std::size_t count) {
    count = std::max<std::size_t>(count, 1);
    if (const std::span<char> room = Chain::room(*this); room.size() >= count) {
        return room;
    }
    return Chain::reserve_block(*this, count);
}

std::span<char> Chain::reserve_block(Buffer& buffer, std::size_t count) {
    if (buffer.reserved_ == nullptr || buffer.reserved_->capacity < count) {
        buffer.drop_reservation();
        buffer.reserved_ = Segment::make(buffer.block_size(count)).release();
    }
    return {buffer.reserved_->data, buffer.reserved_->capacity};
}

void Buffer::commit(std::size_t count) {
    if (reserved_ != nullptr && copy_if_sparse(count)) {
        notify_observer(count, 0);
    } else {
        commit_in_place(count);
    }
}

void Buffer::commit_in_place(std::size_t count) {
    if (count > Chain::room(*this).size()) {
        throw std::length_error{"evloom: more bytes are committed than were reserved"};
    }
    if (count == 0) {
        drop_reservation();
    } else {
        Chain::commit_in_place(*this, count);
    }
}

// Moves a few bytes out of a large block, or a peer that sends single bytes would tie up a large
// block for each.
bool Buffer::copy_if_sparse(std::size_t count) noexcept {
    if (count > reserved_->capacity / 8 || reserved_->capacity <= small_piece) {
        return false;
    }
    try {
        copy_in({reserved_->data, count});
    } catch (const std::bad_alloc&) {
        return false;
    }
    drop_reservation();
    return true;
}

std::size_t Buffer::splice(Buffer& from, std::size_t count) {
    count = &from == this ? 0 : std::min(count, from.size_);
    if (count == 0) {
        return 0;
    }
    Segment& first = *from.head_;
    const std::size_t joinable = first.size - (keeps_messages_ ? 1 : 0);
    if (count <= std::min(joinable, small_piece) && !first.in_file() && !first.is_awaited() &&
        tail_ != nullptr && count <= tail_->room_after()) {
        copy_in({first.data, count});
        from.remove(count);
    } else if (count == from.size_) {
        take_all(from);
    } else {
        take_part(from, count);
    }
    from.notify_observer(0, count);
    notify_observer(count, 0);
    return count;
}

void Buffer::take_part(Buffer& from, std::size_t count) {
    const auto [divided, whole] = from.locate(count);
    const std::size_t rest = count - whole;
    const bool copies =
        rest > 0 && rest <= (keeps_messages_ ? message_piece : small_piece) && !divided->in_file();
    Segment::Owned last;
    if (copies) {
        Segment* before = whole == 0 ? tail_ : from.locate(whole - 1).segment;
        if (before == nullptr || rest > before->room_after()) {
            last = Segment::make(block_size(rest));
        }
    } else if (rest > 0) {
        last = divided->share(rest);
    }
    while (from.head_ != divided) {
        push_back(from.pop_front());
    }
    from.front_changed();
    if (last) {
        push_back(last.release());
    }
    if (copies) {
        fill(*tail_, {divided->data, rest});
        size_ += rest;
    }
    from.remove(rest);
}

void Buffer::splice_back(Buffer& from) noexcept {
    if (&from == this) {
        return;
    }
    const std::size_t count = from.size_;
    take_all(from);
    from.notify_observer(0, count);
    notify_observer(count, 0);
}

void Buffer::splice_front(Buffer& from) noexcept {
    if (&from == this) {
        return;
    }
    const std::size_t count = from.size_;
    from.take_all(*this);
    take_all(from);
    from.notify_observer(0, count);
    notify_observer(count, 0);
}

void Buffer::append_shared(const Buffer& from) {
    Buffer shares;
    for (Segment* segment = from.head_; segment != nullptr; segment = segment->next) {
        shares.push_back(segment->share(segment->size).release());
    }
    const std::size_t count = shares.size_;
    take_all(shares);
    notify_observer(count, 0);
}

void Buffer::append_borrowed(std::string_view bytes, Handler<> release) {
    append_external(make_external(bytes.size(), release).release(), bytes);
}

void Chain::append_reference(Buffer& buffer, std::string_view bytes, const Reference& reference) {
    Segment* segment = Segment::make(0).release();
    segment->reference = reference;
    buffer.append_external(segment, bytes);
}

void Buffer::append_external(Segment* segment, std::string_view bytes) noexcept {
    // A segment without a block is never written to.
    segment->data = const_cast<char*>(bytes.data());
    segment->size = bytes.size();
    if (bytes.empty()) {
        Segment::Release{}(segment);
    } else {
        push_back(segment);
        notify_observer(bytes.size(), 0);
    }
}

void Buffer::append_file(FileRange range, Handler<> release) {
    Segment::Owned segment = make_external(range.length, release);
    if (range.fd < 0 || range.length >= npos - size_) {
        throw_error(range.fd < 0 ? EBADF : EOVERFLOW, "cannot add a file to a buffer");
    }
    segment->fd = range.fd;
    segment->offset = range.offset;
    if (range.length > 0) {
        push_back(segment.release());
        notify_observer(range.length, 0);
    }
}

void Buffer::append_file(Descriptor file, std::uint64_t offset, std::size_t length) {
    struct stat status {};
    if (::fstat(file.get(), &status) != 0) {
        throw_error(errno, "cannot add a file to a buffer");
    }
    if (!S_ISREG(status.st_mode)) {
        throw_error(S_ISDIR(status.st_mode) ? EISDIR : EINVAL, "a buffer takes only regular files");
    }
    const auto file_size = static_cast<std::uint64_t>(status.st_size);
    if (offset > file_size || (length != npos && length > file_size - offset)) {
        throw std::system_error{Error::file_truncated, "evloom: cannot add a file to a buffer"};
    }
    const FileRange range{
        file.get(), offset,
        static_cast<std::size_t>(std::min<std::uint64_t>(length, file_size - offset))};
    append_file(range, [closed_with_handler = std::move(file)] {});
}

std::string_view Buffer::pull_up(std::size_t count) {
    count = std::min(count, size_);
    if (head_ != nullptr && count <= head_->size && !head_->in_file()) [[likely]] {
        return {head_->data, count};
    }
    return join_front(count);
}

[[gnu::noinline]] std::string_view Buffer::join_front(std::size_t count) {
    const std::string_view first = front();
    if (count <= first.size()) {
        return first.substr(0, count);
    }
    const std::size_t scanned = scanned_;
    const std::size_t missing = count - first.size();
    Segment::Owned joined;
    if (missing <= head_->room_after()) {
        copy({head_->data + first.size(), missing}, first.size());
        joined.reset(pop_front());
        remove(missing);
    } else {
        // The spare room keeps it linear to pull up everything again as more arrives.
        joined = Segment::make(count <= Segment::large ? block_size(count) : count + count / 2);
        copy({joined->data, count});
        remove(count);
    }
    joined->size = count;
    push_front(joined.release());
    scanned_ = scanned;
    return {head_->data, count};
}

void Buffer::drain(std::size_t count) noexcept {
    count = std::min(count, size_);
    if (count == size_) {
        drop_reservation();
    }
    remove(count);
    notify_observer(0, count);
}

std::size_t Buffer::read(std::span<char> to) {
    const std::size_t count = copy(to);
    drain(count);
    return count;
}

std::string Buffer::read_string(std::size_t count) {
    std::string bytes(std::min(count, size_), '\0');
    read(bytes);
    return bytes;
}

std::optional<std::string> Buffer::read_line(LineEnd end) {
    const std::optional<Line> line = find_line(end);
    if (!line) {
        return std::nullopt;
    }
    std::string text(line->length, '\0');
    copy(text);
    drain(line->length + line->terminator_length);
    return text;
}

[[gnu::always_inline]] inline std::size_t Buffer::block_size(std::size_t count) const noexcept {
    return std::max(count, keeps_messages_ ? message_block : 0);
}

void Buffer::push_back(Segment* segment) noexcept {
    segment->next = nullptr;
    (tail_ == nullptr ? head_ : tail_->next) = segment;
    tail_ = segment;
    size_ += segment->size;
    file_bytes_ += segment->in_file() ? segment->size : 0;
}

// Only for segments in memory.
void Buffer::push_front(Segment* segment) noexcept {
    segment->next = std::exchange(head_, segment);
    tail_ = tail_ == nullptr ? segment : tail_;
    size_ += segment->size;
}

Segment* Buffer::pop_front() noexcept {
    Segment* segment = std::exchange(head_, head_->next);
    tail_ = head_ == nullptr ? nullptr : tail_;
    size_ -= segment->size;
    file_bytes_ -= segment->in_file() ? segment->size : 0;
    return segment;
}

[[gnu::always_inline]] inline void Buffer::copy_in(std::string_view bytes) {
    if (bytes.empty()) {
        return;
    }
    if (tail_ == nullptr && bytes.size() <= Segment::large) {
        head_ = tail_ = Segment::make(block_size(bytes.size())).release();
    } else if (tail_ == nullptr || bytes.size() > tail_->room_after()) {
        copy_to_new_blocks(bytes);
        return;
    }
    size_ += bytes.size();
    fill(*tail_, bytes);
}

// For bytes that do not all fit into the tail.
void Buffer::copy_to_new_blocks(std::string_view bytes) {
    const std::size_t here = tail_ == nullptr ? 0 : tail_->room_after();
    const auto fill_tail = [&] {
        if (here > 0) {
            fill(*tail_, bytes.substr(0, here));
            size_ += here;
        }
    };
    // Blocks grow only as they are filled. Otherwise each short header between borrowed or shared
    // pieces would tie up a large one.
    const std::size_t grown =
        block_size(tail_ == nullptr ? 0 : std::min(2 * tail_->capacity, size_in_memory()));
    const auto take_block = [grown](std::string_view& rest) {
        Segment::Owned block =
            Segment::make(std::min(std::max(rest.size(), grown), Segment::large));
        fill(*block, rest.substr(0, block->capacity));
        rest.remove_prefix(block->size);
        return block;
    };

    std::string_view rest = bytes.substr(here);
    if (rest.size() <= Segment::large) {
        Segment::Owned block = take_block(rest);
        fill_tail();
        push_back(block.release());
    } else {
        Buffer blocks;
        while (!rest.empty()) {
            blocks.push_back(take_block(rest).release());
        }
        fill_tail();
        take_all(blocks);
    }
}

[[gnu::always_inline]] inline void Buffer::remove(std::size_t count) noexcept {
    cursor_ = {};
    scanned_ -= std::min(scanned_, count);
    while (count > 0 && count >= head_->size) {
        count -= head_->size;
        Segment::Release{}(pop_front());
        // libevent's programs may use the buffer when their memory is released.
        count = std::min(count, size_);
    }
    if (count > 0) {
        head_->advance(count);
        size_ -= count;
        file_bytes_ -= head_->in_file() ? count : 0;
    }
}

void Buffer::take_all(Buffer& from) noexcept {
    if (from.head_ == nullptr) {
        return;
    }
    (tail_ == nullptr ? head_ : tail_->next) = std::exchange(from.head_, nullptr);
    tail_ = std::exchange(from.tail_, nullptr);
    size_ += std::exchange(from.size_, 0);
    file_bytes_ += std::exchange(from.file_bytes_, 0);
    from.front_changed();
}

void Buffer::drop_reservation() noexcept {
    const Segment::Owned dropped{std::exchange(reserved_, nullptr)};
}

} // namespace evloom::net
