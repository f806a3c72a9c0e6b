#pragma once

#include "tools/evinfo/survey.hpp"

#include <iosfwd>

namespace evloom::evinfo {

void print_text(std::ostream& out, const Survey& survey);

/// Bytes that are not UTF-8 become U+FFFD, so the result is always valid JSON.
void print_json(std::ostream& out, const Survey& survey);

} // namespace evloom::evinfo
