#include "loader/choice.hpp"

#include "loader/environment.hpp"
#include "loader/failure.hpp"
#include "loader/probe.hpp"
#include "loader/registry.hpp"
#include "loader/wish_list.hpp"

#include <algorithm>

namespace evloom::loader {
namespace {

// Only success is remembered. What a kernel refuses now, it may grant later.
std::optional<Failure> try_backend(const evloom_backend& backend, const Start& start) {
    Registry& registry = Registry::instance();
    if (!registry.passed_probe(backend)) {
        if (auto failure = probe(backend)) {
            return failure;
        }
        registry.note_passed_probe(backend);
    }
    try {
        if (start) {
            start(backend);
        }
        return std::nullopt;
    } catch (const std::system_error& error) {
        return failed_call("cannot start", error.code().value());
    }
}

} // namespace

Request request_for(const Wishes& wishes) {
    if (WishList{wishes.backend}.blank()) {
        return {trusted_variable(backend_variable), wishes.required, backend_variable};
    }
    return {wishes.backend, wishes.required};
}

BackendReport choose(BackendReport found, const Request& request, const Start& start) {
    for (;;) {
        found = select(std::move(found), request);
        if (found.error) {
            return found;
        }
        Candidate& best =
            *std::ranges::find(found.candidates, Verdict::selected, &Candidate::verdict);
        if (best.table == nullptr) {
            best = Registry::instance().load(best.path);
        } else if (auto failure = try_backend(*best.table, start)) {
            throw_if_out_of_descriptors(*failure, "the " + best.name + " backend");
            mark_unusable(best, std::move(*failure));
        } else {
            return found;
        }
    }
}

const evloom_backend& selected_or_throw(BackendReport report) {
    if (const Candidate* selected = report.selected()) {
        return *selected->table;
    }
    throw BackendError{std::move(report)};
}

} // namespace evloom::loader
