#pragma once

#include <utility>

#include <unistd.h>

namespace evloom::core {

/// Owns a descriptor, or none.
class UniqueFd {
public:
    UniqueFd() noexcept = default;
    explicit UniqueFd(int fd) noexcept : fd_{fd} {}
    UniqueFd(UniqueFd&& other) noexcept : fd_{other.release()} {}
    // Not by value: in a template, clang 16 never destroys that parameter of `fd = {}`.
    UniqueFd& operator=(UniqueFd&& other) noexcept {
        UniqueFd taken{std::move(other)};
        std::swap(fd_, taken.fd_);
        return *this;
    }
    ~UniqueFd() {
        if (fd_ >= 0) {
            ::close(fd_);
        }
    }

    explicit operator bool() const noexcept { return fd_ >= 0; }
    int get() const noexcept { return fd_; }
    int release() noexcept { return std::exchange(fd_, -1); }

private:
    int fd_ = -1;
};

} // namespace evloom::core
