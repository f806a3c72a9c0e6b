#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <sys/types.h>

namespace evloom::recorder {

/// The device and the inode of a file.
using FileIdentity = std::pair<dev_t, ino_t>;

/// A descriptor that the program may close at any time, and whose number it may then reuse.
struct OpenFile {
    int fd = -1;
    FileIdentity identity{};

    /// Whether the descriptor is still this file's.
    explicit operator bool() const noexcept;
};

/// Where a variable sends its output. Each process writes through a copy of what open() returned.
/// No call raises a signal, and those that write need a claim.
class Output {
public:
    /// Opens the file, and reserves it unless another process has. If the file cannot be used, this
    /// says so on standard error.
    static std::optional<Output> open(const char* variable);

    /// Whether this is anything but a regular file of our own.
    bool is_stream() const noexcept { return is_stream_; }
    /// -1 if the program has closed it.
    int descriptor() const noexcept { return file_ ? file_.fd : -1; }

    /// Makes sure that there is a file to write. The first call takes the variable's file if that
    /// is empty and no other process has reserved it, and otherwise FILE.PID.
    bool claim();
    /// Whether this is a FIFO that another process has reserved.
    bool is_shared_fifo() const noexcept;

    /// Replaces the contents: atomically if the folder can be written, and otherwise in place.
    void replace(std::string_view text);
    bool write_at(off_t offset, std::string_view text) const noexcept;
    void truncate(off_t size) const noexcept;
    /// For a stream. It gives up on a reader that takes nothing for a second.
    bool append(std::string_view text) const noexcept;

private:
    OpenFile open_path(const std::string& path, int flags) const noexcept;
    OpenFile create(const std::string& path) const noexcept;
    bool reserve() const noexcept;
    bool choose_file();
    bool replace_by_rename(std::string_view text);

    /// Absolute, and without symbolic links. Empty for a standard stream.
    std::string path_;
    OpenFile file_;
    FileIdentity root_{};
    pid_t reserved_by_ = 0;
    bool is_stream_ = true;
    bool is_chosen_ = false;
};

/// The most bytes that RLIMIT_FSIZE allows in a file.
off_t largest_file_size() noexcept;

} // namespace evloom::recorder
