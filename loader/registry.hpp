#pragma once

#include "loader/failure.hpp"
#include "loader/fork_proof_mutex.hpp"
#include "loader/plugin_file.hpp"

#include <evloom/backends.hpp>

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace evloom::loader {

struct Listing {
    /// The paths that end in ".so", sorted.
    std::vector<std::string> files;
    std::error_code error;
};

/// What the process has learnt about plugin folders, files and backends.
///
/// The mutex is never held across a call into the dynamic linker or a plugin: a drop-in comes here
/// from its constructor, with the linker's lock held. Two threads may therefore load one file at
/// the same time, which does no harm.
class Registry {
public:
    /// It is never destroyed, so loops can be opened while the process exits.
    static Registry& instance();

    /// Where libevloom is, and the plugins that were installed with it. Empty if that is unknown.
    const std::string& library_path() const noexcept { return library_path_; }
    const std::string& installed_folder() const noexcept { return installed_folder_; }

    /// These two throw std::system_error for a want of descriptors or memory.
    Listing list(const std::string& folder);
    void rescan();

    /// The outcome of an earlier load.
    std::optional<Candidate> find(const std::string& path) const { return recall(files_, path); }
    /// With `only_once`, no failure leads to another look at the file before a rescan.
    Candidate load(const std::string& path, bool only_once = false);

    // These keep the outcomes of searches in which no plugin failed. Searching again for each loop
    // would make a loop's creation a fifth slower.

    using Backends = std::vector<const evloom_backend*>;
    /// Describes a search by all that its outcome depends on. `question` is the caller's part.
    std::string search_key(std::string_view question) const;
    std::optional<Backends> recall_search(const std::string& key) const {
        return recall(searches_, key);
    }
    void note_search(std::string key, Backends outcome) noexcept;

    /// Probes the backend, unless it has passed a probe for all of these capabilities.
    std::optional<Failure> probe_once(const evloom_backend& backend, Capabilities required);

private:
    Registry();

    template <typename Key, typename Value>
    std::optional<Value> recall(const std::map<Key, Value>& map, const Key& key) const {
        const std::lock_guard lock{mutex_};
        const auto known = map.find(key);
        return known != map.end() ? std::optional{known->second} : std::nullopt;
    }

    std::string library_path_;
    std::string installed_folder_;
    std::mutex& mutex_ = core::fork_proof_mutex();
    std::map<std::string, Listing> folders_;
    std::map<std::string, Candidate> files_;
    std::map<const evloom_backend*, Capabilities> probed_;
    std::map<std::string, Backends> searches_;
    std::atomic<unsigned> rescans_{0};
};

} // namespace evloom::loader
