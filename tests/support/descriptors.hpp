#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace evloom::test {

/// Owns a descriptor.
class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) noexcept : fd_{fd} {}
    Fd(Fd&& other) noexcept : fd_{other.release()} {}
    Fd& operator=(Fd&& other) noexcept {
        reset(other.release());
        return *this;
    }
    ~Fd() { reset(); }

    int get() const noexcept { return fd_; }
    int release() noexcept { return std::exchange(fd_, -1); }
    /// Closes the descriptor, and owns `fd` instead.
    void reset(int fd = -1) noexcept;

private:
    int fd_ = -1;
};

/// Connected Unix stream sockets, non-blocking and close-on-exec.
struct SocketPair {
    SocketPair();

    Fd near;
    Fd far;
};

/// Non-blocking and close-on-exec.
struct Pipe {
    Pipe();

    Fd reader;
    Fd writer;
};

/// A close-on-exec copy on the first free number from `lowest` on.
Fd duplicate(const Fd& fd, int lowest = 0);
/// Closes the file behind `number`, and puts the other one there.
void reuse(const Fd& number, const Fd& file);
/// Sets how many descriptors the process may have. False if the hard limit is lower.
bool set_descriptor_limit(std::size_t count);

/// Writes all of `bytes` in one call, or throws.
void put(const Fd& fd, std::string_view bytes = "x");
/// Reads until the end of the file, or until a read would block.
std::string drain(const Fd& fd);
/// Writes to a non-blocking descriptor until it takes no more, and returns how much it took.
std::size_t fill(const Fd& fd);
/// Waits for any of poll()'s `events`, a hang-up or an error. False if the time ran out.
bool wait_for(int fd, short events, int milliseconds = 10'000);
/// This process's open descriptors below `limit`, in order.
std::vector<int> open_descriptors(int limit = 1024);

} // namespace evloom::test
