#include "driver/chart.hpp"

#include "driver/catalogue.hpp"

#include <algorithm>
#include <cmath>
#include <istream>
#include <map>
#include <sstream>

namespace bench {
namespace {

struct Headline {
    const char* row;
    const char* label;
};

constexpr Headline headlines[] = {
    {"write.toggle", "write interest on and off"},
    {"async", "one of 10,000 async watchers"},
    {"lateness.median", "lateness of a 100 µs timer"},
    {"http.pipelined.libevent", "HTTP server, pipelined"},
    {"stream.16k.libevent", "buffered echo, 16 KiB"},
    {"timers.100k.mean", "100,000 timers"},
    {"http.hello.libevent", "HTTP server"},
    {"stream.64.libevent", "buffered echo, 64 B"},
    {"tls.64", "TLS echo, 64 B"},
    {"echo", "TCP echo on bare watchers"},
    {"programs.nghttpd", "nghttpd, unchanged"},
    {"programs.memcached", "memcached, unchanged"},
    {"dns.client", "DNS look-ups in a burst"},
    {"dns.lone", "DNS look-ups one at a time"},
    {"loop.life", "making a loop"},
    {"programs.start.time", "starting a minimal C program"},
};

struct Series {
    const char* column;
    const char* label;
    const char* colour;
};

// These colours and the text's grey can be read on white and on black.
constexpr Series all_series[] = {{"evloom", "native API", "#2f81f7"},
                                 {"libev-drop-in", "libev drop-in", "#2da44e"},
                                 {"libevent-drop-in", "libevent drop-in", "#d4820a"}};

constexpr int chart_width = 820;
constexpr int bar_pitch = 13;
constexpr int bars_top = 74;

/// The axis is logarithmic.
long place_of(double ratio) {
    return 400 + std::lround(54 * std::log2(std::clamp(ratio, 0.125, 100.0)));
}

/// A row's cells, by the heads of their columns.
using Cells = std::map<std::string, std::string>;

std::map<std::string, Cells> read_rows(std::istream& page) {
    std::map<std::string, Cells> rows;
    std::vector<std::string> heads;
    for (std::string line; std::getline(page, line);) {
        std::vector<std::string> texts;
        std::istringstream parts{line.starts_with('|') ? line.substr(1) : ""};
        for (std::string text; std::getline(parts >> std::ws, text, '|');) {
            texts.push_back(text.substr(0, text.find_last_not_of(' ') + 1));
        }
        if (heads.empty() || texts.empty()) {
            heads = texts;
        }
        for (std::size_t column = 0; column < std::min(texts.size(), heads.size()); ++column) {
            rows[texts.front()].emplace(heads[column], texts[column]);
        }
    }
    return rows;
}

void draw_text(std::ostream& out, long x, long y, const char* anchor, const std::string& text) {
    out << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "'>" << text
        << "</text>\n";
}

void draw_box(std::ostream& out, long x, long y, long width, long height, const char* colour) {
    out << "<rect x='" << x << "' y='" << y << "' width='" << width << "' height='" << height
        << "' fill='" << colour << "'/>\n";
}

/// Returns where the next group begins.
long draw_group(std::ostream& out, const char* label, Cells& cells, long top) {
    long y = top;
    for (const Series& series : all_series) {
        const std::string& cell = cells[series.column];
        const std::size_t open = cell.find('(');
        if (open == std::string::npos) {
            continue;
        }
        const std::string ratio = cell.substr(open + 1, cell.find('x', open) - open - 1);
        const long end = place_of(std::stod(ratio));
        const long one = place_of(1);
        draw_box(out, std::min(end, one), y, std::max(std::abs(end - one), 2L), bar_pitch - 2,
                 series.colour);
        std::string text = ratio + "×";
        if (cells["against"] == "epoll") {
            text += " raw epoll";
        } else if (&series == all_series) {
            text += " " + cells["against"];
        }
        draw_text(out, std::max(end, one) + 6, y + 10, "start", text);
        y += bar_pitch;
    }
    draw_text(out, 230, (top + y) / 2 + 3, "end", label);
    return std::max(y, top + bar_pitch) + 10;
}

} // namespace

void draw_chart(std::istream& page, std::ostream& out) {
    const std::vector<Row> catalogue = all_rows();
    auto rows = read_rows(page);
    std::ostringstream bars;
    long bottom = bars_top;
    for (const auto& [id, label] : headlines) {
        const auto row = std::ranges::find(catalogue, id, &Row::id);
        if (row == catalogue.end() || !rows.contains(row->title)) {
            throw std::runtime_error{std::string{"no table has the row "} + id};
        }
        bottom = draw_group(bars, label, rows[row->title], bottom);
    }

    out << "<svg xmlns='http://www.w3.org/2000/svg' width='" << chart_width << "' height='"
        << bottom + 26 << "' font-family='sans-serif' font-size='12' fill='#747d88'>\n"
        << "<title>evloom's speed against its peers</title>\n<g font-size='14'>\n";
    draw_text(
        out, chart_width / 2, 20, "middle",
        "Speed against the peer named; a drop-in against its original. Left of 1× is slower.");
    out << "</g>\n";
    for (long x = 240; const Series& series : all_series) {
        draw_box(out, x, 38, 11, 11, series.colour);
        draw_text(out, x + 16, 48, "start", series.label);
        x += 125;
    }
    for (const char* tick : {"0.25", "0.5", "1", "2", "4", "8", "16", "32", "64"}) {
        const double ratio = std::stod(tick);
        out << "<g opacity='" << (ratio == 1 ? 1 : 0.2) << "'>";
        draw_box(out, place_of(ratio), bars_top - 8, 1, bottom - bars_top + 8, "#747d88");
        out << "</g>\n";
        draw_text(out, place_of(ratio), bottom + 16, "middle", std::string{tick} + "×");
    }
    out << bars.str() << "</svg>\n";
}

} // namespace bench
