#pragma once

#include <string>

namespace evloom::test {

/// Lines in which a piece that is lost, doubled, out of place or of another seed shows.
inline std::string pattern(std::size_t size, std::size_t seed = 0) {
    std::string bytes;
    while (bytes.size() < size) {
        bytes += std::to_string(seed) + ':' + std::to_string(bytes.size());
        bytes += " and so on, up to the size that was asked for\n";
    }
    bytes.resize(size);
    return bytes;
}

} // namespace evloom::test
