#include "loader/linked_plugins.hpp"

// The build generates linked_plugins.inc, with EVLOOM_PLUGIN(entry) for each entry function.
#ifdef EVLOOM_LINK_PLUGINS
#define EVLOOM_PLUGIN(entry) extern "C" const evloom_backend* entry();
#include "linked_plugins.inc"
#undef EVLOOM_PLUGIN
#endif

namespace evloom::loader {

std::vector<const evloom_backend*> linked_plugins() {
    return {
#ifdef EVLOOM_LINK_PLUGINS
#define EVLOOM_PLUGIN(entry) entry(),
#include "linked_plugins.inc"
#endif
    };
}

} // namespace evloom::loader
