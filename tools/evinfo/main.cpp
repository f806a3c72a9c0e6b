#include "tools/evinfo/bench.hpp"
#include "tools/evinfo/options.hpp"
#include "tools/evinfo/output.hpp"
#include "tools/evinfo/survey.hpp"
#include "tools/evinfo/verify.hpp"

#include <evloom/version.hpp>

#include <cstdlib>
#include <iostream>

namespace evloom::evinfo {
namespace {

constexpr int exit_misuse = 2;

int report(const Options& options) {
    const Survey survey = take_survey(options.wishes, options.time_limit);
    (options.json ? print_json : print_text)(std::cout, survey);
    if (survey.report.error) {
        std::cerr << "evinfo: " << survey.report.message << '\n';
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

int act(const Options& options) {
    switch (options.action) {
    case Options::Action::report:
        return report(options);
    case Options::Action::verify:
        return verify(std::cout, options) ? EXIT_SUCCESS : EXIT_FAILURE;
    case Options::Action::bench:
        return bench(std::cout, options) ? EXIT_SUCCESS : EXIT_FAILURE;
    case Options::Action::help:
        print_help(std::cout);
        break;
    case Options::Action::version:
        std::cout << "evinfo (evloom) " << version << '\n';
        break;
    }
    return EXIT_SUCCESS;
}

} // namespace
} // namespace evloom::evinfo

int main(int argc, char** argv) {
    using namespace evloom::evinfo;
    try {
        const int status = act(parse_options(argc, argv));
        if (!std::cout.flush()) {
            throw std::runtime_error{"cannot write to standard output"};
        }
        return status;
    } catch (const UsageError& error) {
        std::cerr << "evinfo: " << error.what() << "\nTry 'evinfo --help'.\n";
        return exit_misuse;
    } catch (const std::exception& error) {
        std::cerr << "evinfo: " << error.what() << '\n';
        return EXIT_FAILURE;
    }
}
