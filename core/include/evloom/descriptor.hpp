#pragma once

#include <evloom/detail/uncancellable.hpp>

#include <utility>

#include <unistd.h>

namespace evloom {

/// Owns a file descriptor, or none.
class Descriptor {
public:
    Descriptor() noexcept = default;
    explicit Descriptor(int fd) noexcept : fd_{fd} {}
    Descriptor(Descriptor&& other) noexcept : fd_{other.release()} {}
    // Not by value: in a template, clang 16 never destroys that parameter of `fd = {}`.
    Descriptor& operator=(Descriptor&& other) noexcept {
        reset(other.release());
        return *this;
    }
    ~Descriptor() { reset(); }

    explicit operator bool() const noexcept { return fd_ >= 0; }
    /// -1 if there is none.
    int get() const noexcept { return fd_; }
    /// Leaves the closing to the caller.
    int release() noexcept { return std::exchange(fd_, -1); }
    /// Closes the descriptor, and owns `fd` instead.
    void reset(int fd = -1) noexcept {
        if (const int former = std::exchange(fd_, fd); former >= 0) {
            const core::Uncancellable guard;
            ::close(former);
        }
    }

private:
    int fd_ = -1;
};

} // namespace evloom
