#pragma once

// Names and addresses as people type them.

#include <algorithm>
#include <string>
#include <string_view>

namespace evloom::net {

inline std::string_view trimmed(std::string_view text) noexcept {
    constexpr std::string_view spaces = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
    return text.substr(0, text.find_last_not_of(spaces) + 1);
}

/// Of the ASCII letters only, whatever the locale.
inline char lower_case(char letter) noexcept {
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

inline std::string lower_case(std::string text) {
    for (char& letter : text) {
        letter = lower_case(letter);
    }
    return text;
}

inline std::string_view without_final_dot(std::string_view name) noexcept {
    name.remove_suffix(name.ends_with('.') ? 1 : 0);
    return name;
}

} // namespace evloom::net
