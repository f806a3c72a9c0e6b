#pragma once

#include <evloom/export.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace evloom::loader {

/// The parts of `text` between separators, trimmed, without the empty ones.
EVLOOM_API std::vector<std::string_view> split(std::string_view text, char separator);

template <typename Texts>
std::string join(const Texts& parts, std::string_view separator) {
    std::string text;
    for (const std::string_view part : parts) {
        text.append(text.empty() ? "" : separator).append(part);
    }
    return text;
}

/// Whether a list says nothing, which is the same as giving none.
bool is_blank_list(std::string_view text) noexcept;

/// Whether two names differ only in letter case, white space, hyphens and underscores.
EVLOOM_API bool same_name(std::string_view left, std::string_view right) noexcept;

/// A parsed list such as "io_uring,auto,-select". It refers to the text that it was made from.
class WishList {
public:
    struct Entry {
        std::string_view name;
        bool excluded;

        bool is_auto() const noexcept { return !excluded && same_name(name, "auto"); }
    };

    explicit WishList(std::string_view text);

    const std::vector<Entry>& entries() const noexcept { return entries_; }

    bool excludes(std::string_view name) const noexcept;
    /// Lower is more wanted, and all that "auto" stands for share one place. Nothing if the backend
    /// is left out or excluded.
    std::optional<std::size_t> place_of(std::string_view name) const noexcept;

private:
    std::vector<Entry> entries_;
};

} // namespace evloom::loader
