#pragma once

#include "loader/plugin_file.hpp"

#include <evloom/backends.hpp>

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

namespace evloom::loader {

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

    Listing list(const std::string& folder);
    void rescan();

    /// The outcome of an earlier load.
    std::optional<Candidate> find(const std::string& path);
    Candidate load(const std::string& path);
    /// Like load(), but no failure leads to another look at the file before a rescan.
    Candidate load_once(const std::string& path);

    bool passed_probe(const evloom_backend& backend);
    void note_passed_probe(const evloom_backend& backend);

    /// The last choice, since choosing costs as much as making a loop. Null for another question,
    /// and after a rescan.
    const evloom_backend* answer_to(const std::string& question);
    void note_answer(std::string question, const evloom_backend& backend) noexcept;

private:
    Registry();

    Candidate remember(Candidate candidate);

    std::string library_path_;
    std::string installed_folder_;
    std::mutex mutex_;
    std::map<std::string, Listing> folders_;
    std::map<std::string, Candidate> files_;
    std::set<const evloom_backend*> probed_;
    std::string question_;
    const evloom_backend* answer_ = nullptr;
};

} // namespace evloom::loader
