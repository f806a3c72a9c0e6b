#pragma once

#include "compat/libevent/http/text.hpp"

namespace evloom::libevent::http {

/// `plus` is what a plus sign stands for. A broken escape stays as it is.
std::pmr::string percent_decoded(std::string_view text, char plus);
std::pmr::string html_escaped(std::string_view text);

} // namespace evloom::libevent::http
