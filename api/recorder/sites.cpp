#include "api/recorder/sites.hpp"

#include "api/recorder/symbols.hpp"
#include "api/recorder/text.hpp"

#include <filesystem>
#include <vector>

#include <dlfcn.h>
#ifdef __ELF__
#include <link.h>
#endif

namespace evloom::recorder {
namespace {

/// The module and the offset, as a Site has them.
using Location = std::pair<std::string_view, std::uintptr_t>;

constexpr std::string_view no_module = "(generated code)";

#ifdef DLFO_STRUCT_HAS_EH_DBASE

// Unlike dladdr(), this takes no lock. A module's destructor may wait for a loop's thread while
// dlclose() holds that lock. It is also quick enough to be asked again for each call.
constexpr bool notices_unloading = true;

Location locate(const void* code) noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(code);
    dl_find_object found;
    if (::_dl_find_object(const_cast<void*>(code), &found) != 0) {
        return {no_module, address};
    }
    return {found.dlfo_link_map->l_name, address - found.dlfo_link_map->l_addr};
}

#else

constexpr bool notices_unloading = false;

Location locate(const void* code) noexcept {
    const auto address = reinterpret_cast<std::uintptr_t>(code);
    Dl_info found{};
    if (::dladdr(code, &found) == 0 || found.dli_fname == nullptr) {
        return {no_module, address};
    }
#ifdef __ELF__
    if (static_cast<const Elf32_Ehdr*>(found.dli_fbase)->e_type == ET_EXEC) {
        return {found.dli_fname, address};
    }
#endif
    return {found.dli_fname, address - reinterpret_cast<std::uintptr_t>(found.dli_fbase)};
}

#endif

bool is_part_of_evloom(std::string_view module) noexcept {
    const std::string_view file = module.substr(module.rfind('/') + 1);
    return file.starts_with("libevloom") ||
           (file.starts_with("libev") && module.find("evloom/compat/") != std::string_view::npos);
}

void name_sites_of(const std::string& module, const std::string& program,
                   const std::vector<Site*>& sites) {
    std::map<std::uintptr_t, std::string> symbols;
    for (const Site* site : sites) {
        symbols[site->offset];
    }
    std::error_code error;
    const std::string path =
        module.empty() ? program : std::filesystem::canonical(module, error).string();
    // This link leads to the running program even if an upgrade has replaced its file.
    if (!(module.empty() && find_functions("/proc/self/exe", symbols))) {
        find_functions(path, symbols);
    }
    for (Site* site : sites) {
        const std::string name = callback_name(symbols[site->offset]);
        site->is_wrapper = is_wrapper_name(name);
        site->name = printable(name);
        site->place = printable(error ? module : path) + "+0x" + digits(site->offset, 16);
    }
}

} // namespace

bool Site::is_still_at(const void* code) const noexcept {
    return !notices_unloading || module.empty() || locate(code) == Location{module, offset};
}

const Site* Sites::find(const void* code) {
    const auto [module, offset] = locate(code);
    if (is_part_of_evloom(module)) {
        return nullptr;
    }
    const std::pair place{std::string{module}, offset};
    const std::lock_guard lock{mutex_};
    if (sites_.size() >= most && !sites_.contains(place)) {
        return &others_;
    }
    return &sites_.try_emplace(place, Site{place.first, offset}).first->second;
}

void Sites::name_all(const std::string& program) {
    std::map<std::string, std::vector<Site*>> unnamed;
    std::unique_lock lock{mutex_};
    for (auto& [place, site] : sites_) {
        if (site.place.empty()) {
            unnamed[site.module].push_back(&site);
        }
    }
    lock.unlock();
    for (const auto& [module, sites] : unnamed) {
        name_sites_of(module, program, sites);
    }
}

} // namespace evloom::recorder
