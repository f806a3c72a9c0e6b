// evsoak: traffic, timers, signals, forks and backend switches on one loop, for a long time.

#include "tools/soak/checks.hpp"
#include "tools/soak/soak.hpp"

#include <boost/program_options.hpp>

#include <sys/resource.h>

#include <iostream>

namespace options = boost::program_options;

namespace {

constexpr int exit_misuse = 2;
constexpr int exit_cannot_run = 77;

auto number(const char* name, int usual, int least, int most) {
    return options::value<int>()->default_value(usual)->notifier([=](int value) {
        if (value < least || value > most) {
            throw options::error{std::string{"--"} + name + " must be from " +
                                 std::to_string(least) + " to " + std::to_string(most)};
        }
    });
}

bool allow_descriptors(rlim_t count) {
    rlimit limit{};
    soak::checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    limit.rlim_cur = std::max(limit.rlim_cur, count);
    return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

} // namespace

int main(int argc, char** argv) try {
    options::options_description known{
        "Usage: evsoak [OPTION...]\n"
        "Echoes checksummed data over loopback among timers, signals and forks, and switches the\n"
        "backend every 100 ms. Exits with 1 if anything is lost or memory grows.\n\nOptions"};
    auto add = known.add_options();
    add("seconds", number("seconds", 600, 2, 1'000'000), "how long to run");
    add("connections", number("connections", 5000, 1, 25'000), "how many connections");
    add("pause", number("pause", 5, 1, 3600), "mean seconds between a connection's messages");
    add("help,h", "show this text");

    options::variables_map given;
    options::store(options::command_line_parser{argc, argv}.options(known).positional({}).run(),
                   given);
    options::notify(given);
    if (given.count("help") != 0) {
        std::cout << known;
        return 0;
    }
    const soak::Settings settings{.length = std::chrono::seconds{given["seconds"].as<int>()},
                                  .connections = given["connections"].as<int>(),
                                  .pause = std::chrono::seconds{given["pause"].as<int>()}};
    if (const int needed = 2 * settings.connections + 64; !allow_descriptors(needed)) {
        std::cerr << "evsoak: the limit on open files is below " << needed << '\n';
        return exit_cannot_run;
    }
    soak::run(settings, std::cout);
    std::cout << "passed\n";
} catch (const options::error& error) {
    std::cerr << "evsoak: " << error.what() << '\n';
    return exit_misuse;
} catch (const std::exception& error) {
    std::cerr << "evsoak: " << error.what() << '\n';
    return 1;
}
