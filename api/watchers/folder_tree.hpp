#pragma once

#include <evloom/deferred.hpp>
#include <evloom/descriptor.hpp>
#include <evloom/folder.hpp>
#include <evloom/fork_count.hpp>
#include <evloom/io.hpp>
#include <evloom/phase.hpp>
#include <evloom/stat.hpp>
#include <evloom/timer.hpp>

#include <deque>
#include <map>
#include <set>

#include <dirent.h>

namespace evloom::folders {

/// What the program has been told of a folder, and the work that brings this up to date.
///
/// Only a look at an entry, with lstat(), decides what has changed. inotify's hints say which
/// entries to look at, and a scan looks at all of a folder's. A rename shows as a known inode under
/// a new name, so it needs no pairing of hints, and is also found by polling.
class Tree {
public:
    /// Schedules `delivery` whenever there may be new changes. Throws like Folder's constructor.
    Tree(const std::string& path, const WatchOptions& options, Deferred& delivery);

    const std::string& path() const noexcept { return root_watcher_.path(); }
    void set_keeps_loop_alive(bool keeps) noexcept { timer_.set_keeps_loop_alive(keeps); }
    bool has_change() const noexcept { return !changes_.empty(); }
    FolderChange take_change();

private:
    using Kind = FolderChange::Kind;
    using FileId = std::pair<dev_t, ino_t>;
    /// When a look is due, and a serial number.
    using Turn = std::pair<TimePoint, std::uint64_t>;

    /// The kernel queues the two halves of a rename apart, and a read may come between them.
    static constexpr std::chrono::milliseconds wait_for_new_name{20};

    struct Stamp {
        /// S_IFREG and the like; 0 if there is no such entry.
        mode_t type = 0;
        FileId id{};
        /// For a symbolic link, the rest describes its target.
        bool leads_to_folder = false;
        ino_t target = 0;
        off_t size = 0;
        Duration modified{};
        Duration changed{};

        bool has_data() const noexcept { return type == S_IFREG || type == S_IFLNK; }
        bool has_same_data(const Stamp& other) const noexcept {
            return id == other.id && target == other.target && size == other.size &&
                   modified == other.modified;
        }
    };

    /// How far a file is on its way to being reported as written.
    struct Writing {
        enum Stage : std::uint8_t {
            none,
            settling, ///< The file is reported if it is unchanged at `settles_at`.
            created,  ///< inotify has seen the name appear, by open() or by link().
            open,     ///< inotify will tell when the writer closes the file.
            closed,   ///< The next look reports the file.
        };

        Stage stage = none;
        TimePoint settles_at{};
    };

    struct Listing;

    /// A name in a folder. The program knows of it only if the stamp has a type.
    struct Entry {
        /// Null for the root.
        Listing* parent = nullptr;
        std::string_view name;
        Stamp stamp;
        /// Only for a folder that is entered.
        std::shared_ptr<Listing> listing;
        Writing writing;
        /// The look that is queued, or else the last look.
        Turn turn;
        TimePoint missing_since = TimePoint::max();
    };

    /// Whether hints tell of all changes. A folder is polled until a scan with a watch has ended.
    enum class Trust : std::uint8_t { polled, catching_up, watched };

    struct Listing {
        Entry* owner = nullptr;
        std::map<std::string, Entry, std::less<>> entries;
        int watch = -1;
        Trust trust = Trust::polled;
        bool awaits_scan = false;
    };

    /// First looks at the new names that readdir() gives, and then at the known ones. In that order
    /// a rename is found before the look at its former name.
    struct Scan {
        std::weak_ptr<Listing> listing;
        FileId id;
        std::unique_ptr<DIR, int (*)(DIR*)> stream;
        std::uint64_t turns_before;
        /// The last known name that was looked at; nothing while readdir() has more.
        std::optional<std::string> cursor{};
    };

    // folder_tree.cpp: what a look finds.
    static std::optional<Stamp> stamp_at(int folder, const char* path, bool is_root) noexcept;
    static std::string name_of(const Entry& entry);
    static bool contains(const Entry& outer, const Entry& inner) noexcept;
    static Entry& entry_in(Listing& listing, std::string_view name);
    std::string path_of(const Entry& entry) const;
    bool is_in_place(const Entry& entry) const;
    void complain(const char* attempt, const Entry& entry, int error);
    void report(Kind kind, const Entry& entry);
    void look(Entry& entry);
    void judge(Entry& entry, const std::optional<Stamp>& seen);
    bool may_turn_up(Entry& entry);
    void update(Entry& entry, const Stamp& seen);
    bool compare(Entry& entry, const Stamp& known, const Entry* former);
    void enter(Entry& folder, bool is_new, bool has_moved);
    void follow_writing(Entry& entry, bool differs);
    Entry* former_entry(const Entry& entry, const Stamp& seen) const;
    void clear(Entry& entry);
    bool is_indexed(const Entry& entry) const noexcept;
    void unindex(const Entry& entry) noexcept;

    // folder_scans.cpp: when to look.
    TimePoint in(Duration delay) const noexcept;
    void queue_look(Entry& entry, std::optional<TimePoint> when = {});
    void withdraw_look(Entry& entry) noexcept;
    void queue_scan(Listing& listing);
    void distrust(Listing& listing);
    void distrust_all();
    int begin_scan(const std::shared_ptr<Listing>& listing);
    void continue_scan();
    bool scanning() const noexcept { return scan_ || !scans_.empty(); }
    bool step();
    void sweep();
    void work();

    // folder_hints.cpp: inotify.
    void open_inotify();
    void drop_inotify(int error);
    void watch(Listing& listing);
    void unwatch(Listing& listing) noexcept;
    bool read_hints();
    void take_hint(Entry& entry, std::uint32_t event, std::uint32_t cookie);

    bool recursive_;
    Duration interval_;
    std::deque<FolderChange> changes_;
    std::set<int> logged_errors_;

    Entry root_;
    /// The entries that a rename may have come from.
    std::map<FileId, Entry*> by_id_;
    std::map<int, Listing*> by_watch_;
    std::set<Listing*> listings_;

    std::uint64_t turns_ = 0;
    std::map<Turn, Entry*> looks_;
    /// For the files that settle, and the missing entries that may turn up under another name.
    std::map<Turn, Entry*> later_looks_;
    std::deque<std::weak_ptr<Listing>> scans_;
    std::optional<Scan> scan_;
    /// The cookie of the last rename, if its file was open.
    std::optional<std::uint32_t> renamed_while_open_;

    TimePoint now_;
    /// When watching began, on the wall clock; nothing once `listed` has been reported.
    std::optional<Duration> began_ = std::chrono::system_clock::now().time_since_epoch();
    /// Nothing while a sweep is under way.
    std::optional<TimePoint> next_sweep_;
    unsigned sweeps_ = 0;
    unsigned fork_count_ = fork_count();
    /// The kernel may hold hints that the last slice has not read.
    bool hints_left_ = false;
    bool in_slice_ = false;

    Deferred& delivery_;
    Descriptor inotify_;
    /// Calls work(). It is always active, since it keeps the loop alive.
    Timer timer_;
    Io hints_;
    Fork fork_;
    /// Notices when the path comes to name another folder.
    Stat root_watcher_;
};

} // namespace evloom::folders
