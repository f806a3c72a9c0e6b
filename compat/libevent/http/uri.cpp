#include "compat/libevent/http/uri.hpp"

#include "compat/libevent/common/log.hpp"
#include "net/http/syntax.hpp"

#include <optional>

#include <arpa/inet.h>

namespace evloom::libevent::http {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

/// Whether it has only unreserved characters, sub-delimiters and `others`. With a percent sign
/// among those, it may have escapes.
bool is_made_of(std::string_view text, std::string_view others) noexcept {
    static constexpr wire::LettersDigitsAnd usual{"-._~!$&'()*+,;="};
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char letter = text[at];
        if ((!usual.has(letter) && others.find(letter) == nowhere) ||
            (letter == '%' && !wire::escaped_byte(text.substr(at)))) {
            return false;
        }
    }
    return true;
}

bool is_scheme(std::string_view text, unsigned) noexcept {
    static constexpr wire::LettersDigitsAnd allowed{"+-."};
    return !text.empty() && lower_case(text[0]) >= 'a' && allowed.has_all(text);
}

bool is_userinfo(std::string_view text, unsigned) noexcept {
    return is_made_of(text, "%:");
}

/// What stands between brackets: an IPv6 address, or one of a future version.
bool is_ip_literal(std::string_view text) noexcept {
    if (text.starts_with('v')) {
        const std::size_t dot = text.find_first_not_of("0123456789abcdefABCDEF", 1);
        return dot != nowhere && dot > 1 && text[dot] == '.' && is_made_of(text.substr(dot), ":");
    }
    std::array<char, INET6_ADDRSTRLEN> copy{};
    in6_addr address{};
    return text.copy(copy.data(), copy.size() - 1) == text.size() &&
           ::inet_pton(AF_INET6, copy.data(), &address) == 1;
}

bool is_uri_host(std::string_view text, unsigned) noexcept {
    return text.starts_with('[') && text.ends_with(']')
               ? is_ip_literal(text.substr(1, text.size() - 2))
               : is_made_of(text, "%");
}

bool is_lax(unsigned flags) noexcept {
    return (flags & EVHTTP_URI_NONCONFORMANT) != 0;
}

bool is_path(std::string_view text, unsigned flags) noexcept {
    return is_lax(flags) ? text.find('?') == nowhere && text.find('#') == nowhere
                         : is_made_of(text, "%:@/");
}

bool is_fragment(std::string_view text, unsigned flags) noexcept {
    return is_lax(flags) || is_made_of(text, "%:@/?");
}

bool is_query(std::string_view text, unsigned flags) noexcept {
    return is_fragment(text, flags) && text.find('#') == nowhere;
}

using PartCheck = bool (*)(std::string_view text, unsigned flags) noexcept;

bool take_part(Text& part, std::string_view text, PartCheck check, unsigned flags) {
    if (!check(text, flags)) {
        return false;
    }
    part = copy_of(text);
    return true;
}

/// Moves what follows the first `mark`, if there is one, from `text` to `part`.
bool take_tail(Text& part, std::string_view& text, char mark, PartCheck check, unsigned flags) {
    const std::size_t at = text.find(mark);
    return at == nowhere ||
           take_part(part, std::exchange(text, text.substr(0, at)).substr(at + 1), check, flags);
}

bool take_authority(evhttp_uri& uri, std::string_view text) {
    if (text.find('@') != nowhere &&
        !take_part(uri.userinfo, wire::take_until(text, '@'), is_userinfo, 0)) {
        return false;
    }
    const std::size_t colon = text.find_last_not_of("0123456789");
    if (colon != nowhere && text[colon] == ':') {
        const std::string_view digits = text.substr(colon + 1);
        std::uint64_t port = 0;
        if (!digits.empty() && (!parse_number(digits, port) || port > 65535)) {
            return false;
        }
        uri.port = digits.empty() ? -1 : static_cast<int>(port);
        text = text.substr(0, colon);
    }
    return take_part(uri.host, text, is_uri_host, 0);
}

bool take_parts(evhttp_uri& uri, std::string_view text) {
    if (!take_tail(uri.fragment, text, '#', is_fragment, uri.flags) ||
        !take_tail(uri.query, text, '?', is_query, uri.flags)) {
        return false;
    }
    if (text.substr(0, text.find('/')).find(':') != nowhere &&
        !take_part(uri.scheme, wire::take_until(text, ':'), is_scheme, 0)) {
        return false;
    }
    if (text.starts_with("//")) {
        const std::size_t end = std::min(text.find('/', 2), text.size());
        if (!take_authority(uri, text.substr(2, end - 2))) {
            return false;
        }
        text.remove_prefix(end);
    }
    return take_part(uri.path, text, is_path, uri.flags);
}

int set_part(Text& part, const char* text, PartCheck check, unsigned flags) {
    if (text == nullptr) {
        part.reset();
        return 0;
    }
    return or_else(-1, [&] { return take_part(part, text, check, flags) ? 0 : -1; });
}

std::optional<std::pmr::string> joined(const evhttp_uri& uri) {
    std::pmr::string text = new_string();
    const auto add = [&](std::string_view before, const Text& part, std::string_view after) {
        if (part) {
            text.append(before).append(part.get()).append(after);
        }
    };
    add("", uri.scheme, ":");
    if (uri.host) {
        if (const std::string_view path = or_empty(uri.path.get());
            !path.empty() && !path.starts_with('/')) {
            return std::nullopt;
        }
        text += "//";
        add("", uri.userinfo, "@");
        text += uri.host.get();
        if (uri.port >= 0) {
            text.append(":").append(std::to_string(uri.port));
        }
    }
    add("", uri.path, "");
    add("?", uri.query, "");
    add("#", uri.fragment, "");
    return text;
}

} // namespace
} // namespace evloom::libevent::http

using namespace evloom::libevent;
using namespace evloom::libevent::http;

std::unique_ptr<evhttp_uri> evhttp_uri::parse(std::string_view text, unsigned flags) {
    auto uri = std::make_unique<evhttp_uri>();
    uri->flags = flags;
    return take_parts(*uri, text) ? std::move(uri) : nullptr;
}

std::unique_ptr<evhttp_uri> evhttp_uri::parse_authority(std::string_view text) {
    auto uri = std::make_unique<evhttp_uri>();
    uri->path = copy_of("");
    return take_authority(*uri, text.substr(0, text.find_first_of("/?#"))) ? std::move(uri)
                                                                           : nullptr;
}

evhttp_uri* evhttp_uri_new() {
    return or_else<evhttp_uri*>(nullptr, [] { return new evhttp_uri; });
}

evhttp_uri* evhttp_uri_parse_with_flags(const char* source_uri, unsigned flags) {
    return or_else<evhttp_uri*>(nullptr,
                                [&] { return evhttp_uri::parse(source_uri, flags).release(); });
}

evhttp_uri* evhttp_uri_parse(const char* source_uri) {
    return evhttp_uri_parse_with_flags(source_uri, 0);
}

void evhttp_uri_free(evhttp_uri* uri) {
    delete uri;
}

char* evhttp_uri_join(evhttp_uri* uri, char* buf, size_t limit) {
    if (uri == nullptr || buf == nullptr) {
        return nullptr;
    }
    return or_else<char*>(nullptr, [&]() -> char* {
        const auto text = joined(*uri);
        if (!text || text->size() >= limit) {
            return nullptr;
        }
        buf[text->copy(buf, limit)] = '\0';
        return buf;
    });
}

void evhttp_uri_set_flags(evhttp_uri* uri, unsigned flags) {
    uri->flags = flags;
}

int evhttp_uri_get_port(const evhttp_uri* uri) {
    return uri->port;
}

int evhttp_uri_set_port(evhttp_uri* uri, int port) {
    if (port < -1) {
        return -1;
    }
    uri->port = port;
    return 0;
}

const char* evhttp_uri_get_scheme(const evhttp_uri* uri) {
    return uri->scheme.get();
}

int evhttp_uri_set_scheme(evhttp_uri* uri, const char* scheme) {
    return set_part(uri->scheme, scheme, is_scheme, uri->flags);
}

const char* evhttp_uri_get_userinfo(const evhttp_uri* uri) {
    return uri->userinfo.get();
}

int evhttp_uri_set_userinfo(evhttp_uri* uri, const char* userinfo) {
    return set_part(uri->userinfo, userinfo, is_userinfo, uri->flags);
}

const char* evhttp_uri_get_host(const evhttp_uri* uri) {
    return uri->host.get();
}

int evhttp_uri_set_host(evhttp_uri* uri, const char* host) {
    return set_part(uri->host, host, is_uri_host, uri->flags);
}

const char* evhttp_uri_get_path(const evhttp_uri* uri) {
    return uri->path.get();
}

int evhttp_uri_set_path(evhttp_uri* uri, const char* path) {
    return set_part(uri->path, path, is_path, uri->flags);
}

const char* evhttp_uri_get_query(const evhttp_uri* uri) {
    return uri->query.get();
}

int evhttp_uri_set_query(evhttp_uri* uri, const char* query) {
    return set_part(uri->query, query, is_query, uri->flags);
}

const char* evhttp_uri_get_fragment(const evhttp_uri* uri) {
    return uri->fragment.get();
}

int evhttp_uri_set_fragment(evhttp_uri* uri, const char* fragment) {
    return set_part(uri->fragment, fragment, is_fragment, uri->flags);
}
