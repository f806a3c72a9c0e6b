#pragma once

#include <gtest/gtest.h>

#include <string_view>

namespace evloom::test {

inline testing::AssertionResult mentions(std::string_view text, std::string_view part) {
    const bool found = text.find(part) != std::string_view::npos;
    return testing::AssertionResult{found} << '"' << part << "\" is " << (found ? "" : "not ")
                                           << "in:\n"
                                           << text;
}

} // namespace evloom::test
