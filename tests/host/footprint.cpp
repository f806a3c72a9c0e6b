#include "tests/host/footprint.hpp"

#include "tests/support/descriptors.hpp"

#include <chrono>
#include <csignal>
#include <cstdint>
#include <thread>

#include <sys/stat.h>

namespace evloom::test {
namespace {

using namespace std::chrono_literals;

std::string describe_process() {
    std::string text = "descriptors";
    for (const int fd : open_descriptors(128)) {
        text += ' ' + std::to_string(fd);
    }
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action {};
        if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_DFL) {
            text += ", signal " + std::to_string(number) + " handled at " +
                    std::to_string(reinterpret_cast<std::uintptr_t>(action.sa_handler));
        }
        if (sigismember(&mask, number) == 1) {
            text += ", signal " + std::to_string(number) + " blocked";
        }
    }
    return text;
}

} // namespace

std::size_t thread_count() {
    // Each thread's folder links to this one, as do its name and ".".
    struct stat attributes {};
    stat("/proc/self/task", &attributes);
    return attributes.st_nlink - 2;
}

Footprint::Footprint() : description_{describe_process()}, threads_{thread_count()} {}

testing::AssertionResult Footprint::unchanged() const {
    if (const std::string present = describe_process(); present != description_) {
        return testing::AssertionFailure() << "before: " << description_ << "\nnow: " << present;
    }
    // The kernel lists a thread for a moment after it was joined.
    const auto deadline = std::chrono::steady_clock::now() + 10s;
    while (thread_count() > threads_) {
        if (std::chrono::steady_clock::now() > deadline) {
            return testing::AssertionFailure() << thread_count() - threads_ << " threads are left";
        }
        std::this_thread::sleep_for(100us);
    }
    return testing::AssertionSuccess();
}

} // namespace evloom::test
