#pragma once

#include <evloom/backend.h>

#include <vector>

namespace evloom::loader {

/// The tables of the plugins that EVLOOM_LINK_PLUGINS made part of libevloom.
std::vector<const evloom_backend*> linked_plugins();

} // namespace evloom::loader
