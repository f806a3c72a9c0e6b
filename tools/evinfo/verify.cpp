#include "tools/evinfo/verify.hpp"

#include "loader/selection.hpp"
#include "tools/contract/contract.hpp"
#include "tools/evinfo/survey.hpp"
#include "tools/evinfo/table.hpp"

#include <algorithm>
#include <iomanip>
#include <map>
#include <ostream>

namespace evloom::evinfo {

bool verify(std::ostream& out, const Options& options) {
    using Status = contract::Result::Status;

    const BackendReport report =
        loader::select(load_plugins(options.wishes, options.time_limit),
                       {options.wishes.backend, options.wishes.required, "--verify"});
    const Candidate* plugin = report.selected();
    if (plugin == nullptr) {
        throw std::runtime_error{report.message};
    }
    out << "Verifying " << plugin->name << " in " << printable(plugin->path) << "\n\n";

    const auto& checks = contract::checks();
    const auto name_size = [](const contract::Check& check) { return check.name.size(); };
    const auto width = static_cast<int>(name_size(std::ranges::max(checks, {}, name_size))) + 2;
    std::map<Status, int> counts;
    bool starts = true;
    for (const contract::Check& check : checks) {
        const contract::Result result =
            starts ? contract::run(check, *plugin->table, options.time_limit)
                   : contract::Result{Status::skipped, "it does not start"};
        const bool failed = result.status == Status::failed;
        if (&check == &checks.front()) {
            starts = !failed;
        }
        ++counts[result.status];

        const char* verdict = result.status == Status::passed ? "ok    " : "skip  ";
        out << (failed ? "FAIL  " : verdict) << std::left << std::setw(width) << check.name;
        if (failed) {
            out << check.promise << "\n      " << std::setw(width) << "";
        }
        out << (result.status == Status::passed ? check.promise : printable(result.reason))
            << std::endl;
    }
    out << '\n'
        << plugin->name << ": " << counts[Status::passed] << " passed, " << counts[Status::failed]
        << " failed, " << counts[Status::skipped] << " skipped\n";
    return counts[Status::failed] == 0;
}

} // namespace evloom::evinfo
