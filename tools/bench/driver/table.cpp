#include "driver/table.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <optional>
#include <ostream>
#include <sstream>

namespace bench {
namespace {

using Line = std::vector<std::string>;

std::string three_digits(double value) {
    std::ostringstream text;
    if (std::abs(value) >= 100) {
        text << std::llround(value);
    } else {
        text << std::setprecision(3) << value;
    }
    return text.str();
}

std::string with_unit(double value, Unit unit) {
    if (unit == Unit::rate) {
        return three_digits(1e6 / value) + "k/s";
    }
    if (unit != Unit::nanoseconds) {
        return three_digits(value) + (unit == Unit::bytes ? " B" : "");
    }
    if (std::abs(value) >= 1e6) {
        return three_digits(value / 1e6) + " ms";
    }
    return std::abs(value) >= 1e4 ? three_digits(value / 1e3) + " us" : three_digits(value) + " ns";
}

struct Verdict {
    std::string ratio = "-";
    std::string goal = "-";
    std::optional<bool> met{};
};

Verdict judge(const Row& row, const Contestant& contestant, const Results& results) {
    const Goal goal = goal_for(row, contestant);
    const auto* ours = results.samples(row.task, contestant.name, row.metric);
    if (!ours) {
        return {};
    }
    if (goal.limit) {
        return {.goal = "<= " + with_unit(*goal.limit, row.unit),
                .met = median(*ours) <= *goal.limit};
    }
    const auto* theirs = results.samples(rival_task(row), goal.rival, row.metric);
    if (!theirs) {
        return {};
    }
    const double ratio = median_ratio(*theirs, *ours);
    Verdict verdict{three_digits(ratio) + "x " + goal.rival};
    if (!goal.rival_backend.empty()) {
        verdict.ratio += " on " + goal.rival_backend;
    }
    if (goal.factor > 0) {
        verdict.goal = ">= " + three_digits(goal.factor) + "x";
        verdict.met = ratio >= goal.factor;
    }
    return verdict;
}

void print_lines(std::ostream& out, std::vector<Line> lines, Format format) {
    std::vector<std::size_t> widths(lines.front().size(), 3);
    for (const Line& line : lines) {
        for (std::size_t column = 0; column < line.size(); ++column) {
            widths[column] = std::max(widths[column], line[column].size());
        }
    }
    const bool markdown = format == Format::markdown;
    Line rule;
    for (const std::size_t width : widths) {
        rule.push_back(std::string(width - 1, '-') + (markdown && !rule.empty() ? ':' : '-'));
    }
    lines.insert(lines.begin() + 1, rule);

    for (const Line& line : lines) {
        out << (markdown ? "| " : "") << std::left;
        for (std::size_t column = 0; column < line.size(); ++column) {
            if (column > 0) {
                out << (markdown ? " | " : "  ") << std::right;
            }
            out << std::setw(static_cast<int>(widths[column])) << line[column];
        }
        out << (markdown ? " |\n" : "\n");
    }
}

} // namespace

void print_table(std::ostream& out, const std::vector<Row>& rows,
                 const std::vector<Contestant>& contestants, const Results& results,
                 Format format) {
    std::vector<Line> lines{{"workload"}};
    for (const Row& row : rows) {
        lines.push_back({row.title});
    }
    const auto add_cells = [&](std::size_t line, const Line& cells) {
        lines[line].insert(lines[line].end(), cells.begin(), cells.end());
    };

    for (const Contestant& contestant : contestants) {
        add_cells(0, {contestant.name});
        for (std::size_t line = 1; const Row& row : rows) {
            const auto* figures = results.samples(row.task, contestant.name, row.metric);
            add_cells(line++, {figures ? with_unit(median(*figures), row.unit) : "-"});
        }
    }

    std::ostringstream totals;
    for (const Contestant& contestant : contestants) {
        if (!contestant.ours) {
            continue;
        }
        add_cells(0, {contestant.name + " is", "goal", "met"});
        int goals = 0;
        int met = 0;
        for (std::size_t line = 1; const Row& row : rows) {
            const Verdict verdict = judge(row, contestant, results);
            const char* answer = "-";
            if (verdict.met) {
                answer = *verdict.met ? "yes" : "NO";
                met += static_cast<int>(*verdict.met);
                ++goals;
            }
            add_cells(line++, {verdict.ratio, verdict.goal, answer});
        }
        totals << '\n' << contestant.name << " meets " << met << " of " << goals << " goals.\n";
    }
    print_lines(out, lines, format);
    out << totals.str();
}

} // namespace bench
