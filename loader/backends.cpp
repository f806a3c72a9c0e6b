#include <evloom/backends.hpp>

#include "loader/choice.hpp"
#include "loader/discovery.hpp"
#include "loader/registry.hpp"

#include <evloom/loop.hpp>

namespace evloom {

BackendError::BackendError(BackendReport report)
    : std::system_error{report.error}, report_{std::make_shared<BackendReport>(std::move(report))} {
}

const char* BackendError::what() const noexcept {
    return report_->message.c_str();
}

BackendReport inspect_backends(const Wishes& wishes) {
    using namespace loader;
    // A probe that passed earlier does not show that the backend still starts.
    return choose(discover(wishes.plugin_path, Loading::everything), request_for(wishes),
                  [](const evloom_backend& backend) { const Loop trial{backend}; });
}

void preload_backends(const Wishes& wishes) {
    loader::discover(wishes.plugin_path, loader::Loading::everything_once);
}

void rescan_backends() {
    loader::Registry::instance().rescan();
}

} // namespace evloom
