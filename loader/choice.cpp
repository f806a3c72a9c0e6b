#include "loader/choice.hpp"

#include "loader/discovery.hpp"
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

/// All that a choice depends on, as long as every backend works.
std::string question_of(std::span<const std::string> plugin_path, const Request& request) {
    std::string question = std::to_string(static_cast<std::uint32_t>(request.required));
    const auto add = [&question](std::string_view part) {
        question.append(1, ' ').append(std::to_string(part.size())).append(1, ':').append(part);
    };
    add(request.list);
    add(trusted_variable(plugin_path_variable));
    std::ranges::for_each(plugin_path, add);
    return question;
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

const evloom_backend& start_on_best(std::span<const std::string> plugin_path,
                                    const Request& request, const Start& start) {
    Registry& registry = Registry::instance();
    std::string question = question_of(plugin_path, request);
    if (const evloom_backend* known = registry.answer_to(question);
        known != nullptr && !try_backend(*known, start)) {
        return *known;
    }
    BackendReport report = choose(discover(plugin_path, Loading::on_demand), request, start);
    const Candidate* selected = report.selected();
    if (selected == nullptr) {
        throw BackendError{std::move(report)};
    }
    if (std::ranges::count(report.candidates, Verdict::unusable, &Candidate::verdict) == 0) {
        registry.note_answer(std::move(question), *selected->table);
    }
    return *selected->table;
}

} // namespace evloom::loader
