#pragma once

#include "driver/catalogue.hpp"
#include "driver/results.hpp"

#include <iosfwd>
#include <vector>

namespace bench {

enum class Format { text, markdown };

/// Prints each row's figures and, for each of our contestants, its ratio and any missed goal.
void print_table(std::ostream& out, const std::vector<Row>& rows,
                 const std::vector<Contestant>& contestants, const Results& results, Format format);

} // namespace bench
