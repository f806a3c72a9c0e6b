#include "tools/evinfo/output.hpp"

#include <evloom/version.hpp>

#include <nlohmann/json.hpp>

#include <ostream>

namespace evloom::evinfo {
namespace {

using Json = nlohmann::ordered_json;

template <typename Value>
Json null_unless(bool present, const Value& value) {
    return present ? Json(value) : Json();
}

const char* name_of(Verdict verdict) {
    switch (verdict) {
    case Verdict::selected:
        return "selected";
    case Verdict::spare:
        return "spare";
    case Verdict::unwanted:
        return "unwanted";
    case Verdict::lacks_capability:
        return "lacks_capability";
    case Verdict::shadowed:
        return "shadowed";
    case Verdict::unusable:
        return "unusable";
    case Verdict::absent:
        break;
    }
    return "absent";
}

Json describe(const Candidate& candidate) {
    const bool loaded = candidate.table != nullptr;
    const bool absent = candidate.verdict == Verdict::absent;
    return {{"name", candidate.name},
            {"path", null_unless(!absent, candidate.path)},
            {"usable", is_usable(candidate)},
            {"verdict", name_of(candidate.verdict)},
            {"reason", candidate.reason},
            {"errno", null_unless(bool{candidate.error}, candidate.error.value())},
            {"rank", null_unless(loaded || absent, candidate.rank)},
            {"capabilities", names_of(candidate.capabilities)},
            {"resolution_ns", null_unless(loaded, candidate.resolution.count())}};
}

} // namespace

void print_json(std::ostream& out, const Survey& survey) {
    const BackendReport& report = survey.report;
    const Candidate* selected = report.selected();
    Json json{{"version", version},
              {"selected", selected != nullptr ? Json(selected->name) : Json()},
              {"error", null_unless(selected == nullptr, report.message)},
              {"required", names_of(survey.required)},
              {"variables", Json::object()},
              {"folders", Json::array()},
              {"backends", Json::array()}};
    for (const Variable& variable : survey.variables) {
        json["variables"][variable.name] = variable.value ? Json(*variable.value) : Json();
    }
    for (const PluginFolder& folder : report.folders) {
        json["folders"].push_back(
            {{"path", folder.path},
             {"problem", null_unless(!folder.problem.empty(), folder.problem)}});
    }
    for (const Candidate& candidate : report.candidates) {
        json["backends"].push_back(describe(candidate));
    }
    out << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

} // namespace evloom::evinfo
