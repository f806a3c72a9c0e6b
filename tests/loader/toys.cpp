#include "tests/loader/toys.hpp"

#include <fstream>
#include <sstream>
#include <stdexcept>

namespace evloom::test {

std::string read_file(const std::string& path) {
    std::ostringstream bytes;
    if (!(bytes << std::ifstream{path, std::ios::binary}.rdbuf())) {
        throw std::runtime_error{"cannot read " + path};
    }
    return bytes.str();
}

std::string toy_bytes(const std::string& toy) {
    return read_file(EVLOOM_TOY_FOLDER "/" + toy + ".so");
}

std::string add_toy(const TempFolder& folder, const std::string& toy) {
    return folder.write(toy + ".so", toy_bytes(toy));
}

} // namespace evloom::test
