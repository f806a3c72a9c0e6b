#pragma once

#include <evloom/backends.hpp>

#include <string>
#include <string_view>
#include <system_error>

namespace evloom::loader {

/// Why a file or a backend cannot be used.
struct Failure {
    std::error_code error;
    std::string reason;
};

/// A failure that `reason` explains in full.
inline Failure failure(std::errc error, std::string reason) {
    return {std::make_error_code(error), std::move(reason)};
}

/// A failed call, as in "cannot start: Operation not permitted (EPERM)".
Failure failed_call(std::string_view what, int error_number);

/// Throws std::system_error if the failure is a want of descriptors. That says nothing about
/// `subject`, and going on would leave a long-lived program on a backend that it did not prefer.
void throw_if_out_of_descriptors(const Failure& failure, std::string_view subject);

inline void mark_unusable(Candidate& candidate, Failure failure) {
    candidate.error = failure.error;
    candidate.reason = std::move(failure.reason);
    candidate.verdict = Verdict::unusable;
}

} // namespace evloom::loader
