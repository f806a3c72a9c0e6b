#include "worker/harness.hpp"

#include "protocol.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace bench {
namespace {

// A loop that loses an event would otherwise wait for ever.
constexpr std::chrono::seconds patience{120};

void allow_all_descriptors() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

int run_job(int argc, char** argv, void (*run)(const Job&)) {
    try {
        require(argc == 5, "the arguments are WORKLOAD SIZE BACKEND MILLISECONDS");
        const Job job{argv[1], std::stoul(argv[2]), argv[3],
                      std::chrono::milliseconds{std::stoul(argv[4])}};
        require(job.size > 0, "SIZE is positive");
        alarm(static_cast<unsigned>((patience + 4 * job.budget) / std::chrono::seconds{1}));
        allow_all_descriptors();
        run(job);
        return EXIT_SUCCESS;
    } catch (const Unavailable& reason) {
        std::puts(reason.what());
        return exit_unavailable;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
        return EXIT_FAILURE;
    }
}

} // namespace

void serve(int argc, char** argv, void (*run)(const Job&)) {
    const int status = run_job(argc, argv, run);
    std::fflush(stdout);
    // The adapters of the C libraries tear nothing down, so a leak check has nothing to say.
    std::_Exit(status);
}

void report(const std::string& metric, double value) {
    std::printf("%s %.9g\n", metric.c_str(), value);
}

double Meter::report(const std::string& metric) const {
    require(operations_ > 0, "some work was done");
    const auto operations = static_cast<double>(operations_);
    const double cost = static_cast<double>(elapsed_.count()) / operations;
    bench::report(metric, cost);
    if (counts_allocations()) {
        bench::report(metric + ".allocations", static_cast<double>(allocations_) / operations);
    }
    return cost;
}

} // namespace bench
