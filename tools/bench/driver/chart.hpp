#pragma once

#include <iosfwd>

namespace bench {

/// Draws the headline ratios as SVG. It takes them from the Markdown tables in `page`, so that the
/// chart and the tables cannot disagree. Throws std::runtime_error if a row is not there.
void draw_chart(std::istream& page, std::ostream& out);

} // namespace bench
