#include "loader/linked_plugins.hpp"

// The build defines EVLOOM_LINKED_PLUGINS as EVLOOM_PLUGIN(entry) for each renamed entry function.
#ifndef EVLOOM_LINKED_PLUGINS
#define EVLOOM_LINKED_PLUGINS
#endif

#define EVLOOM_PLUGIN(entry) extern "C" const evloom_backend* entry();
EVLOOM_LINKED_PLUGINS
#undef EVLOOM_PLUGIN

namespace evloom::loader {

std::vector<const evloom_backend*> linked_plugins() {
#define EVLOOM_PLUGIN(entry) entry(),
    return {EVLOOM_LINKED_PLUGINS};
}

} // namespace evloom::loader
