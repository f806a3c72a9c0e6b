#include "tests/compat/traces.hpp"

#include "tests/support/loopback.hpp"

#include <algorithm>
#include <sstream>
#include <thread>
#include <utility>

#include <unistd.h>

namespace evloom::test {
namespace {

Texts lines_in(const std::string& output) {
    Texts lines;
    std::istringstream text{output};
    for (std::string line; std::getline(text, line);) {
        lines.push_back(line);
    }
    return lines;
}

} // namespace

Command on_stock(Texts arguments) {
    return {.arguments = std::move(arguments),
            .environment = {{"LD_LIBRARY_PATH", {}}, {"LIBEV_FLAGS", {}}},
            .time_limit = std::chrono::seconds{30}};
}

Command on_drop_in(Texts arguments, const Backend& backend) {
    Command command = on_stock(std::move(arguments));
    command.environment["LD_LIBRARY_PATH"] = EVLOOM_DROP_INS;
    command.environment["EVLOOM_BACKEND"] = backend.name;
    command.environment["EVLOOM_PLUGIN_PATH"] = backend.folder;
    command.environment["EVLOOM_VERBOSE"] = "1";
    return command;
}

Command OnDropIn::on_stock(Texts arguments) const {
    Command command = test::on_stock(std::move(arguments));
    command.folder = folder.path();
    return command;
}

Command OnDropIn::on_drop_in(Texts arguments) const {
    Command command = test::on_drop_in(std::move(arguments), GetParam());
    command.folder = folder.path();
    return command;
}

bool OnDropIn::ran_on_drop_in(const std::string& messages) {
    return messages.find(" on " + GetParam().name + '\n') != std::string::npos;
}

void WithDebianPrograms::SetUp() {
    if (EVLOOM_SANITIZED) {
        GTEST_SKIP() << "a library with a sanitizer cannot be loaded into a program without";
    }
    OnDropIn::SetUp();
}

bool WithDebianPrograms::installed(std::initializer_list<const char*> paths) {
    return std::ranges::all_of(paths, [](auto path) { return ::access(path, X_OK) == 0; });
}

bool WithDebianPrograms::starts_listening(const std::string& port) {
    for (int tries = 0; tries < 2000; ++tries) {
        try {
            connect_to_loopback(static_cast<std::uint16_t>(std::stoi(port)));
            return true;
        } catch (const std::system_error&) {
            std::this_thread::sleep_for(std::chrono::milliseconds{10});
        }
    }
    return false;
}

Texts lines_of(const Command& command) {
    const Outcome outcome = run_program(command);
    EXPECT_EQ(outcome.status, 0) << command.arguments.front() << ": " << outcome.err;
    return lines_in(outcome.out);
}

std::string first_word(const std::string& line) {
    return line.substr(0, line.find_first_of(" ("));
}

Names symbols(const std::string& file, const std::string& which, const char* prefix) {
    Names names;
    for (const std::string& line : lines_of({{EVLOOM_NM, "-D", "-P", which, file}})) {
        if (line.starts_with(prefix)) {
            names.insert(first_word(line));
        }
    }
    return names;
}

Texts trace_in(const std::string& output) {
    Texts lines = lines_in(output);
    for (auto first = lines.begin(); first != lines.end();) {
        const auto last = std::find_if(first + 1, lines.end(), [&](const std::string& line) {
            return !line.starts_with('~') || first_word(line) != first_word(*first);
        });
        std::sort(std::exchange(first, last), last);
    }
    return lines;
}

void expect_same_trace(const Texts& ours, const Texts& stock) {
    EXPECT_FALSE(stock.empty());
    const auto [our_line, stock_line] = std::ranges::mismatch(ours, stock);
    if (our_line != ours.end() || stock_line != stock.end()) {
        ADD_FAILURE() << "the traces part at line " << our_line - ours.begin() + 1
                      << "\n drop-in: " << (our_line != ours.end() ? *our_line : "(the end)")
                      << "\n stock:   " << (stock_line != stock.end() ? *stock_line : "(the end)");
    }
}

} // namespace evloom::test
