#include "loader/discovery.hpp"

#include "loader/environment.hpp"
#include "loader/failure.hpp"
#include "loader/names.hpp"
#include "loader/registry.hpp"
#include "loader/standard_backends.hpp"

#include <algorithm>

// The build generates linked_plugins.inc, with EVLOOM_PLUGIN(entry) for each entry function.
#ifdef EVLOOM_LINK_PLUGINS
#define EVLOOM_PLUGIN(entry) extern "C" const evloom_backend* entry();
#include "linked_plugins.inc"
#undef EVLOOM_PLUGIN
#endif

namespace evloom::loader {
namespace {

/// The tables of the plugins that EVLOOM_LINK_PLUGINS made part of libevloom.
std::vector<const evloom_backend*> linked_plugins() {
    return {
#ifdef EVLOOM_LINK_PLUGINS
#define EVLOOM_PLUGIN(entry) entry(),
#include "linked_plugins.inc"
#endif
    };
}

void add_folder(std::vector<PluginFolder>& folders, std::string_view path) {
    while (path.size() > 1 && path.ends_with('/')) {
        path.remove_suffix(1);
    }
    if (std::ranges::find(folders, path, &PluginFolder::path) == folders.end()) {
        folders.push_back({std::string{path}, path.starts_with('/') ? "" : "not an absolute path"});
    }
}

std::vector<PluginFolder> search_path(std::span<const std::string> plugin_path) {
    std::vector<PluginFolder> folders;
    for (const std::string& path : plugin_path) {
        if (!path.starts_with('/')) {
            throw std::system_error{std::make_error_code(std::errc::invalid_argument),
                                    "the plugin folder \"" + path + "\" is not an absolute path"};
        }
        add_folder(folders, path);
    }
    for (const std::string_view path : split(trusted_variable(plugin_path_variable), ':')) {
        add_folder(folders, path);
    }
    return folders;
}

/// Takes an installed file with a standard name for that backend, without loading it.
Candidate presume_or_load(Registry& registry, const std::string& path) {
    if (auto known = registry.find(path)) {
        return std::move(*known);
    }
    const std::string stem = stem_of(path);
    for (const StandardBackend& standard : standard_backends) {
        if (standard.name == stem) {
            return {.name = stem, .path = path, .rank = standard.rank};
        }
    }
    return registry.load(path);
}

void search(PluginFolder& folder, Loading loading, const FileObserver& observe,
            std::vector<Candidate>& candidates) {
    Registry& registry = Registry::instance();
    const Listing listing = registry.list(folder.path);
    if (listing.error) {
        folder.problem = failed_call("cannot list", listing.error.value()).reason;
    }
    for (const std::string& path : listing.files) {
        if (observe) {
            observe(path);
        }
        if (loading == Loading::on_demand && folder.path == registry.installed_folder()) {
            candidates.push_back(presume_or_load(registry, path));
        } else {
            candidates.push_back(registry.load(path, loading == Loading::everything_once));
        }
    }
}

} // namespace

BackendReport discover(std::span<const std::string> plugin_path, Loading loading,
                       const FileObserver& observe) {
    const Registry& registry = Registry::instance();
    const std::vector<const evloom_backend*> linked = linked_plugins();

    BackendReport found{.folders = search_path(plugin_path)};
    if (linked.empty() && !registry.installed_folder().empty()) {
        add_folder(found.folders, registry.installed_folder());
    }
    found.candidates.reserve(std::size(standard_backends));
    for (PluginFolder& folder : found.folders) {
        if (folder.problem.empty()) {
            search(folder, loading, observe, found.candidates);
        }
    }
    for (const evloom_backend* table : linked) {
        found.candidates.push_back(describe_plugin(*table, registry.library_path()));
    }
    return found;
}

} // namespace evloom::loader
