#pragma once

#include "driver/catalogue.hpp"

#include <map>
#include <string>
#include <vector>

namespace bench {

struct Settings {
    int rounds = 11;
    /// How long a worker repeats its work. Zero is a smoke run.
    int milliseconds = 15;
    /// The folders of the workers and of the drop-ins.
    std::string workers;
    std::string drop_ins;
    /// The user chose the backends, so a peer that fails on one is left out instead of being fatal.
    bool peers_may_fail = false;
};

/// Whether the contestant's worker for a task, and its drop-in if it is one, were built.
bool is_built(const Task& task, const Contestant& contestant, const Settings& settings);

/// The figures of every contestant in every row.
class Results {
public:
    /// Measures. The contestants take turns within each round, so that all meet the same drift of
    /// the machine. Throws if a worker fails.
    Results(const std::vector<Row>& rows, const std::vector<Contestant>& contestants,
            const Settings& settings);

    /// One figure for each round; null if the contestant cannot do the task.
    const std::vector<double>* samples(const Task& task, const std::string& contestant,
                                       const std::string& metric) const;

private:
    struct Entry {
        Task task;
        Contestant contestant;
        /// Takes part in a goal.
        bool judged = false;
        bool available = true;
        std::map<std::string, std::vector<double>> samples{};
    };

    void enter(const Task& task, const Contestant& contestant, bool judged);
    static void sample(Entry& entry, const Settings& settings);

    std::vector<Entry> entries_;
};

double median(std::vector<double> values);

/// Divides round by round, so that the machine's drift cancels out.
double median_ratio(const std::vector<double>& dividends, const std::vector<double>& divisors);

} // namespace bench
