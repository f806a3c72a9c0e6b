#include "driver/results.hpp"

#include "protocol.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <random>
#include <sstream>
#include <system_error>
#include <utility>

namespace bench {
namespace {

std::string worker_path(const Task& task, const Contestant& contestant, const Settings& settings) {
    return settings.workers + "/evbench_" + contestant.worker + (task.suite.empty() ? "" : "_") +
           task.suite;
}

struct Outcome {
    int wait_status = 0;
    std::string output;
};

Outcome run_worker(const Task& task, const Contestant& contestant, const Settings& settings) {
    // Paths travel in the environment, so that the shell never parses them.
    setenv("EVBENCH_WORKER", worker_path(task, contestant, settings).c_str(), 1);
    setenv("EVBENCH_DROP_INS", settings.drop_ins.c_str(), 1);
    setenv("EVLOOM_BACKEND", task.backend.c_str(), 1);
    std::ostringstream command;
    if (!contestant.drop_in.empty()) {
        command << R"(EVBENCH_DROP_IN=1 LD_LIBRARY_PATH="$EVBENCH_DROP_INS" )";
    }
    command << R"(exec "$EVBENCH_WORKER" )" << task.workload << ' ' << task.size << ' '
            << task.backend << ' ' << settings.milliseconds;

    FILE* pipe = popen(command.str().c_str(), "r");
    if (pipe == nullptr) {
        throw std::system_error{errno, std::generic_category(), "cannot start a worker"};
    }
    Outcome outcome;
    for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) {
        outcome.output += static_cast<char>(letter);
    }
    outcome.wait_status = pclose(pipe);
    return outcome;
}

bool is_rival(const Row& row, const Contestant& candidate, const std::vector<Contestant>& all) {
    return std::ranges::any_of(all, [&](const Contestant& contestant) {
        const std::string rival = goal_for(row, contestant).rival;
        return contestant.ours &&
               (rival == candidate.name || (rival == fastest_peer && is_peer(candidate)));
    });
}

} // namespace

bool is_built(const Task& task, const Contestant& contestant, const Settings& settings) {
    // Without its own evhttp and evdns, the drop-in would be measured under the original's.
    const std::string library = task.suite == "http" || task.suite == "dns"
                                    ? "libevent_extra-2.1.so.7"
                                    : contestant.drop_in;
    return access(worker_path(task, contestant, settings).c_str(), X_OK) == 0 &&
           (contestant.drop_in.empty() ||
            access((settings.drop_ins + "/" + library).c_str(), R_OK) == 0);
}

Results::Results(const std::vector<Row>& rows, const std::vector<Contestant>& contestants,
                 const Settings& settings) {
    for (const Row& row : rows) {
        for (const Contestant& contestant : contestants) {
            enter(row.task, contestant, contestant.ours);
            if (is_rival(row, contestant, contestants)) {
                enter(rival_task(row), contestant, true);
            }
        }
    }
    std::erase_if(entries_, [&](const Entry& entry) {
        return !is_built(entry.task, entry.contestant, settings);
    });
    std::mt19937 random{1};
    for (int round = 0; round < settings.rounds; ++round) {
        if (isatty(STDERR_FILENO)) {
            std::cerr << "round " << round + 1 << " of " << settings.rounds << '\r';
        }
        for (Entry& entry : entries_) {
            const bool due = !entry.task.slow || (entry.judged ? round % 4 == 0 : round == 0);
            if (entry.available && due) {
                sample(entry, settings);
            }
        }
        // A worker pays a little for what the one before it left to the kernel, so nobody may
        // always have the same place.
        for (auto first = entries_.begin(); first != entries_.end();) {
            const auto end = std::find_if(first, entries_.end(), [&](const Entry& entry) {
                return entry.task != first->task;
            });
            std::shuffle(std::exchange(first, end), end, random);
        }
    }
}

void Results::enter(const Task& task, const Contestant& contestant, bool judged) {
    for (Entry& entry : entries_) {
        if (entry.task == task && entry.contestant.name == contestant.name) {
            entry.judged |= judged;
            return;
        }
    }
    entries_.push_back({task, contestant, judged});
}

void Results::sample(Entry& entry, const Settings& settings) {
    const auto [status, output] = run_worker(entry.task, entry.contestant, settings);
    const std::string what =
        entry.contestant.name + ", " + entry.task.workload + " on " + entry.task.backend;
    if (settings.peers_may_fail && !entry.contestant.ours && status != 0 &&
        WEXITSTATUS(status) != exit_unavailable) {
        entry.available = false;
        std::cerr << "skipped " << what << ": the worker failed\n";
        return;
    }
    if (WIFSIGNALED(status)) {
        throw std::runtime_error{what + ": ended by signal " + std::to_string(WTERMSIG(status))};
    }
    if (WEXITSTATUS(status) == exit_unavailable) {
        entry.available = false;
        if (entry.contestant.ours && !output.starts_with(no_such_operation)) {
            std::cerr << "skipped " << what << ": " << output;
        }
        return;
    }
    if (status != 0 || output.empty()) {
        throw std::runtime_error{what + ": the worker failed"};
    }
    std::istringstream lines{output};
    std::string metric;
    for (double value = 0; lines >> metric >> value;) {
        entry.samples[metric].push_back(value);
    }
}

const std::vector<double>* Results::samples(const Task& task, const std::string& contestant,
                                            const std::string& metric) const {
    for (const Entry& entry : entries_) {
        if (entry.task == task && entry.contestant.name == contestant &&
            entry.samples.contains(metric)) {
            return &entry.samples.at(metric);
        }
    }
    return nullptr;
}

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double median_ratio(const std::vector<double>& dividends, const std::vector<double>& divisors) {
    std::vector<double> ratios;
    for (std::size_t round = 0; round < std::min(dividends.size(), divisors.size()); ++round) {
        ratios.push_back(dividends[round] / divisors[round]);
    }
    return median(std::move(ratios));
}

} // namespace bench
