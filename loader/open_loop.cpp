#include <evloom/open_loop.hpp>

#include "loader/choice.hpp"
#include "loader/discovery.hpp"

#include <optional>

namespace evloom {
namespace {

void start_on_best(const Wishes& wishes, const loader::Start& start) {
    using namespace loader;
    selected_or_throw(
        choose(discover(wishes.plugin_path, Loading::on_demand), request_for(wishes), start));
}

} // namespace

Loop open_loop(const Wishes& wishes, const LoopOptions& options) {
    std::optional<Loop> loop;
    start_on_best(wishes, [&](const evloom_backend& backend) { loop.emplace(backend, options); });
    return std::move(*loop); // NOLINT(bugprone-unchecked-optional-access): or it has thrown
}

void switch_backend(Loop& loop, Wishes wishes) {
    wishes.required |= loop.capabilities_in_use();
    start_on_best(wishes, [&](const evloom_backend& backend) { loop.switch_backend(backend); });
}

} // namespace evloom
