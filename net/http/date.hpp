#pragma once

#include <evloom/export.hpp>

#include <ctime>
#include <optional>
#include <string>
#include <string_view>

namespace evloom::net::http::wire {

/// Such as "Sun, 06 Nov 1994 08:49:37 GMT".
std::string format_date(std::time_t time);
/// The same for the present. It lasts until the next call on this thread.
EVLOOM_API std::string_view current_date() noexcept;
/// Takes that form, and the two obsolete ones of RFC 9110.
std::optional<std::time_t> parse_date(std::string_view text);

} // namespace evloom::net::http::wire
