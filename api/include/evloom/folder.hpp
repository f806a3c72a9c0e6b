#pragma once

#include <evloom/continuation.hpp>
#include <evloom/result.hpp>
#include <evloom/time.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace evloom {

struct FolderChange {
    enum class Kind : std::uint8_t {
        found,   ///< The entry was there at the start.
        listed,  ///< Every such entry has been reported. This comes once, and has no name.
        created, ///< The name is new. A file may still be incomplete: wait for `written`.
        written, ///< The name has new, complete content.
        removed, ///< The entry is gone. A folder's entries are reported before the folder.
        renamed, ///< The entry replaces any file of that name. For a file, `written` follows.
    };

    Kind kind{};
    /// Relative to the watched folder, such as "jobs/a.conf".
    std::string name{};
    /// Only for `renamed`. A folder's entries move with it, and are not reported.
    std::string former_name{};
    /// False for a symbolic link to a folder.
    bool is_folder = false;
};

struct WatchOptions {
    /// Also watches all the folders below. Symbolic links to folders are not entered.
    bool recursive = false;
    /// How often a folder without inotify is scanned. A file whose closing was not seen counts as
    /// written once it has stayed the same for this long. The shortest is 10 ms.
    Delay interval = std::chrono::milliseconds{500};
};

/// Reports the entries of a folder, and then their changes, to a callback or to tasks.
///
/// Changes that follow each other quickly may be merged, but the reports always add up to what the
/// folder holds. The folder is whatever the path names at the moment, and a missing folder counts
/// as empty. Like a watcher, a Folder may be destroyed in its callback, and may outlive its loop.
class EVLOOM_API Folder {
    struct State;

public:
    class EVLOOM_API Next {
    public:
        explicit Next(const Folder& folder) noexcept : state_{folder.state_} {}
        Next(Next&&) noexcept = default;
        ~Next();

        bool await_ready() const noexcept;
        void await_suspend(Continuation task) noexcept;
        Result<FolderChange> await_resume();

    private:
        std::shared_ptr<State> state_;
        coro::Waiter waiter_;
    };

    /// Calls `on_change` from the loop. If that throws, the other changes wait for the next run.
    /// A relative path is resolved now. Throws std::invalid_argument for a path that is empty or
    /// holds a NUL, and std::system_error for one that exists but is no readable folder.
    Folder(Loop& loop, const std::string& path, std::function<void(const FolderChange&)> on_change,
           const WatchOptions& options = {});
    /// The same for tasks, which await next(). It keeps the loop alive only while a task waits.
    Folder(Loop& loop, const std::string& path, const WatchOptions& options = {})
        : Folder{loop, path, nullptr, options} {}
    Folder(Folder&&) = delete;
    ~Folder();

    /// Gives the next change to the task that has waited longest. A cancelled wait loses no change.
    /// It fails only if the Folder is destroyed, with std::errc::operation_canceled. Throws
    /// std::logic_error if the Folder has a callback.
    [[nodiscard]] Next next() const;

    /// The absolute path.
    const std::string& path() const noexcept;
    /// Whether a Folder with a callback keeps run() from returning. The default is true.
    void set_keeps_loop_alive(bool keeps) noexcept;

private:
    std::shared_ptr<State> state_;
};

} // namespace evloom
