#pragma once

// The symbol tables of ELF files. On other systems nothing is found.

#include <cstdint>
#include <map>
#include <set>
#include <string>

namespace evloom::recorder {

/// Fills in the symbol of the function that starts at each address, static functions included.
/// Returns false if the file cannot be read.
bool find_functions(const std::string& path, std::map<std::uintptr_t, std::string>& symbols);

/// Whether the program, or a library that is loaded, takes one of these symbols from another
/// module. Only Linux has this function.
bool process_imports_any(std::set<std::string> names);

} // namespace evloom::recorder
