#include "net/dns/configuration.hpp"

#include "net/dns/names.hpp"

#include <cstdlib>
#include <stdexcept>
#include <system_error>

#include <sys/stat.h>

namespace evloom::net::dns {
namespace {

constexpr const char* nsswitch_path = "/etc/nsswitch.conf";

void require(bool holds, const std::string& rule) {
    if (!holds) {
        throw std::invalid_argument{"evloom: " + rule};
    }
}

void check(const ResolverOptions& options) {
    const DnsSettings& settings = options.settings;
    for (const Address& server : settings.servers) {
        require(!bytes_of(server).empty(),
                "the name server '" + server.to_string() + "' is not an IP address");
    }
    require(!settings.timeout || settings.timeout->value() > Duration::zero(),
            "a resolver's timeout must be above zero");
    require(settings.attempts != 0U && settings.attempts <= 255U,
            "a resolver makes 1 to 255 attempts");
    require(options.source.family() != Address::Family::local,
            "a resolver's source must be an IP address");
}

void overlay(Settings& settings, const DnsSettings& given) {
    if (!given.servers.empty()) {
        settings.servers.clear();
        for (const Address& server : given.servers) {
            settings.servers.push_back(server.port() == 0 ? server.with_port(53) : server);
        }
    }
    if (given.search) {
        settings.search.clear();
        for (const std::string& domain : *given.search) {
            const std::optional<Name> name = parse_name(domain, NameKind::host);
            require(name.has_value(), "'" + domain + "' is not a domain to search");
            settings.search.push_back(name->text);
        }
    }
    settings.ndots = given.ndots.value_or(settings.ndots);
    settings.timeout = given.timeout.value_or(settings.timeout);
    settings.attempts = given.attempts.value_or(settings.attempts);
    settings.rotate = given.rotate.value_or(settings.rotate);
    settings.tcp_only = given.tcp_only.value_or(settings.tcp_only);
    settings.edns = given.edns.value_or(settings.edns);
}

} // namespace

Configuration::Stamp Configuration::stamp_of(const std::string& path) noexcept {
    struct stat status {};
    if (path.empty() || ::stat(path.c_str(), &status) != 0) {
        return {};
    }
#ifdef __APPLE__
    const timespec changed = status.st_ctimespec;
#else
    const timespec changed = status.st_ctim;
#endif
    return {static_cast<std::int64_t>(status.st_dev), static_cast<std::int64_t>(status.st_ino),
            status.st_size, changed.tv_sec, changed.tv_nsec};
}

template <typename Contents>
void Configuration::WatchedFile<Contents>::open(const std::string& path,
                                                const std::string& system_path) {
    stamp = stamp_of(path);
    if (!path.empty() && (stamp != Stamp{} || path != system_path)) {
        contents = Contents::read(path);
    }
}

template <typename Contents>
bool Configuration::WatchedFile<Contents>::refresh(const std::string& path) {
    const Stamp now = stamp_of(path);
    if (now == stamp || now == Stamp{}) {
        return false;
    }
    try {
        contents = Contents::read(path);
    } catch (const std::system_error& error) {
        read_error = error.what();
        return false;
    }
    stamp = now;
    read_error.clear();
    return true;
}

Configuration::Configuration(ResolverOptions options) : options_{std::move(options)} {
    check(options_);
    const ResolverOptions defaults;
    resolv_conf_.open(options_.resolv_conf, defaults.resolv_conf);
    hosts_.open(options_.hosts, defaults.hosts);
    if (options_.resolv_conf == defaults.resolv_conf) {
        environment_ = settings_from_environment();
        is_systems_ = options_.hosts == defaults.hosts && options_.settings.servers.empty() &&
                      !options_.settings.search;
    }
    if (is_systems_) {
        nsswitch_.refresh(nsswitch_path);
        has_host_aliases_ = std::getenv("HOSTALIASES") != nullptr;
    }
    settings_ = merge();
}

void Configuration::refresh() {
    hosts_.refresh(options_.hosts);
    if (is_systems_) {
        nsswitch_.refresh(nsswitch_path);
    }
    if (resolv_conf_.refresh(options_.resolv_conf)) {
        settings_ = merge();
    }
}

bool Configuration::has_other_sources() const noexcept {
#ifdef __APPLE__
    // macOS has no nsswitch.conf, but always has mDNS and scoped resolvers.
    return is_systems_;
#else
    return nsswitch_.contents.has_other_sources || has_host_aliases_;
#endif
}

Settings Configuration::merge() const {
    Settings settings;
    if (!options_.resolv_conf.empty()) {
        settings.servers = {Address{"127.0.0.1", 53}};
        settings.search = ResolvConf::default_search();
        overlay(settings, resolv_conf_.contents.settings);
        overlay(settings, environment_);
    }
    overlay(settings, options_.settings);
    return settings;
}

std::vector<std::string> Configuration::warnings() const {
    std::vector<std::string> all = resolv_conf_.contents.warnings;
    const std::vector<std::string> of_hosts = hosts_.contents.warnings();
    all.insert(all.end(), of_hosts.begin(), of_hosts.end());
    all.insert(all.end(), {resolv_conf_.read_error, hosts_.read_error});
    std::erase(all, "");
    return all;
}

} // namespace evloom::net::dns
