#include "net/dns/config_file.hpp"
#include "net/dns/configuration.hpp"

#include <algorithm>

namespace evloom::net::dns {
namespace {

/// `line` is such as "files mdns4_minimal [notfound=return] dns".
std::vector<std::string_view> sources_in(std::string_view line) {
    std::vector<std::string_view> sources;
    while (!line.empty()) {
        const bool is_action = line.starts_with('[');
        const std::string_view word =
            line.substr(0, is_action ? line.find(']') : line.find_first_of(" :[]"));
        if (!is_action && !word.empty()) {
            sources.push_back(word);
        }
        line.remove_prefix(std::max<std::size_t>(word.size(), 1));
    }
    return sources;
}

} // namespace

Nsswitch Nsswitch::read(const std::string& path) {
    constexpr std::string_view database = "hosts";
    Nsswitch result;
    for (ConfigFile file{path}; file.next_line();) {
        std::string line;
        for (const std::string_view word : file.words()) {
            line.append(word) += ' ';
        }
        if (line.substr(0, line.find_first_of(" :")) == database) {
            const auto sources = sources_in(std::string_view{line}.substr(database.size()));
            const auto files = std::ranges::find(sources, "files");
            const auto dns = std::ranges::find(sources, "dns");
            result.files_before_dns = files < dns;
            result.uses_dns = dns != sources.end() || std::ranges::count(sources, "resolve") > 0;
            result.mdns_before_dns = std::any_of(sources.begin(), dns, [](std::string_view name) {
                return name.starts_with("mdns");
            });
            for (const std::string_view source : sources) {
                result.has_other_sources |= source != "files" && source != "dns";
            }
        }
    }
    return result;
}

} // namespace evloom::net::dns
