#pragma once

// Strings in the memory of event_set_mem_functions(). These functions throw std::bad_alloc.

#include "compat/libevent/common/memory.hpp"

#include <memory>
#include <string>
#include <utility>

namespace evloom::libevent::http {

struct ReleaseText {
    void operator()(char* text) const noexcept { release(text); }
};

/// A C string, or null.
using Text = std::unique_ptr<char, ReleaseText>;

inline Text copy_of(std::string_view text) {
    Text copy{duplicate(text)};
    return copy ? std::move(copy) : throw std::bad_alloc{};
}

/// For a field of a C struct. `text` may be a view of it.
inline void replace(char*& field, std::string_view text) {
    const Text former{std::exchange(field, copy_of(text).release())};
}

inline std::pmr::string new_string(std::string_view text = {}) {
    return std::pmr::string{text, hooked_memory()};
}

inline std::string_view or_empty(const char* text) noexcept {
    return text != nullptr ? text : "";
}

} // namespace evloom::libevent::http
