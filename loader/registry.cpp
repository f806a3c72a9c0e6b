#include "loader/registry.hpp"

#include "loader/environment.hpp"
#include "loader/probe.hpp"

#include <algorithm>
#include <cerrno>

#include <dirent.h>

namespace evloom::loader {
namespace {

// Runs when libevloom is loaded: before the program can change directory, and before it can fork
// halfway through the first call of instance().
[[gnu::constructor]] void make_registry() noexcept {
    try {
        Registry::instance();
    } catch (const std::exception&) {
        return; // The first use tries again, and has a caller to report to.
    }
}

// The directory_iterator of libstdc++ 12 ends the program if it runs out of memory.
Listing list_plugin_files(const std::string& folder) {
    Listing listing;
    const std::unique_ptr<DIR, int (*)(DIR*)> entries{::opendir(folder.c_str()), &::closedir};
    while (entries) {
        errno = 0;
        const dirent* entry = ::readdir(entries.get());
        if (entry == nullptr) {
            break;
        }
        if (const std::string_view name = entry->d_name; name.ends_with(".so") && name != ".so") {
            listing.files.push_back(folder + (folder.ends_with('/') ? "" : "/") + entry->d_name);
        }
    }
    listing.error = {errno, std::generic_category()};
    throw_if_out_of_descriptors({listing.error, {}}, folder);
    if (listing.error == std::errc::not_enough_memory) {
        throw std::system_error{listing.error, "cannot list " + folder};
    }
    std::ranges::sort(listing.files);
    return listing;
}

} // namespace

Registry& Registry::instance() {
    static Registry& registry = *new Registry;
    return registry;
}

Registry::Registry() : library_path_{own_location()} {
    if (!library_path_.empty()) {
        installed_folder_ = library_path_.substr(0, library_path_.rfind('/')) + "/evloom/backends";
    }
}

Listing Registry::list(const std::string& folder) {
    if (auto known = recall(folders_, folder)) {
        return std::move(*known);
    }
    Listing listing = list_plugin_files(folder);
    const std::lock_guard lock{mutex_};
    return folders_.try_emplace(folder, std::move(listing)).first->second;
}

void Registry::rescan() {
    std::unique_lock lock{mutex_};
    const auto before = folders_;
    lock.unlock();
    for (const auto& folder : before) {
        if (Listing listing = list_plugin_files(folder.first); !listing.error) {
            lock.lock();
            folders_[folder.first] = std::move(listing);
            lock.unlock();
        }
    }
    lock.lock();
    std::erase_if(files_, [](const auto& file) { return file.second.table == nullptr; });
    ++rescans_;
}

Candidate Registry::load(const std::string& path, bool only_once) {
    if (auto known = find(path)) {
        return std::move(*known);
    }
    auto [candidate, lasting] = load_plugin(path);
    const std::lock_guard lock{mutex_};
    return lasting || only_once ? files_.try_emplace(path, candidate).first->second : candidate;
}

std::string Registry::search_key(std::string_view question) const {
    std::string key = std::to_string(rescans_);
    key.append(1, '\0').append(trusted_variable(plugin_path_variable));
    return std::move(key.append(1, '\0').append(question));
}

void Registry::note_search(std::string key, Backends outcome) noexcept try {
    constexpr std::size_t most_kept = 16;
    const std::lock_guard lock{mutex_};
    if (searches_.size() == most_kept) {
        searches_.clear();
    }
    searches_.insert_or_assign(std::move(key), std::move(outcome));
} catch (const std::bad_alloc&) {
    // The next loop searches again.
}

// Only success is remembered. What a kernel refuses now, it may grant later.
std::optional<Failure> Registry::probe_once(const evloom_backend& backend, Capabilities required) {
    if (const auto passed = recall(probed_, &backend); passed && has(*passed, required)) {
        return std::nullopt;
    }
    auto failure = probe(backend, required);
    if (!failure) {
        const std::lock_guard lock{mutex_};
        probed_[&backend] |= required;
    }
    return failure;
}

} // namespace evloom::loader
