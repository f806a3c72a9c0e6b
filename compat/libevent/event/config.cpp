// event_config, and the choice of a backend for a new base.

#include "compat/libevent/event/config.hpp"

#include "compat/common/backend_choice.hpp"
#include "compat/libevent/event/base.hpp"
#include "compat/libevent/event/debug_mode.hpp"
#include "loader/environment.hpp"
#include <evloom/detail/ascii.hpp>

#include <algorithm>

using namespace evloom;
using namespace evloom::libevent;

namespace {

/// EV_FEATURE_FDS is missing, since every backend takes any kind of descriptor.
constexpr std::pair<int, Capabilities> features[] = {
    {EV_FEATURE_ET, Capabilities::edge_triggered},
    {EV_FEATURE_O1, Capabilities::scalable},
    {EV_FEATURE_EARLY_CLOSE, Capabilities::peer_close},
};

/// The names of the plugins in order of preference, and then null. It is never destroyed, since a
/// program may make a base while it exits.
const std::vector<const char*>& methods() {
    static const auto& names = *new std::vector<const char*>{[] {
        std::vector<const char*> found;
        for (const evloom_backend* backend : loader::loaded_backends()) {
            found.push_back(backend->name);
        }
        // A program that avoids epoll and poll expects select.
        std::ranges::stable_partition(found,
                                      [](std::string_view name) { return name != "io_uring"; });
        found.push_back(nullptr);
        return found;
    }()};
    return names;
}

bool is_set(const char* variable) noexcept {
    return loader::trusted_variable(variable).data() != nullptr;
}

bool is_avoided(std::string_view method, const event_config& config) {
    if (std::ranges::find(config.avoided, method) != config.avoided.end()) {
        return true;
    }
    const std::string variable = "EVENT_NO" + upper_case(std::string{method});
    return (config.flags & EVENT_BASE_FLAG_IGNORE_ENV) == 0 && is_set(variable.c_str());
}

Wishes wishes_of(const event_config& config) {
    Wishes wishes;
    std::string exclusions;
    for (const char* method : std::span{methods()}.first(methods().size() - 1)) {
        if (is_avoided(method, config)) {
            exclusions.append("-").append(method).append(",");
        } else {
            wishes.backend.append(method).append(",");
        }
    }
    // With none left, the list of exclusions makes the error. With no exclusion it is the default.
    if (wishes.backend.empty() || exclusions.empty()) {
        wishes.backend = exclusions;
    }
    for (const auto& [feature, capability] : features) {
        if ((config.features & feature) != 0) {
            wishes.required |= capability;
        }
    }
    return wishes;
}

event_base* make_base(event_config config) {
    if ((config.features &
         ~(EV_FEATURE_ET | EV_FEATURE_O1 | EV_FEATURE_FDS | EV_FEATURE_EARLY_CLOSE)) != 0) {
        throw std::invalid_argument{"no backend has the required features"};
    }
    if ((config.flags & EVENT_BASE_FLAG_IGNORE_ENV) == 0 && is_set("EVENT_PRECISE_TIMER")) {
        config.flags |= EVENT_BASE_FLAG_PRECISE_TIMER;
    }
    event_base* base = nullptr;
    compat::choose_backend("a libevent base", wishes_of(config),
                           [&](const evloom_backend& backend) {
                               base = new event_base{backend, config};
                           });
    note_base_made();
    if (is_set("EVENT_SHOW_METHOD")) {
        log(EVENT_LOG_MSG, "libevent using: %s", base->kernel().backend().name);
    }
    return base;
}

} // namespace

event_base* event_base_new_with_config(const event_config* config) {
    return or_else<event_base*>(
        nullptr, [config] { return make_base(config != nullptr ? *config : event_config{}); });
}

event_base* event_base_new() {
    return event_base_new_with_config(nullptr);
}

const char** event_get_supported_methods() {
    return or_else<const char**>(nullptr,
                                 [] { return const_cast<const char**>(methods().data()); });
}

int event_base_get_features(const event_base* base) {
    int found = EV_FEATURE_FDS;
    for (const auto& [feature, capability] : features) {
        found |= has(Capabilities{base->kernel().backend().capabilities}, capability) ? feature : 0;
    }
    return found;
}

event_config* event_config_new() {
    return new_or_null<event_config>();
}

void event_config_free(event_config* cfg) {
    delete cfg;
}

int event_config_avoid_method(event_config* cfg, const char* method) {
    if (cfg == nullptr || method == nullptr) {
        return -1;
    }
    return zero_or_failure([=] { cfg->avoided.emplace_back(method); });
}

int event_config_require_features(event_config* cfg, int feature) {
    if (cfg == nullptr) {
        return -1;
    }
    cfg->features = feature;
    return 0;
}

int event_config_set_flag(event_config* cfg, int flag) {
    if (cfg == nullptr) {
        return -1;
    }
    cfg->flags |= flag;
    return 0;
}

// It is for Windows only.
int event_config_set_num_cpus_hint(event_config* cfg, int) {
    return cfg != nullptr ? 0 : -1;
}

int event_config_set_max_dispatch_interval(event_config* cfg, const timeval* max_interval,
                                           int max_callbacks, int min_priority) {
    if (cfg == nullptr) {
        return -1;
    }
    cfg->limits = {.from_priority = std::max(min_priority, 0)};
    if (max_interval != nullptr && max_interval->tv_sec >= 0) {
        cfg->limits.time = to_nanos(*max_interval);
    }
    if (max_callbacks >= 0) {
        cfg->limits.callbacks = max_callbacks;
    }
    return 0;
}
