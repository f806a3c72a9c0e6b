#pragma once

#include "net/dns/reply.hpp"

#include <array>

namespace evloom::net::dns {

/// Random numbers from the kernel, fetched many at a time. A forked child must discard them.
class RandomNumbers {
public:
    /// Throws std::system_error.
    std::uint16_t next();

private:
    std::array<std::uint16_t, 128> numbers_{};
    std::size_t left_ = 0;
};

/// What a message from the server means for a question.
enum class Match { unrelated, answer, ask_over_tcp };

/// A question as it is sent.
class Message {
public:
    struct Style {
        bool edns;
        bool random_case;
        /// As in ResolverOptions.
        bool lenient;
    };

    /// The name must be valid. Throws std::system_error.
    Message(std::uint16_t drawn, std::string_view name, RecordType type, Style style,
            RandomNumbers& random);

    std::string_view bytes() const noexcept { return {bytes_.data(), size_}; }
    /// For a reply that has a whole header, with this message's identifier.
    Match match(std::string_view reply) const noexcept;

    const std::uint16_t identifier;

private:
    /// Room for the header, the longest question, and an EDNS record.
    std::array<char, 12 + 259 + 11> bytes_;
    std::size_t size_ = 0;
    /// The size of the name, the type and the class.
    std::size_t question_size_ = 0;
    Style style_;
};

} // namespace evloom::net::dns
