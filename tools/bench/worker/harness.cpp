#include "worker/harness.hpp"

#include "protocol.hpp"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <thread>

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

// While set, report() stores the figure "time" there, and prints nothing.
thread_local double* captured_time = nullptr;

/// The job's time on the `nth` processor of `allowed`.
double time_on(const cpu_set_t& allowed, int nth, const Job& job, void (*run)(const Job&)) {
    cpu_set_t only{};
    for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
        if (CPU_ISSET(processor, &allowed) && nth-- == 0) {
            CPU_SET(processor, &only);
        }
    }
    if (sched_setaffinity(0, sizeof only, &only) != 0) {
        throw Unavailable{"there is only one processor"};
    }
    static thread_local double time = 0;
    captured_time = &time;
    run(job);
    captured_time = nullptr;
    return time;
}

/// Runs the job alone, and again while a twin with a loop of its own runs on another processor.
void run_on_two_cores(const Job& job, void (*run)(const Job&)) {
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    const double alone = time_on(allowed, 0, job, run);
    // The twin starts earlier and ends later.
    const Nanos lead = job.smoke() ? Nanos{} : std::chrono::milliseconds{15};
    Job longer = job;
    longer.budget += 3 * lead;
    auto twin = std::async(std::launch::async, time_on, allowed, 1, longer, run);
    std::this_thread::sleep_for(lead);
    const double together = time_on(allowed, 0, job, run);
    twin.get();
    report("time", together);
    report("scaling", 2 * alone / together);
}

int run_job(int argc, char** argv, void (*run)(const Job&)) {
    try {
        require(argc == 5, "the arguments are WORKLOAD SIZE BACKEND MILLISECONDS");
        Job job{argv[1], std::stoul(argv[2]), argv[3],
                std::chrono::milliseconds{std::stoul(argv[4])}};
        require(job.size > 0, "SIZE is positive");
        alarm(static_cast<unsigned>((patience + 4 * job.budget) / std::chrono::seconds{1}));
        allow_all_descriptors();
        if (const std::string_view prefix = "two_cores:"; job.workload.starts_with(prefix)) {
            job.workload.erase(0, prefix.size());
            run_on_two_cores(job, run);
        } else {
            run(job);
        }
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
    if (captured_time == nullptr) {
        std::printf("%s %.9g\n", metric.c_str(), value);
    } else if (metric == "time") {
        *captured_time = value;
    }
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
