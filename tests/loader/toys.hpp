#pragma once

#include "tests/support/temp_folder.hpp"

#include <string>

namespace evloom::test {

std::string read_file(const std::string& path);

/// The contents of one of the plugins that tests/loader/CMakeLists.txt builds from toy_plugin.c.
std::string toy_bytes(const std::string& toy);

/// Copies such a plugin into a folder, and returns its path there.
std::string add_toy(const TempFolder& folder, const std::string& toy);

} // namespace evloom::test
