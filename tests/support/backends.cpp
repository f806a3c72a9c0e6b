#include "tests/support/backends.hpp"

#include <cerrno>
#include <filesystem>
#include <ostream>

#include <sys/syscall.h>
#include <unistd.h>

namespace evloom::test {

bool Backend::refused_by_system() const {
#ifdef SYS_io_uring_setup
    if (name == "io_uring") {
        // A kernel that allows the call gets as far as the missing parameters.
        return syscall(SYS_io_uring_setup, 1, nullptr) < 0 && errno != EFAULT;
    }
#endif
    return false;
}

void PrintTo(const Backend& backend, std::ostream* out) {
    *out << backend.name;
}

const std::vector<Backend>& built_backends() {
    static const std::vector<Backend> backends = [] {
        std::vector<Backend> found;
        for (const auto& file : std::vector<std::filesystem::path>{EVLOOM_TESTED_PLUGINS}) {
            found.push_back({file.stem(), file.parent_path()});
        }
        return found;
    }();
    return backends;
}

void BackendTest::SetUp() {
    if (GetParam().refused_by_system()) {
        GTEST_SKIP() << "this system refuses " << GetParam().name;
    }
}

Loop BackendTest::open(const LoopOptions& options) {
    return open_loop(GetParam().wishes(), options);
}

} // namespace evloom::test
