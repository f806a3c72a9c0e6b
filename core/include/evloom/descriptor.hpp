#pragma once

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
        Descriptor taken{std::move(other)};
        std::swap(fd_, taken.fd_);
        return *this;
    }
    ~Descriptor() {
        if (fd_ >= 0) {
            ::close(fd_);
        }
    }

    explicit operator bool() const noexcept { return fd_ >= 0; }
    /// -1 if there is none.
    int get() const noexcept { return fd_; }
    /// Leaves the closing to the caller.
    int release() noexcept { return std::exchange(fd_, -1); }

private:
    int fd_ = -1;
};

} // namespace evloom
