#include <evloom/net/error.hpp>
#include <evloom/net/http_log.hpp>

#include "net/http/date.hpp"
#include "net/http/syntax.hpp"

namespace evloom::net::http {
namespace {

void append_quoted(std::string& line, std::string_view text) {
    line += " \"";
    for (const char letter : text.empty() ? "-" : text) {
        const auto code = static_cast<unsigned char>(letter);
        if (wire::is_control(letter) || code > '~' || letter == '"' || letter == '\\') {
            constexpr std::string_view digits = "0123456789ABCDEF";
            line += {'\\', 'x', digits[code / 16], digits[code % 16]};
        } else {
            line += letter;
        }
    }
    line += '"';
}

int logged_status(const RequestRecord& record) noexcept {
    const std::error_code error = record.error;
    if (record.delivered || !error) {
        return record.status;
    }
    if (error.category() == http_category() && error != Error::client_left) {
        return status_for(static_cast<Error>(error.value()));
    }
    if (error == net::Error::file_truncated || error == std::errc::io_error) {
        return 500;
    }
    // 499 is what nginx logs for a client that has left.
    const bool cut = error == std::errc::operation_canceled ||
                     error == std::errc::not_enough_memory ||
                     error == std::errc::too_many_files_open;
    return cut ? 503 : 499;
}

} // namespace

std::string combined_log_line(const RequestRecord& record) {
    // The client chooses the path of its Unix socket, so that stays out of the unquoted field.
    const Address::Family family = record.peer.family();
    const bool has_ip = family == Address::Family::ipv4 || family == Address::Family::ipv6;
    std::string line = has_ip ? record.peer.host() : "-";

    // From "Sun, 06 Nov 1994 08:49:37 GMT" to "06/Nov/1994:08:49:37".
    const auto seconds = std::chrono::floor<std::chrono::seconds>(record.began.time_since_epoch());
    std::string date = wire::format_date(seconds.count()).substr(5, 20);
    date[2] = date[6] = '/';
    date[11] = ':';
    line += " - - [" + date + " +0000]";

    std::string request = record.method + (record.target.empty() ? "" : " ") + record.target;
    if (record.version != 0) {
        request += " HTTP/" + std::to_string(record.version / 10) + '.' +
                   std::to_string(record.version % 10);
    }
    append_quoted(line, request);
    line += ' ' + std::to_string(logged_status(record));
    line += ' ' + std::to_string(record.body_bytes_sent);
    append_quoted(line, record.headers.get("Referer").value_or(""));
    append_quoted(line, record.headers.get("User-Agent").value_or(""));
    return line;
}

} // namespace evloom::net::http
