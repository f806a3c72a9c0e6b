#include "tools/evinfo/survey.hpp"

#include "loader/choice.hpp"
#include "loader/discovery.hpp"
#include "loader/environment.hpp"
#include "loader/probe.hpp"
#include "tools/contract/isolation.hpp"
#include "tools/evinfo/table.hpp"

#include <algorithm>
#include <array>
#include <climits>

namespace evloom::evinfo {
namespace {

Variable read_variable(const char* name, bool overridden) {
    const std::string_view value = loader::trusted_variable(name);
    if (value.empty()) {
        return {name, std::nullopt};
    }
    return {name, std::string{value}, overridden};
}

} // namespace

BackendReport load_plugins(const Wishes& wishes, std::chrono::seconds time_limit) {
    const auto last_file = contract::share_with_children<std::array<char, PATH_MAX>>();
    const auto note = [&](const std::string& path) {
        (*last_file)[path.copy(last_file->data(), last_file->size() - 1)] = '\0';
    };
    const auto load = [&] {
        return loader::discover(wishes.plugin_path, loader::Loading::everything, note);
    };
    const auto rehearsal = [&]() -> std::optional<loader::Failure> {
        try {
            load();
        } catch (const std::exception&) {
            // It is thrown again below.
        }
        return std::nullopt;
    };
    if (const auto failure = contract::run_isolated(rehearsal, time_limit)) {
        throw std::runtime_error{"the plugin " + printable(last_file->data()) +
                                 " cannot be loaded: " + failure->reason};
    }
    return load();
}

Survey take_survey(const Wishes& wishes, std::chrono::seconds time_limit) {
    loader::Request request = loader::request_for(wishes);
    const bool has_own_list = !wishes.backend.empty();
    if (has_own_list) {
        request.origin = "--backend";
    }

    // The first selection tells which plugins are shadowed, and need no trial.
    BackendReport report = loader::select(load_plugins(wishes, time_limit), request);
    for (Candidate& candidate : report.candidates) {
        if (!is_usable(candidate)) {
            continue;
        }
        const auto trial = [&] { return loader::probe(*candidate.table); };
        if (auto failure = contract::run_isolated(trial, time_limit)) {
            loader::mark_unusable(candidate, std::move(*failure));
        }
    }
    report = loader::select(std::move(report), request);

    std::ranges::stable_sort(report.candidates, {}, [](const Candidate& candidate) {
        const bool no_plugin = candidate.table == nullptr && candidate.verdict != Verdict::absent;
        return std::pair{no_plugin, -std::int64_t{candidate.rank}};
    });
    return {std::move(report),
            {read_variable(loader::backend_variable, has_own_list),
             read_variable(loader::plugin_path_variable, false)},
            wishes.required};
}

bool is_usable(const Candidate& candidate) noexcept {
    return !candidate.error && candidate.verdict != Verdict::shadowed;
}

} // namespace evloom::evinfo
