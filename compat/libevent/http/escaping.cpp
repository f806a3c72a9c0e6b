#include "compat/libevent/http/escaping.hpp"

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/http/interface.hpp"
#include "net/http/syntax.hpp"

namespace evloom::libevent::http {
namespace {

std::pmr::string percent_encoded(std::string_view text, bool space_to_plus) {
    static constexpr wire::LettersDigitsAnd unreserved{"-._~"};
    std::pmr::string encoded = new_string();
    for (const char letter : text) {
        if (unreserved.has(letter)) {
            encoded += letter;
        } else if (letter == ' ' && space_to_plus) {
            encoded += '+';
        } else {
            wire::append_escape(encoded, letter);
        }
    }
    return encoded;
}

/// What `make` returns, for the program to free.
template <typename Make>
char* hand_over(Make make) {
    return or_else<char*>(nullptr, [&] { return duplicate(make()); });
}

} // namespace

std::pmr::string percent_decoded(std::string_view text, char plus) {
    std::pmr::string decoded = new_string();
    decoded.reserve(text.size());
    wire::append_decoded(decoded, text, plus);
    return decoded;
}

std::pmr::string html_escaped(std::string_view text) {
    constexpr std::string_view special = "<>\"'&";
    constexpr std::array<std::string_view, 5> entities{"&lt;", "&gt;", "&quot;", "&#039;", "&amp;"};
    std::pmr::string escaped = new_string();
    for (const char& letter : text) {
        const std::size_t found = special.find(letter);
        escaped += found < entities.size() ? entities[found] : std::string_view{&letter, 1};
    }
    return escaped;
}

} // namespace evloom::libevent::http

using namespace evloom::libevent::http;

char* evhttp_uriencode(const char* str, ev_ssize_t size, int space_to_plus) {
    const std::string_view text =
        size < 0 ? str : std::string_view{str, static_cast<std::size_t>(size)};
    return hand_over([&] { return percent_encoded(text, space_to_plus != 0); });
}

char* evhttp_encode_uri(const char* str) {
    return evhttp_uriencode(str, -1, 0);
}

char* evhttp_uridecode(const char* uri, int decode_plus, size_t* size_out) {
    return hand_over([&] {
        std::pmr::string decoded = percent_decoded(uri, decode_plus != 0 ? ' ' : '+');
        if (size_out != nullptr) {
            *size_out = decoded.size();
        }
        return decoded;
    });
}

char* evhttp_decode_uri(const char* uri) {
    const std::string_view text = uri;
    const std::string_view path = text.substr(0, text.find('?'));
    return hand_over([&] {
        return percent_decoded(path, '+') + percent_decoded(text.substr(path.size()), ' ');
    });
}

char* evhttp_htmlescape(const char* html) {
    return html == nullptr ? nullptr : hand_over([&] { return html_escaped(html); });
}
