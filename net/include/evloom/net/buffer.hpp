#pragma once

#include <evloom/descriptor.hpp>
#include <evloom/export.hpp>
#include <evloom/net/handler.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace evloom::net {

namespace detail {
struct Chain;
struct Segment;
} // namespace detail

/// What ends a line.
enum class LineEnd : std::uint8_t {
    /// LF, together with a CR just before it.
    lf_or_crlf,
    crlf,
    lf,
    nul,
    /// Any run of CR and LF, as far as it has arrived.
    any,
};

/// A queue of bytes, kept as a chain of segments. An empty one holds no memory.
///
/// A buffer belongs to one thread at a time. A view of its bytes lasts until the next call that is
/// not const. A count or an offset past the end means the end. A call that throws std::bad_alloc
/// leaves the contents as they were.
///
/// A file segment is read into memory, piece by piece, only when something looks at its bytes. That
/// call throws std::system_error if the file cannot be read.
class EVLOOM_API Buffer {
public:
    static constexpr std::size_t npos = static_cast<std::size_t>(-1);

    /// Is told of each change in size, as the last thing that the call does. When bytes move
    /// between two buffers, both are complete before either observer is told.
    class Observer {
    public:
        virtual void buffer_changed(Buffer& buffer, std::size_t added,
                                    std::size_t removed) noexcept = 0;

    protected:
        ~Observer() = default;
    };

    struct Line {
        /// The offset at which the terminator starts.
        std::size_t length;
        std::size_t terminator_length;
    };

    struct FileRange {
        int fd;
        std::uint64_t offset;
        std::size_t length;
    };

    Buffer() noexcept = default;
    explicit Buffer(std::string_view bytes) { append(bytes); }
    /// Only the bytes move: each buffer keeps its observer.
    Buffer(Buffer&& other) noexcept;
    Buffer& operator=(Buffer&& other) noexcept;
    ~Buffer();

    std::size_t size() const noexcept { return size_; }
    bool empty() const noexcept { return size_ == 0; }
    /// size() without the file segments.
    std::size_t size_in_memory() const noexcept { return size_ - file_bytes_; }

    /// There is one observer, or none. The buffer of a Stream has the stream as its observer.
    void set_observer(Observer* observer) noexcept { observer_ = observer; }

    // Adding

    void append(std::string_view bytes);
    void prepend(std::string_view bytes);

    /// Room for at least `count` bytes in one piece. It lasts until the next call that is not
    /// const. An append() that fits goes there, and so needs no memory.
    std::span<char> reserve(std::size_t count);
    /// Appends the first `count` bytes of that room, and gives up the rest. It pays to reserve
    /// generously: a few bytes in a large room are moved to a small one. Throws std::length_error
    /// if `count` is more than was reserved.
    void commit(std::size_t count);
    /// The same, but the bytes stay where they were written.
    void commit_in_place(std::size_t count);

    /// Moves the first `count` bytes of another buffer to the end of this one, and returns how many
    /// there were. Only small pieces are copied.
    std::size_t splice(Buffer& from, std::size_t count = npos);
    /// These move all of another buffer to the end or the front of this one, and copy nothing.
    void splice_back(Buffer& from) noexcept;
    void splice_front(Buffer& from) noexcept;
    /// Appends the bytes of another buffer, which keeps them too. The two share the memory.
    void append_shared(const Buffer& from);

    /// Appends the caller's memory, which must not change until `release` is called. That happens
    /// once, when no buffer needs the bytes any more or this call throws. `release` must not throw
    /// or use the buffer.
    void append_borrowed(std::string_view bytes, Handler<> release = {});
    /// Appends part of a regular file, which a socket sends with sendfile. `fd` must stay open
    /// until `release` is called, as above. Its position is not used.
    void append_file(FileRange range, Handler<> release);
    /// The same for a file that the buffer is to close; by default, all of it. Throws
    /// std::system_error if it is not a regular file, or is shorter than the range.
    void append_file(Descriptor file, std::uint64_t offset = 0, std::size_t length = npos);

    // Reading and searching

    /// The first segment; empty only if the buffer is.
    std::string_view front() const;
    /// Fills `pieces` with the segments that hold `count` bytes from `offset`, as far as they fit.
    /// Returns how many it filled.
    std::size_t peek(std::span<std::string_view> pieces, std::size_t offset = 0,
                     std::size_t count = npos) const;
    /// Makes the first `count` bytes contiguous. They are copied only if they are not.
    std::string_view pull_up(std::size_t count = npos);
    /// Copies bytes from `offset`, and returns how many.
    std::size_t copy(std::span<char> to, std::size_t offset = 0) const;
    std::string to_string() const;

    /// The offset of the first `needle` that lies within [from, to), or npos.
    std::size_t find(std::string_view needle, std::size_t from = 0, std::size_t to = npos) const;
    /// find() for data that trickles in: starts at `progress`, and advances it past what need not
    /// be searched again. Set it to 0 at first, and after removing bytes.
    std::size_t find_resuming(std::string_view needle, std::size_t& progress) const;
    /// The first line end at or after `from`. Asking again as data arrives looks only at what is
    /// new.
    std::optional<Line> find_line(LineEnd end = LineEnd::lf_or_crlf, std::size_t from = 0) const;

    // Removing

    void drain(std::size_t count) noexcept;
    void clear() noexcept { drain(npos); }
    /// copy() and drain().
    std::size_t read(std::span<char> to);
    std::string read_string(std::size_t count = npos);
    /// Removes a whole line, and returns it without its terminator.
    std::optional<std::string> read_line(LineEnd end = LineEnd::lf_or_crlf);

private:
    friend detail::Chain;
    using Segment = detail::Segment;

    /// A segment, and the offset of its first byte.
    struct Position {
        Segment* segment = nullptr;
        std::size_t start = 0;
    };

    Position locate(std::size_t offset) const noexcept;
    std::size_t peek_part(std::span<std::string_view> pieces, std::size_t offset,
                          std::size_t count) const;
    std::size_t copy_pieces(std::span<char> to, std::size_t offset) const;
    void divide(Segment& segment, std::size_t count) const;
    std::string_view bytes_of(Segment& segment) const;
    template <typename Visitor>
    void visit(std::size_t from, std::size_t to, Visitor visitor) const;
    std::size_t find_across_segments(std::string_view needle, std::size_t from,
                                     std::size_t to) const;
    std::size_t find_line_byte(LineEnd end, std::size_t from) const;
    template <typename Search>
    std::size_t find_byte(std::size_t from, Search search) const;

    std::size_t block_size(std::size_t count) const noexcept;
    void push_back(Segment* segment) noexcept;
    void push_front(Segment* segment) noexcept;
    Segment* pop_front() noexcept;
    void append_external(Segment* segment, std::string_view bytes) noexcept;
    void append_to_reservation(std::string_view bytes);
    void prepend_with_new_block(std::string_view bytes);
    std::string_view join_front(std::size_t count);
    void copy_in(std::string_view bytes);
    void copy_to_new_blocks(std::string_view bytes);
    void remove(std::size_t count) noexcept;
    void take_all(Buffer& from) noexcept;
    void take_part(Buffer& from, std::size_t count);
    bool copy_if_sparse(std::size_t count) noexcept;
    void drop_reservation() noexcept;
    void front_changed() noexcept {
        cursor_ = {};
        scanned_ = 0;
    }
    void notify_observer(std::size_t added, std::size_t removed) noexcept {
        if (observer_ != nullptr && (added > 0 || removed > 0)) {
            observer_->buffer_changed(*this, added, removed);
        }
    }

    Segment* head_ = nullptr;
    std::size_t size_ = 0;
    Observer* observer_ = nullptr;
    /// Reserved, and not in the chain yet.
    Segment* reserved_ = nullptr;
    // Reading a file segment splits it.
    mutable Segment* tail_ = nullptr;
    mutable std::size_t file_bytes_ = 0;
    /// Where the last access ended, so that the next one need not walk the chain.
    mutable Position cursor_;
    /// No line end of the kind `scanned_for_` is complete before this offset.
    mutable std::size_t scanned_ = 0;
    mutable LineEnd scanned_for_ = LineEnd::lf_or_crlf;
    /// See Chain::keep_messages().
    bool keeps_messages_ = false;
};

} // namespace evloom::net
