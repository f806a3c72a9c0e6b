#include "loader/drop_in.hpp"

#include "loader/discovery.hpp"
#include "loader/wish_list.hpp"

#include <algorithm>
#include <functional>

namespace evloom::loader {

const evloom_backend& choose_for_drop_in(const Wishes& wishes, const Start& start) {
    const auto choose_from = [&](const Request& request) {
        return choose(discover(wishes.plugin_path, Loading::on_demand), request, start);
    };
    if (const Request operators = request_for({.required = wishes.required});
        !WishList{operators.list}.blank()) {
        BackendReport report = choose_from(operators);
        const bool for_want_of_capability =
            report.error && std::ranges::count(report.candidates, Verdict::lacks_capability,
                                               &Candidate::verdict) > 0;
        if (!for_want_of_capability) {
            return selected_or_throw(std::move(report));
        }
    }
    return selected_or_throw(choose_from({wishes.backend, wishes.required, "the program's list"}));
}

std::vector<const evloom_backend*> loaded_backends() {
    std::vector<const evloom_backend*> tables;
    for (const Candidate& candidate : select(discover({}, Loading::everything), {}).candidates) {
        if (candidate.table != nullptr && candidate.verdict != Verdict::shadowed) {
            tables.push_back(candidate.table);
        }
    }
    std::ranges::stable_sort(tables, std::greater{}, &evloom_backend::rank);
    return tables;
}

} // namespace evloom::loader
