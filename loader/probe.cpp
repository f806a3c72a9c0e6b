#include "loader/probe.hpp"

#include "core/engine/backend_instance.hpp"
#include "core/system/descriptors.hpp"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <span>

namespace evloom::loader {
namespace {

using namespace std::chrono_literals;

std::optional<Failure> await_readable(core::BackendInstance& instance, int fd) {
    constexpr std::chrono::nanoseconds patience = 1s;
    // A wait may end early with nothing, and a process that was stopped for a while has still to
    // get its answer, so both the time and a number of waits must have run out.
    constexpr int fewest_waits = 4;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (int waits = 0; waits < fewest_waits || std::chrono::steady_clock::now() < deadline;
         ++waits) {
        const evloom_ready* ready = nullptr;
        const int count = instance.wait(patience.count() / fewest_waits, &ready);
        if (count < 0 && count != -EINTR) {
            return failed_call("cannot wait", -count);
        }
        for (const evloom_ready& report : std::span(ready, std::max(count, 0))) {
            if (report.fd == fd && (report.events & EVLOOM_READ) != 0) {
                return std::nullopt;
            }
        }
    }
    return failure(std::errc::timed_out, "it did not report a readable pipe");
}

std::optional<Failure> try_on_pipe(const evloom_backend& backend) {
    const core::WakeChannel pipe{/*try_eventfd=*/false};
    core::BackendInstance instance{backend};

    evloom_change change{.fd = pipe.fd(), .events = EVLOOM_READ, .reopened = 1};
    if (const int result = instance.apply({&change, 1}); result < 0) {
        return failed_call("cannot watch a pipe", -result);
    }
    if (change.result != 0) {
        return failed_call("cannot watch a pipe", change.result < 0 ? -change.result : ENOTSUP);
    }
    pipe.write();
    return await_readable(instance, pipe.fd());
}

} // namespace

std::optional<Failure> probe(const evloom_backend& backend) {
    if (backend.probe != nullptr) {
        const char* why = nullptr;
        if (const int result = backend.probe(&why); result < 0) {
            return failed_call(why != nullptr ? why : "cannot start", -result);
        }
    }

    try {
        return try_on_pipe(backend);
    } catch (const std::system_error& error) {
        return failed_call("cannot start", error.code().value());
    }
}

} // namespace evloom::loader
