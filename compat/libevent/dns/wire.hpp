#pragma once

// The messages of the server side, as RFC 1035 has them.

#include <array>
#include <cstdint>
#include <memory_resource>
#include <optional>
#include <string_view>
#include <vector>

namespace evloom::libevent::dns {

/// A name without compression: each label after its length, without the final zero.
class Labels {
public:
    /// From "a.example" or "a.example."; "" and "." are the root. Nothing if a label is empty or
    /// has over 63 bytes, or the name over 253.
    static std::optional<Labels> of(std::string_view text) noexcept;

    /// False if it does not fit.
    bool append(std::string_view label) noexcept;
    std::string_view bytes() const noexcept { return {bytes_.data(), size_}; }

private:
    std::array<char, 254> bytes_;
    std::size_t size_ = 0;
};

/// Writes the bytes of Labels with dots between them and a NUL, into one byte more than they have.
void spell(std::string_view labels, char* text) noexcept;

/// A request, and the records of the reply to it.
class Transaction {
public:
    static constexpr std::size_t largest_reply = 512;
    using Datagram = std::array<char, largest_reply>;

    struct Question {
        /// Of Labels.
        std::string_view name;
        std::uint16_t type;
        std::uint16_t record_class;
    };

    struct Record {
        /// 0 to 2: answer, authority, additional.
        int section;
        std::uint16_t type;
        std::uint16_t record_class;
        std::uint32_t ttl;
        /// The bytes of Labels if `data_is_name`.
        std::string_view data;
        bool data_is_name = false;
    };

    explicit Transaction(std::pmr::memory_resource* upstream) noexcept
        : memory_{room_.data(), room_.size(), upstream} {}

    /// False unless the message is a request with questions, all well formed and free of NUL bytes.
    bool read_request(std::string_view message);
    /// Those of the request's that a reply repeats: RD and CD.
    std::uint16_t flags() const noexcept { return flags_; }
    const std::pmr::vector<Question>& questions() const noexcept { return questions_; }

    /// Copies the name and the data.
    void add(const Labels& owner, Record record);
    /// As many whole records as fit, with the TC flag if that is not all.
    std::string_view write_reply(std::uint16_t flags, Datagram& datagram) const noexcept;

    /// Lasts as long as the transaction.
    std::pmr::memory_resource& memory() noexcept { return memory_; }

private:
    struct OwnedRecord : Record {
        std::string_view owner;
    };

    std::string_view keep(std::string_view bytes);

    std::array<char, 512> room_;
    std::pmr::monotonic_buffer_resource memory_;
    std::uint16_t identifier_ = 0;
    std::uint16_t flags_ = 0;
    std::pmr::vector<Question> questions_{&memory_};
    std::pmr::vector<OwnedRecord> records_{&memory_};
};

} // namespace evloom::libevent::dns
