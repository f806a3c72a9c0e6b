#include "api/recorder/output.hpp"

#include "api/recorder/text.hpp"
#include "loader/environment.hpp"

#include <evloom/descriptor.hpp>

#include <cerrno>
#include <climits>
#include <csignal>
#include <filesystem>
#include <limits>

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>

namespace evloom::recorder {
namespace {

namespace fs = std::filesystem;
using FileStatus = struct stat;

FileIdentity identity_in(const FileStatus& status) noexcept {
    return {status.st_dev, status.st_ino};
}

/// All zero if the call fails.
FileStatus status_of(int fd) noexcept {
    FileStatus status{};
    return ::fstat(fd, &status) == 0 ? status : FileStatus{};
}

FileStatus status_of(const std::string& path) noexcept {
    FileStatus status{};
    return ::stat(path.c_str(), &status) == 0 ? status : FileStatus{};
}

OpenFile note_file(int fd) noexcept {
    return fd < 0 ? OpenFile{} : OpenFile{fd, identity_in(status_of(fd))};
}

void close_file(OpenFile& file) noexcept {
    const Descriptor closed{file ? file.fd : -1};
    file = {};
}

// This kind of lock ends with its process, and a forked child does not share it. Where there are no
// locks, the file counts as free.
bool lock_file(const OpenFile& file) noexcept {
    struct flock whole {};
    whole.l_type = F_WRLCK;
    whole.l_whence = SEEK_SET;
    return ::fcntl(file.fd, F_SETLK, &whole) == 0 || (errno != EAGAIN && errno != EACCES);
}

sigset_t signal_set(std::initializer_list<int> numbers) noexcept {
    sigset_t set;
    sigemptyset(&set);
    for (const int number : numbers) {
        sigaddset(&set, number);
    }
    return set;
}

bool is_pending(int number) noexcept {
    sigset_t pending;
    return ::sigpending(&pending) == 0 && sigismember(&pending, number) == 1;
}

/// Repeats `write(rest)` until the text is written. Discards the signal that a failure raises.
template <typename Write>
bool write_whole(std::string_view text, Write write) noexcept {
    const sigset_t blocked = signal_set({SIGPIPE, SIGXFSZ, SIGTTOU});
    sigset_t former_mask{};
    sigset_t pending_before{};
    ::pthread_sigmask(SIG_BLOCK, &blocked, &former_mask);
    ::sigpending(&pending_before);
    for (bool goes_on = true; goes_on && !text.empty();) {
        errno = 0;
        const ssize_t written = write(text);
        goes_on = written > 0 || errno == EINTR;
        text.remove_prefix(std::max<ssize_t>(written, 0));
    }
    if (int raised = errno == EPIPE ? SIGPIPE : SIGXFSZ;
        (errno == EPIPE || errno == EFBIG) && is_pending(raised) &&
        sigismember(&pending_before, raised) == 0) {
        const sigset_t discarded = signal_set({raised});
        ::sigwait(&discarded, &raised);
    }
    ::pthread_sigmask(SIG_SETMASK, &former_mask, nullptr);
    return text.empty();
}

// macOS and NetBSD send SIGPIPE to the whole process, so blocking it in this thread is not enough.
// The open file may be the program's too, as with /dev/stderr.
ssize_t write_to_pipe(int fd, std::string_view text) noexcept {
#ifdef F_SETNOSIGPIPE
    const int former = ::fcntl(fd, F_GETNOSIGPIPE);
    ::fcntl(fd, F_SETNOSIGPIPE, 1);
#endif
    const ssize_t written = ::write(fd, text.data(), text.size());
#ifdef F_SETNOSIGPIPE
    ::fcntl(fd, F_SETNOSIGPIPE, former);
#endif
    return written;
}

bool write_to_file(int fd, off_t offset, std::string_view text) noexcept {
    const off_t end = offset + std::ssize(text);
    return end <= largest_file_size() && write_whole(text, [&](std::string_view rest) {
               return ::pwrite(fd, rest.data(), rest.size(), end - std::ssize(rest));
           });
}

// Standard error may be a blocking pipe, whose flags are not ours to change.
bool write_to_stream(int fd, std::string_view text) noexcept {
    return write_whole(text, [fd](std::string_view rest) -> ssize_t {
        pollfd room{fd, POLLOUT, 0};
        if (::poll(&room, 1, 1000) != 1 || (room.revents & (POLLERR | POLLHUP)) != 0) {
            return -1;
        }
        return write_to_pipe(fd, rest.substr(0, PIPE_BUF));
    });
}

} // namespace

off_t largest_file_size() noexcept {
    constexpr auto unlimited = static_cast<rlim_t>(std::numeric_limits<off_t>::max());
    rlimit limit{unlimited, unlimited};
    ::getrlimit(RLIMIT_FSIZE, &limit);
    return static_cast<off_t>(std::min(limit.rlim_cur, unlimited));
}

OpenFile::operator bool() const noexcept {
    return fd >= 0 && identity != FileIdentity{} && identity_in(status_of(fd)) == identity;
}

std::optional<Output> Output::open(const char* variable) {
    const std::string_view value = loader::trusted_variable(variable);
    if (value.empty()) {
        return std::nullopt;
    }
    Output output;
    const FileStatus found = status_of(std::string{value});
    // A name such as /dev/stderr may lead to the program's log, which must not be replaced.
    for (const int fd : {STDERR_FILENO, STDOUT_FILENO}) {
        output.file_ = note_file(fd);
        if (value == "-" || (output.file_ && output.file_.identity == identity_in(found))) {
            return output;
        }
    }

    std::error_code ignored;
    const fs::path path = fs::absolute(value, ignored);
    output.root_ = identity_in(status_of("/"));
    output.is_stream_ = found.st_mode != 0 && !S_ISREG(found.st_mode);
    output.file_ = output.open_path(path, O_CREAT);
    const std::error_code error{errno, std::generic_category()};
    const bool awaits_reader = S_ISFIFO(found.st_mode) && error.value() == ENXIO;
    const bool has_room_beside =
        S_ISREG(found.st_mode) && ::access(path.parent_path().c_str(), W_OK) == 0;
    if (!output.file_ && !awaits_reader && !has_room_beside) {
        write_to_stream(STDERR_FILENO, "evloom: cannot write \"" + printable(value) + "\" for " +
                                           variable + ": " + error.message() + '\n');
        return std::nullopt;
    }
    const fs::path real = fs::canonical(path, ignored);
    output.path_ = real.empty() ? path : real;
    if ((!output.is_stream_ || S_ISFIFO(found.st_mode)) && output.reserve()) {
        output.reserved_by_ = ::getpid();
        if (loader::trusted_variable(loader::keep_variable).empty()) {
            output.truncate(0);
        }
    }
    return output;
}

// After a chroot the path names another file.
OpenFile Output::open_path(const std::string& path, int flags) const noexcept {
    if (identity_in(status_of("/")) != root_) {
        return {};
    }
    flags |= O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
    return note_file(above_standard_streams(::open(path.c_str(), flags, 0666)).release());
}

// An earlier process with the same number may have left the file. A link is never followed.
OpenFile Output::create(const std::string& path) const noexcept {
    errno = 0;
    const OpenFile file = open_path(path, O_CREAT | O_EXCL);
    const bool is_old = !file && errno == EEXIST && S_ISREG(status_of(path).st_mode);
    return is_old && ::unlink(path.c_str()) == 0 ? open_path(path, O_CREAT | O_EXCL) : file;
}

// The lock is taken anew each time, since it is lost if the program closes its descriptors.
bool Output::reserve() const noexcept {
    return file_ && (lock_file(file_) || reserved_by_ == ::getpid());
}

bool Output::claim() {
    if (is_stream_) {
        file_ = file_ || path_.empty() ? file_ : open_path(path_, 0);
        return static_cast<bool>(file_);
    }
    is_chosen_ = is_chosen_ || choose_file();
    if (is_chosen_) {
        if (!file_ && identity_in(status_of(path_)) == file_.identity) {
            file_.fd = open_path(path_, 0).fd;
        }
        reserve();
    }
    return is_chosen_;
}

// This comes as late as the first write. By then a parent that only starts a daemon has gone, and
// has left the file empty.
bool Output::choose_file() {
    if (!file_ || status_of(file_.fd).st_nlink == 0) {
        close_file(file_);
        file_ = open_path(path_, O_CREAT);
    }
    if (reserve()) {
        if (const FileStatus status = status_of(file_.fd);
            S_ISREG(status.st_mode) && status.st_size == 0 && status.st_nlink != 0) {
            return true;
        }
    }
    std::string own = path_ + '.' + digits(::getpid());
    const OpenFile file = create(own);
    if (file) {
        close_file(file_);
        file_ = file;
        path_ = std::move(own);
    }
    return static_cast<bool>(file);
}

bool Output::is_shared_fifo() const noexcept {
    return !path_.empty() && S_ISFIFO(status_of(file_.fd).st_mode) && !reserve();
}

void Output::replace(std::string_view text) {
    if (!replace_by_rename(text) && write_at(0, text)) {
        truncate(std::ssize(text));
    }
}

// Returns false if the folder cannot be used. If the disk is full, the last report stays.
bool Output::replace_by_rename(std::string_view text) {
    const fs::path path{path_};
    const std::string temporary =
        path.parent_path() / ('.' + path.filename().string() + '.' + digits(::getpid()) + ".tmp");
    const mode_t mode = status_of(path_).st_mode;
    if (mode != 0 && !S_ISREG(mode)) {
        return false;
    }
    OpenFile fresh = create(temporary);
    if (!fresh) {
        return errno == ENOSPC || errno == EDQUOT;
    }
    if (mode != 0) {
        ::fchmod(fresh.fd, mode & 0666);
    }
    lock_file(fresh);
    const bool written = write_to_file(fresh.fd, 0, text);
    if (written && ::rename(temporary.c_str(), path_.c_str()) == 0) {
        close_file(file_);
        file_ = fresh;
        return true;
    }
    ::unlink(temporary.c_str());
    close_file(fresh);
    return !written;
}

bool Output::write_at(off_t offset, std::string_view text) const noexcept {
    return file_ && write_to_file(file_.fd, offset, text);
}

void Output::truncate(off_t size) const noexcept {
    if (file_ && !is_stream_ && status_of(file_.fd).st_size > size) {
        [[maybe_unused]] const int result = ::ftruncate(file_.fd, size);
    }
}

bool Output::append(std::string_view text) const noexcept {
    return file_ && write_to_stream(file_.fd, text);
}

} // namespace evloom::recorder
