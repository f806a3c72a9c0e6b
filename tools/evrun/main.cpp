#include "compat/common/diagnostics.hpp"
#include "loader/environment.hpp"
#include "loader/plugin_file.hpp"
#include "tools/evrun/imports.hpp"
#include "tools/evrun/linking.hpp"
#include "tools/evrun/options.hpp"
#include "tools/evrun/output_file.hpp"
#include "tools/evrun/program.hpp"

#include <evloom/backends.hpp>
#include <evloom/version.hpp>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include <unistd.h>

namespace evloom::evrun {
namespace {

namespace fs = std::filesystem;

// As env(1) has them.
constexpr int exit_own_failure = 125;
constexpr int exit_cannot_run = 126;
constexpr int exit_not_found = 127;

#ifdef __APPLE__
constexpr const char* library_path_variable = "DYLD_LIBRARY_PATH";
#else
constexpr const char* library_path_variable = "LD_LIBRARY_PATH";
#endif

fs::path drop_in_folder() {
    fs::path folder = fs::path{loader::own_location()}.parent_path() / "evloom/compat";
    if (!fs::is_directory(folder)) {
        throw std::runtime_error{"the drop-ins are not installed: there is no " + folder.string()};
    }
    return folder;
}

void set_variable(const char* name, const std::string& value) {
    if (::setenv(name, value.c_str(), 1) != 0) {
        throw std::system_error{errno, std::generic_category(), name};
    }
}

enum class End { front, back };

/// The dynamic linker splits a list at any of `separators`, and has no way to escape them.
void add_to_list(const char* name, const char* separators, End end, const std::string& path) {
    if (const std::size_t at = path.find_first_of(separators); at != std::string::npos) {
        throw std::runtime_error{std::string{name} + " cannot hold \"" + path +
                                 "\", because of the \"" + path[at] + "\" in it"};
    }
    // An empty entry would stand for the working folder.
    const char* former = std::getenv(name);
    if (former == nullptr || *former == '\0') {
        set_variable(name, path);
    } else {
        set_variable(name, end == End::front ? path + ':' + former : former + (':' + path));
    }
}

void put_drop_ins_first(const std::string& program) {
    const fs::path folder = drop_in_folder();
    add_to_list(library_path_variable, ":;", End::front, folder);

    const Linking linking = read_linking(program);
    if (linking.is_static) {
        std::cerr << "evrun: warning: \"" << program
                  << "\" is linked statically, so only programs that it starts get the drop-ins\n";
    }
    // A library that is loaded already is not searched for.
    for (const std::string& name : linking.needed) {
        if (linking.own_path_first && name.find('/') == std::string::npos &&
            fs::is_regular_file(folder / name)) {
            add_to_list("LD_PRELOAD", ": ", End::back, folder / name);
        }
    }
}

void ask_for_recording(const Options& options) {
    const std::string stats = options.stats ? prepare_output_file(*options.stats) : "";
    const std::string trace = options.trace ? prepare_output_file(*options.trace) : "";
    if (std::error_code error;
        fs::is_regular_file(stats, error) && fs::equivalent(stats, trace, error)) {
        throw std::runtime_error{"--stats and --trace need different files"};
    }
    for (const auto& [variable, file] :
         {std::pair{loader::stats_variable, stats}, {loader::trace_variable, trace}}) {
        if (!file.empty()) {
            set_variable(variable, file);
            set_variable(loader::keep_variable, "1");
        }
    }
}

[[noreturn]] void run(Options options) {
    const std::string program = find_program(options.command.front());
    refuse_if_privileged(program);
    if (const BackendReport report = inspect_backends({.backend = options.backend.value_or("")});
        report.error) {
        throw BackendError{report};
    }
    put_drop_ins_first(program);
    refuse_if_imports_are_missing(program);
    if (options.backend) {
        set_variable(loader::backend_variable, *options.backend);
    }
    if (options.verbose) {
        set_variable(compat::verbose_variable, "1");
    }
    ask_for_recording(options);

    std::vector<char*> arguments;
    arguments.reserve(options.command.size() + 1);
    for (std::string& word : options.command) {
        arguments.push_back(word.data());
    }
    arguments.push_back(nullptr);
    ::execvp(program.c_str(), arguments.data());
    throw ProgramError{program, errno};
}

void act(Options options) {
    switch (options.action) {
    case Options::Action::run:
        run(std::move(options));
    case Options::Action::help:
        print_help(std::cout);
        break;
    case Options::Action::version:
        std::cout << "evrun (evloom) " << version << '\n';
        break;
    }
    if (!std::cout.flush()) {
        throw std::runtime_error{"cannot write to standard output"};
    }
}

} // namespace
} // namespace evloom::evrun

int main(int argc, char** argv) {
    using namespace evloom::evrun;
    try {
        act(parse_options(argc, argv));
        return EXIT_SUCCESS;
    } catch (const ProgramError& error) {
        std::cerr << "evrun: " << error.what() << '\n';
        return error.not_found ? exit_not_found : exit_cannot_run;
    } catch (const std::exception& error) {
        std::cerr << "evrun: " << error.what() << '\n';
        return exit_own_failure;
    }
}
