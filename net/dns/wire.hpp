#pragma once

// The format of DNS messages (RFC 1035), for the resolver and for the server side of evdns.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace evloom::net::dns {

inline constexpr std::uint16_t internet_class = 1;

enum class Section { question, answer, authority, additional };

struct Header {
    static constexpr std::size_t size = 12;

    // The parts of `flags`.
    static constexpr unsigned response = 0x8000;
    static constexpr unsigned opcode = 0x7800;
    static constexpr unsigned authoritative = 0x0400;
    static constexpr unsigned truncated = 0x0200;
    static constexpr unsigned recursion_desired = 0x0100;
    static constexpr unsigned recursion_available = 0x0080;
    static constexpr unsigned checking_disabled = 0x0010;
    static constexpr unsigned response_code = 0x000f;

    /// The message must have at least `size` bytes.
    static Header of(std::string_view message) noexcept;

    bool has(unsigned mask) const noexcept { return (flags & mask) != 0; }
    unsigned count(Section section) const noexcept {
        return counts[static_cast<std::size_t>(section)];
    }

    std::uint16_t identifier = 0;
    std::uint16_t flags = 0;
    std::array<std::uint16_t, 4> counts{};
};

/// A name without compression: each label after its length, without the final zero.
class Labels {
public:
    /// From "a.example" or "a.example."; "" and "." are the root. Returns nothing if a label is
    /// empty or has over 63 bytes, or if the name has over 253.
    static std::optional<Labels> of(std::string_view text) noexcept;

    /// Returns false if the label is empty or does not fit.
    bool append(std::string_view label) noexcept;
    std::string_view bytes() const noexcept { return {bytes_.data(), size_}; }
    /// The labels with dots between them. Special bytes are escaped as in a zone file.
    std::string text() const;

private:
    std::array<char, 254> bytes_;
    std::size_t size_ = 0;
};

/// Writes the bytes of a Labels with dots between the labels, no escapes, and a final NUL. `text`
/// must have room for one byte more than `labels` has.
void spell(std::string_view labels, char* text) noexcept;

/// What a MessageReader throws.
struct Malformed {};

struct ReceivedRecord;

/// Reads a message, or a part of a message, from front to back. Throws Malformed.
class MessageReader {
public:
    explicit MessageReader(std::string_view message) noexcept : message_{message}, rest_{message} {}

    bool empty() const noexcept { return rest_.empty(); }
    std::size_t size() const noexcept { return rest_.size(); }

    std::string_view bytes(std::size_t count) {
        if (count > rest_.size()) {
            throw Malformed{};
        }
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(count);
        return taken;
    }

    template <typename Number>
    Number number() {
        std::uint32_t value = 0;
        for (const char byte : bytes(sizeof(Number))) {
            value = value << 8U | static_cast<unsigned char>(byte);
        }
        return static_cast<Number>(value);
    }

    Header header() { return Header::of(bytes(Header::size)); }
    Labels name();
    ReceivedRecord record();

private:
    std::string_view message_;
    std::string_view rest_;
};

struct RecordFields {
    std::uint16_t type;
    std::uint16_t record_class;
    std::uint32_t ttl;
};

struct ReceivedRecord {
    Labels owner;
    RecordFields fields;
    MessageReader data;
};

/// Writes a message, section by section. Each entry is written whole or not at all. Names are the
/// bytes of a Labels, and must outlive the writer.
class MessageWriter {
public:
    /// The size limit of a message over UDP without EDNS.
    static constexpr std::size_t largest_message = 512;

    /// `buffer` has from Header::size to `largest_message` bytes.
    explicit MessageWriter(std::span<char> buffer) noexcept : buffer_{buffer} {}

    void question(std::string_view name, std::uint16_t type, std::uint16_t record_class) noexcept;
    /// With `data_is_name`, the data is a name, which is compressed.
    void record(Section section, std::string_view owner, const RecordFields& fields,
                std::string_view data, bool data_is_name = false) noexcept;
    /// Returns the message. It has the TC flag if an entry did not fit.
    std::string_view finish(std::uint16_t identifier, unsigned flags) noexcept;

private:
    /// The end of a name, which later names can point to.
    struct Suffix {
        const char* labels;
        std::uint16_t size;
        std::uint16_t offset;
    };

    void put_number_at(std::size_t at, std::size_t value) noexcept;
    void put_bytes(std::string_view data) noexcept;
    void put_number(std::size_t value) noexcept;
    void put_name(std::string_view labels) noexcept;
    void commit(Section section) noexcept;

    std::span<char> buffer_;
    std::size_t size_ = Header::size;
    std::size_t committed_ = Header::size;
    bool full_ = false;
    std::array<std::size_t, 4> counts_{};
    /// A label takes at least two bytes.
    std::array<Suffix, largest_message / 2> suffixes_;
    std::size_t suffix_count_ = 0;
};

} // namespace evloom::net::dns
