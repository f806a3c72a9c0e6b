#include "tests/support/descriptors.hpp"

#include "tests/support/checked.hpp"

#include <array>
#include <stdexcept>

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

namespace evloom::test {
namespace {

// macOS has neither pipe2() nor SOCK_NONBLOCK.
Descriptor adopt(int fd) {
    Descriptor owner{fd};
    checked(fcntl(fd, F_SETFL, O_NONBLOCK), "fcntl");
    checked(fcntl(fd, F_SETFD, FD_CLOEXEC), "fcntl");
    return owner;
}

} // namespace

SocketPair::SocketPair() {
    std::array<int, 2> ends{};
    checked(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "socketpair");
    near = adopt(ends[0]);
    far = adopt(ends[1]);
}

Pipe::Pipe() {
    std::array<int, 2> ends{};
    checked(pipe(ends.data()), "pipe");
    reader = adopt(ends[0]);
    writer = adopt(ends[1]);
}

Descriptor duplicate(const Descriptor& fd, int lowest) {
    return Descriptor{checked(fcntl(fd.get(), F_DUPFD_CLOEXEC, lowest), "fcntl")};
}

void reuse(const Descriptor& number, const Descriptor& file) {
    checked(dup2(file.get(), number.get()), "dup2");
}

bool set_descriptor_limit(std::size_t count) {
    rlimit limit{};
    checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    limit.rlim_cur = count;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}

void put(const Descriptor& fd, std::string_view bytes) {
    if (checked(write(fd.get(), bytes.data(), bytes.size()), "write") != std::ssize(bytes)) {
        throw std::runtime_error{"short write"};
    }
}

std::string drain(const Descriptor& fd) {
    std::string bytes;
    std::array<char, 16384> block{};
    ssize_t count = 0;
    while ((count = read(fd.get(), block.data(), block.size())) > 0) {
        bytes.append(block.data(), count);
    }
    return bytes;
}

std::size_t fill(const Descriptor& fd) {
    const std::array<char, 4096> block{};
    std::size_t total = 0;
    ssize_t count = 0;
    while ((count = write(fd.get(), block.data(), block.size())) > 0) {
        total += count;
    }
    return total;
}

bool wait_for(int fd, short events, int milliseconds) {
    pollfd request{fd, events, 0};
    int count = 0;
    do {
        count = poll(&request, 1, milliseconds);
    } while (count < 0 && errno == EINTR);
    return checked(count, "poll") > 0;
}

std::vector<int> open_descriptors(int limit) {
    std::vector<int> found;
    for (int fd = 0; fd < limit; ++fd) {
        if (fcntl(fd, F_GETFD) >= 0) {
            found.push_back(fd);
        }
    }
    return found;
}

} // namespace evloom::test
