#pragma once

// Running one program on a stock library and on its drop-in, and comparing what it prints.

#include "tests/support/backends.hpp"
#include "tests/support/process.hpp"
#include "tests/support/temp_folder.hpp"

#include <set>
#include <string>
#include <vector>

namespace evloom::test {

using Texts = std::vector<std::string>;
using Names = std::set<std::string>;

Command on_stock(Texts arguments);
Command on_drop_in(Texts arguments, const Backend& backend);

/// The fixture for such programs. They run in a folder of their own.
class OnDropIn : public BackendTest {
protected:
    Command on_stock(Texts arguments) const;
    Command on_drop_in(Texts arguments) const;
    /// Whether a program's standard error has the line that only a drop-in writes.
    static bool ran_on_drop_in(const std::string& messages);

    TempFolder folder;
};

/// The same for programs that were not built here.
class WithDebianPrograms : public OnDropIn {
protected:
    /// Skips the test in a build with a sanitizer.
    void SetUp() override;

    static bool installed(std::initializer_list<const char*> paths);
    static bool starts_listening(const std::string& port);
};

/// What a program prints. It must succeed.
Texts lines_of(const Command& command);
std::string first_word(const std::string& line);
/// The dynamic symbols of a file that begin with `prefix`. `which` is an option of nm.
Names symbols(const std::string& file, const std::string& which, const char* prefix = "");

/// The lines of `output`. Neighbours that begin with the same word, starting with a tilde, are
/// sorted.
Texts trace_in(const std::string& output);
void expect_same_trace(const Texts& ours, const Texts& stock);

} // namespace evloom::test
