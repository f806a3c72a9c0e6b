#include "worker/processes.hpp"

#include "worker/harness.hpp"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>

namespace bench {

void share_this_processor() {
    cpu_set_t only{};
    CPU_SET(sched_getcpu(), &only);
    const sched_param no_priority{};
    require(sched_setaffinity(0, sizeof only, &only) == 0 &&
                sched_setscheduler(0, SCHED_BATCH, &no_priority) == 0,
            "the worker can be tied to a processor");
}

pid_t start_brief_child() {
    const pid_t child = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (child == 0) {
        _exit(0);
    }
    require(child > 0, "a child starts");
    return child;
}

ScratchFile::ScratchFile() : file_{mkstemp(path_.data()), "mkstemp"} {}

ScratchFile::~ScratchFile() {
    unlink(path_.c_str());
}

void ScratchFile::grow() {
    require(write(file_.get(), "x", 1) == 1, "the file grows");
}

} // namespace bench
