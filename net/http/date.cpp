// strftime and strptime would name days and months in the language of the host's locale.

#include "net/http/date.hpp"

#include <array>
#include <cstdio>
#include <iomanip>
#include <sstream>

namespace evloom::net::http::wire {
namespace {

constexpr std::size_t date_size = std::string_view{"Sun, 06 Nov 1994 08:49:37 GMT"}.size();
using DateText = std::array<char, 80>;

DateText text_of(std::time_t time) noexcept {
    std::tm parts{};
    ::gmtime_r(&time, &parts);
    DateText text{};
    std::snprintf(text.data(), text.size(), "%.3s, %02d %.3s %04d %02d:%02d:%02d GMT",
                  &"SunMonTueWedThuFriSat"[3 * parts.tm_wday], parts.tm_mday,
                  &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * parts.tm_mon], parts.tm_year + 1900,
                  parts.tm_hour, parts.tm_min, parts.tm_sec);
    return text;
}

} // namespace

std::string format_date(std::time_t time) {
    return {text_of(time).data(), date_size};
}

std::string_view current_date() noexcept {
    thread_local struct {
        std::time_t second = -1;
        DateText text{};
    } cache;
    if (const std::time_t now = std::time(nullptr); now != cache.second) {
        cache = {now, text_of(now)};
    }
    return {cache.text.data(), date_size};
}

std::optional<std::time_t> parse_date(std::string_view text) {
    for (const char* format : {"%a, %d %b %Y %T GMT", "%a, %d-%b-%y %T GMT", "%a %b %d %T %Y"}) {
        // get_time() does not complain of a text that ends early, so this one ends in a mark.
        std::istringstream stream{std::string{text} + '$'};
        stream.imbue(std::locale::classic());
        std::tm parts{};
        if (stream >> std::get_time(&parts, format) && stream.get() == '$') {
            return ::timegm(&parts);
        }
    }
    return std::nullopt;
}

} // namespace evloom::net::http::wire
