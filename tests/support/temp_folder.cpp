#include "tests/support/temp_folder.hpp"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <unistd.h>

namespace evloom::test {

namespace fs = std::filesystem;

TempFolder::TempFolder() : path_{fs::canonical(fs::temp_directory_path()) / "evloom-XXXXXX"} {
    if (mkdtemp(path_.data()) == nullptr) {
        throw std::system_error{errno, std::generic_category(), "mkdtemp"};
    }
}

TempFolder::~TempFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
}

std::string TempFolder::write(const std::string& name, std::string_view content) const {
    const fs::path file = *this / name;
    fs::create_directories(file.parent_path());
    std::ofstream out;
    out.exceptions(std::ios::failbit | std::ios::badbit);
    out.open(file, std::ios::binary);
    out << content << std::flush;
    return file;
}

} // namespace evloom::test
