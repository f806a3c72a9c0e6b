#pragma once

// struct evkeyvalq, which holds headers and the arguments of queries. An entry, its key and its
// value are three blocks, since programs replace and free them one by one.

#include "compat/libevent/http/interface.hpp"

#include <string_view>

namespace evloom::libevent::http {

/// Appends an entry, whatever it holds. Throws std::bad_alloc.
void add_pair(evkeyvalq& list, std::string_view key, std::string_view value);
void remove_all(evkeyvalq& list, const char* key) noexcept;
/// Whether the first header of that name has `token` in its list.
bool header_has(const evkeyvalq& list, const char* key, std::string_view token) noexcept;

} // namespace evloom::libevent::http
