#include "compat/libevent/http/key_values.hpp"

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/http/escaping.hpp"
#include "compat/libevent/http/uri.hpp"
#include "net/http/syntax.hpp"

namespace evloom::libevent::http {
namespace {

evkeyval* find_pair(const evkeyvalq& list, std::string_view key) noexcept {
    evkeyval* pair = list.tqh_first;
    while (pair != nullptr && !equal_ignoring_case(pair->key, key)) {
        pair = pair->next.tqe_next;
    }
    return pair;
}

void remove_pair(evkeyvalq& list, evkeyval* pair) noexcept {
    TAILQ_REMOVE(&list, pair, next);
    release(pair->key);
    release(pair->value);
    release(pair);
}

// Unlike the native API, libevent leaves keys encoded and insists on an equals sign.
bool add_arguments(evkeyvalq& list, std::string_view query) {
    while (!query.empty()) {
        const std::string_view argument = wire::take_until(query, '&');
        const std::size_t equals = argument.find('=');
        if (equals == 0 || equals == std::string_view::npos) {
            return false;
        }
        add_pair(list, argument.substr(0, equals),
                 percent_decoded(argument.substr(equals + 1), ' '));
    }
    return true;
}

} // namespace

void add_pair(evkeyvalq& list, std::string_view key, std::string_view value) {
    Text own_key = copy_of(key);
    Text own_value = copy_of(value);
    auto* pair = ::new (Hooked::operator new(sizeof(evkeyval)))
        evkeyval{{}, own_key.release(), own_value.release()};
    TAILQ_INSERT_TAIL(&list, pair, next);
}

void remove_all(evkeyvalq& list, const char* key) noexcept {
    while (evhttp_remove_header(&list, key) == 0) {
    }
}

bool header_has(const evkeyvalq& list, const char* key, std::string_view token) noexcept {
    return wire::list_has(or_empty(evhttp_find_header(&list, key)), token);
}

} // namespace evloom::libevent::http

using namespace evloom::libevent;
using namespace evloom::libevent::http;

const char* evhttp_find_header(const evkeyvalq* headers, const char* key) {
    const evkeyval* pair = find_pair(*headers, key);
    return pair != nullptr ? pair->value : nullptr;
}

int evhttp_add_header(evkeyvalq* headers, const char* key, const char* value) {
    if (key == nullptr || value == nullptr || !wire::fits_in_line(key) ||
        !wire::fits_in_line(value)) {
        return -1;
    }
    return or_else(-1, [&] {
        add_pair(*headers, key, value);
        return 0;
    });
}

int evhttp_remove_header(evkeyvalq* headers, const char* key) {
    evkeyval* pair = find_pair(*headers, key);
    if (pair == nullptr) {
        return -1;
    }
    remove_pair(*headers, pair);
    return 0;
}

void evhttp_clear_headers(evkeyvalq* headers) {
    while (headers->tqh_first != nullptr) {
        remove_pair(*headers, headers->tqh_first);
    }
}

int evhttp_parse_query_str(const char* uri, evkeyvalq* headers) {
    TAILQ_INIT(headers);
    if (or_else(false, [&] { return add_arguments(*headers, or_empty(uri)); })) {
        return 0;
    }
    evhttp_clear_headers(headers);
    return -1;
}

int evhttp_parse_query(const char* uri, evkeyvalq* headers) {
    const std::unique_ptr<evhttp_uri> parsed{evhttp_uri_parse(uri)};
    const int result = evhttp_parse_query_str(parsed ? parsed->query.get() : nullptr, headers);
    return parsed ? result : -1;
}
