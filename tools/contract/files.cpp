#include "tools/contract/files.hpp"

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string>
#include <system_error>

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>

namespace evloom::contract {
namespace {

int must(int result, const char* attempt) {
    if (result < 0) {
        throw std::system_error{errno, std::generic_category(), attempt};
    }
    return result;
}

int or_skip(int result, const char* attempt) {
    if (result < 0) {
        throw Skipped{std::string{attempt} + ": " + std::strerror(errno)};
    }
    return result;
}

Ends unblocked(Ends ends) {
    for (const Descriptor* end : {&ends.near, &ends.far}) {
        must(::fcntl(end->get(), F_SETFL, O_NONBLOCK), "cannot make a file non-blocking");
    }
    return ends;
}

/// A file name in a folder of its own. Both are removed with this object.
class TemporaryName {
public:
    TemporaryName() {
        const char* base = std::getenv("TMPDIR");
        folder_ = std::string{base != nullptr && *base != 0 ? base : "/tmp"} + "/evloom-XXXXXX";
        or_skip(::mkdtemp(folder_.data()) != nullptr ? 0 : -1, "cannot make a temporary folder");
        path_ = folder_ + "/file";
    }
    TemporaryName(const TemporaryName&) = delete;
    TemporaryName& operator=(const TemporaryName&) = delete;
    ~TemporaryName() {
        ::unlink(path());
        ::rmdir(folder_.c_str());
    }

    const char* path() const { return path_.c_str(); }
    Descriptor open(int flags) const {
        return Descriptor{
            or_skip(::open(path(), flags | O_NONBLOCK, 0600), "cannot open a temporary file")};
    }

private:
    std::string folder_;
    std::string path_;
};

} // namespace

Ends open_pipe() {
    int ends[2];
    must(::pipe(ends), "cannot open a pipe");
    return unblocked({Descriptor{ends[0]}, Descriptor{ends[1]}});
}

Ends open_sockets() {
    int ends[2];
    must(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "cannot open sockets");
    return unblocked({Descriptor{ends[0]}, Descriptor{ends[1]}});
}

Ends open_connection() {
    constexpr const char* attempt = "cannot connect over loopback";
    const Descriptor listener{or_skip(::socket(AF_INET, SOCK_STREAM, 0), attempt)};
    Descriptor client{or_skip(::socket(AF_INET, SOCK_STREAM, 0), attempt)};
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    or_skip(::bind(listener.get(), generic, size), attempt);
    or_skip(::listen(listener.get(), 1), attempt);
    or_skip(::getsockname(listener.get(), generic, &size), attempt);
    or_skip(::connect(client.get(), generic, size), attempt);
    Descriptor server{or_skip(::accept(listener.get(), nullptr, nullptr), attempt)};
    return unblocked({std::move(client), std::move(server)});
}

Ends open_terminal() {
    constexpr const char* attempt = "cannot open a pseudo-terminal";
    Descriptor keyboard{or_skip(::posix_openpt(O_RDWR | O_NOCTTY), attempt)};
    or_skip(::grantpt(keyboard.get()), attempt);
    or_skip(::unlockpt(keyboard.get()), attempt);
    const char* name = ::ptsname(keyboard.get());
    Descriptor terminal{or_skip(name != nullptr ? ::open(name, O_RDWR | O_NOCTTY) : -1, attempt)};
    return unblocked({std::move(terminal), std::move(keyboard)});
}

Ends open_fifo() {
    // The name goes at once, but as a FIFO keeps its vnode it is still no pipe.
    const TemporaryName name;
    or_skip(::mkfifo(name.path(), 0600), "cannot make a FIFO");
    return {name.open(O_RDONLY), name.open(O_WRONLY)};
}

Descriptor open_regular_file() {
    return TemporaryName{}.open(O_RDWR | O_CREAT);
}

Descriptor open_null_device() {
    return Descriptor{or_skip(::open("/dev/null", O_RDWR), "cannot open /dev/null")};
}

Descriptor duplicate(const Descriptor& fd, int lowest) {
    return Descriptor{must(::fcntl(fd.get(), F_DUPFD, lowest), "cannot duplicate a descriptor")};
}

void replace(int number, const Descriptor& file) {
    must(::dup2(file.get(), number), "cannot replace a descriptor");
}

void put(const Descriptor& fd) {
    must(static_cast<int>(::write(fd.get(), "\n", 1)), "cannot write");
}

void fill(const Descriptor& fd) {
    const std::array<char, 4096> block{};
    for (const std::size_t size : {block.size(), std::size_t{1}}) {
        while (::write(fd.get(), block.data(), size) > 0) {
        }
    }
}

bool drain(const Descriptor& fd) {
    std::array<char, 4096> block{};
    ssize_t got = 1;
    while (got > 0) {
        got = ::read(fd.get(), block.data(), block.size());
    }
    return got == 0;
}

// With select, because macOS's poll does not take every kind of descriptor.
bool turns_readable(int fd, std::chrono::milliseconds within) {
    if (fd >= FD_SETSIZE) {
        throw Skipped{"too many descriptors are open"};
    }
    for (;;) {
        fd_set set;
        FD_ZERO(&set);
        FD_SET(fd, &set);
        const timespec timeout{within.count() / 1000, within.count() % 1000 * 1'000'000};
        const int count = ::pselect(fd + 1, &set, nullptr, nullptr, &timeout, nullptr);
        if (count >= 0 || errno != EINTR) {
            return must(count, "cannot select") != 0;
        }
    }
}

std::vector<int> open_descriptors() {
    std::vector<int> open;
    for (int fd = 0; fd < FD_SETSIZE; ++fd) {
        if (::fcntl(fd, F_GETFD) >= 0) {
            open.push_back(fd);
        }
    }
    return open;
}

void limit_descriptors(int count) {
    rlimit limit{};
    must(::getrlimit(RLIMIT_NOFILE, &limit), "cannot read the limit on descriptors");
    limit.rlim_cur = static_cast<rlim_t>(count);
    or_skip(::setrlimit(RLIMIT_NOFILE, &limit), "cannot raise the limit on descriptors");
}

} // namespace evloom::contract
