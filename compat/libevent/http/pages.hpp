#pragma once

// What a server says by itself, in libevent's words.

#include "compat/libevent/http/interface.hpp"

#include <string_view>

namespace evloom::libevent::http {

std::string_view phrase_for(int status) noexcept;
void send_not_found(evhttp_request& request);

} // namespace evloom::libevent::http
