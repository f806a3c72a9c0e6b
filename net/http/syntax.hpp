#pragma once

// The small pieces of RFC 9110's grammar.

#include <evloom/detail/ascii.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace evloom::net::http::wire {

/// A set of characters.
class LettersDigitsAnd {
public:
    constexpr explicit LettersDigitsAnd(std::string_view others) noexcept {
        constexpr std::string_view usual =
            "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
        for (const std::string_view set : {usual, others}) {
            for (const char letter : set) {
                table_[static_cast<unsigned char>(letter)] = true;
            }
        }
    }

    bool has(char letter) const noexcept { return table_[static_cast<unsigned char>(letter)]; }
    bool has_all(std::string_view text) const noexcept {
        return std::ranges::all_of(text, [this](char letter) { return has(letter); });
    }

private:
    std::array<bool, 256> table_{};
};

inline constexpr LettersDigitsAnd token_characters{"!#$%&'*+-.^_`|~"};

inline bool is_token(std::string_view text) noexcept {
    return !text.empty() && token_characters.has_all(text);
}

/// Whether `text` has only the characters of a host and a port.
inline bool is_host(std::string_view text) noexcept {
    static constexpr LettersDigitsAnd allowed{"!$%&'()*+,-.:;=[]_~"};
    return allowed.has_all(text);
}

/// The order of a set of names.
struct LessIgnoringCase {
    using is_transparent = void; // NOLINT(readability-identifier-naming)

    bool operator()(std::string_view a, std::string_view b) const noexcept {
        return std::ranges::lexicographical_compare(
            a, b, [](char x, char y) { return lower_case(x) < lower_case(y); });
    }
};

inline bool is_http_scheme(std::string_view scheme) noexcept {
    return equal_ignoring_case(scheme, "http") || equal_ignoring_case(scheme, "https");
}

inline bool is_digit(char letter) noexcept {
    return letter >= '0' && letter <= '9';
}

inline bool is_control(char letter) noexcept {
    return static_cast<unsigned char>(letter) < ' ' || letter == '\x7f';
}

inline bool is_blank(char letter) noexcept {
    return letter == ' ' || letter == '\t';
}

/// Whether `text` has no control character at all. It looks at eight bytes at a time.
inline bool is_printable(std::string_view text) noexcept {
    constexpr std::uint64_t ones = 0x0101'0101'0101'0101;
    if (text.size() < sizeof ones) {
        return std::ranges::none_of(text, is_control);
    }
    // A byte below a space borrows its top bit, and so does DEL once it has been turned into 0.
    const auto controls_at = [text](std::size_t at) {
        std::uint64_t word = 0;
        std::memcpy(&word, text.data() + at, sizeof word);
        return ((word - ones * ' ') | ((word ^ (ones * 0x7f)) - ones)) & ~word & (ones << 7);
    };
    const std::size_t last = text.size() - sizeof ones;
    for (std::size_t at = 0; at < last; at += sizeof ones) {
        if (controls_at(at) != 0) {
            return false;
        }
    }
    return controls_at(last) == 0;
}

/// Whether `text` has no CR, LF or NUL, and so cannot end its line early.
inline bool fits_in_line(std::string_view text) noexcept {
    return is_printable(text) ||
           text.find_first_of(std::string_view{"\r\n\0", 3}) == std::string_view::npos;
}

/// Whether `text` has no control character other than tab, as RFC 9110 demands of a field's value.
inline bool is_field_value(std::string_view text) noexcept {
    return is_printable(text) || std::ranges::none_of(text, [](char letter) {
               return is_control(letter) && letter != '\t';
           });
}

inline std::string_view without_blanks(std::string_view text) noexcept {
    while (!text.empty() && is_blank(text.front())) {
        text.remove_prefix(1);
    }
    while (!text.empty() && is_blank(text.back())) {
        text.remove_suffix(1);
    }
    return text;
}

/// Removes from `text` what precedes the first `separator`, and the separator. Returns that first
/// part.
inline std::string_view take_until(std::string_view& text, char separator) noexcept {
    const std::string_view first = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(first.size() + 1, text.size()));
    return first;
}

/// Removes a line and its LF or CRLF from `text`, and returns the line.
inline std::string_view take_line(std::string_view& text) noexcept {
    std::string_view line = take_until(text, '\n');
    line.remove_suffix(line.ends_with('\r') ? 1 : 0);
    return line;
}

/// 11 for "HTTP/1.1", and likewise for any two digits.
inline std::optional<int> parse_version(std::string_view text) noexcept {
    if (text.size() != 8 || !text.starts_with("HTTP/") || !is_digit(text[5]) || text[6] != '.' ||
        !is_digit(text[7])) {
        return std::nullopt;
    }
    return 10 * (text[5] - '0') + (text[7] - '0');
}

/// Whether a comma-separated list has this element.
inline bool list_has(std::string_view list, std::string_view token) noexcept {
    while (!list.empty()) {
        if (equal_ignoring_case(without_blanks(take_until(list, ',')), token)) {
            return true;
        }
    }
    return false;
}

/// Whether the field's value must be a list of tokens.
inline bool lists_connection_options(std::string_view name) noexcept {
    return equal_ignoring_case(name, "Connection") || equal_ignoring_case(name, "Proxy-Connection");
}

/// Whether an element of a Transfer-Encoding changes the body.
inline bool is_real_coding(std::string_view coding) noexcept {
    return !coding.empty() && !equal_ignoring_case(coding, "identity");
}

/// Whether the last element of a Transfer-Encoding is "chunked".
inline bool ends_in_chunked(std::string_view list) noexcept {
    return equal_ignoring_case(without_blanks(list.substr(list.rfind(',') + 1)), "chunked");
}

/// What a percent sign and two digits at the start of `text` stand for.
inline std::optional<char> escaped_byte(std::string_view text) noexcept {
    std::uint64_t code = 0;
    if (text.size() < 3 || text.front() != '%' || !parse_number(text.substr(1, 2), code, 16)) {
        return std::nullopt;
    }
    return static_cast<char>(code);
}

template <typename String>
void append_escape(String& to, char byte) {
    constexpr std::string_view digits = "0123456789ABCDEF";
    const auto code = static_cast<unsigned char>(byte);
    to += {'%', digits[code / 16], digits[code % 16]};
}

/// Appends `text` with its escapes decoded. Returns false if a broken one had to stay as it is.
template <typename String>
bool append_decoded(String& to, std::string_view text, char plus) {
    bool valid = true;
    for (std::size_t at = 0; at < text.size(); ++at) {
        if (text[at] != '%') {
            to += text[at] == '+' ? plus : text[at];
        } else if (const std::optional<char> byte = escaped_byte(text.substr(at))) {
            to += *byte;
            at += 2;
        } else {
            to += '%';
            valid = false;
        }
    }
    return valid;
}

} // namespace evloom::net::http::wire
