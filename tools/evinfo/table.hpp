#pragma once

#include <iosfwd>
#include <string>
#include <vector>

namespace evloom::evinfo {

using Row = std::vector<std::string>;

/// Keeps file names and variables from breaking the layout or driving the terminal.
std::string printable(std::string text);

/// Prints an empty line and then the rows. The last cell of a row may be of any length.
void print_table(std::ostream& out, const std::vector<Row>& rows);

} // namespace evloom::evinfo
