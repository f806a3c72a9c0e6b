#include "tools/evinfo/table.hpp"

#include <algorithm>
#include <ostream>

namespace evloom::evinfo {

std::string printable(std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
    return text;
}

void print_table(std::ostream& out, const std::vector<Row>& rows) {
    std::vector<std::size_t> widths;
    for (const Row& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (std::size_t column = 0; column + 1 < row.size(); ++column) {
            widths[column] = std::max(widths[column], row[column].size());
        }
    }
    out << '\n';
    for (const Row& row : rows) {
        for (std::size_t column = 0; column + 1 < row.size(); ++column) {
            out << printable(row[column])
                << std::string(widths[column] - row[column].size() + 2, ' ');
        }
        out << printable(row.back()) << '\n';
    }
}

} // namespace evloom::evinfo
