// The select backend.

#include "common/select.hpp"

namespace {

using namespace evloom::plugin;

// Linux takes pselect's nanoseconds as they are. macOS builds the call on select.
#ifdef __linux__
constexpr int64_t resolution_ns = 1;
#else
constexpr int64_t resolution_ns = 1'000;
#endif

constexpr evloom_backend table = with_slots_of<Select>({
    .name = "select",
    .rank = 10,
    .traits = EVLOOM_FREE_CHANGES,
    .resolution_ns = resolution_ns,
});

} // namespace

const evloom_backend* evloom_backend_v1() {
    return &table;
}
