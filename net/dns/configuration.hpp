#pragma once

#include <evloom/net/dns_config.hpp>

#include <array>
#include <chrono>
#include <cstdint>

namespace evloom::net::dns {

/// DnsSettings with every value decided.
struct Settings {
    std::vector<Address> servers;
    std::vector<std::string> search;
    unsigned ndots = 1;
    Delay timeout = std::chrono::seconds{5};
    unsigned attempts = 2;
    bool rotate = false;
    bool tcp_only = false;
    bool edns = false;
};

/// What LOCALDOMAIN and RES_OPTIONS add to the system's resolv.conf.
DnsSettings settings_from_environment();

/// What the resolver needs to know of nsswitch.conf.
struct Nsswitch {
    /// Throws like ResolvConf::read().
    static Nsswitch read(const std::string& path);

    /// Whether the servers may be asked for the addresses of `host`, which is in lower case.
    bool uses_dns_for(std::string_view host) const noexcept {
        return uses_dns && !(mdns_before_dns && host.ends_with(".local"));
    }

    /// The `hosts` line names a source other than `files` and `dns`.
    bool has_other_sources = false;
    /// The `hosts` line names `files`, and does not name `dns` earlier.
    bool files_before_dns = true;
    /// The `hosts` line names `dns`, or `resolve`, which is systemd's way to the name servers.
    bool uses_dns = true;
    /// The `hosts` line names one of the mDNS sources, and does not name `dns` earlier.
    bool mdns_before_dns = false;
};

/// A resolver's options together with what the files and the environment say.
class Configuration {
public:
    /// Throws as Resolver's constructor does.
    explicit Configuration(ResolverOptions options);

    /// Reads the files that have changed. A file that is gone, as after a chroot, or that cannot
    /// be read now, keeps its former contents.
    void refresh();

    const ResolverOptions& options() const noexcept { return options_; }
    const Settings& settings() const noexcept { return settings_; }
    const Hosts& hosts() const noexcept { return hosts_.contents; }
    std::vector<std::string> warnings() const;
    /// Whether the options leave the files, the servers and the search list to the system.
    bool is_systems() const noexcept { return is_systems_; }
    /// Whether getaddrinfo() has sources of host names that the resolver lacks.
    bool has_other_sources() const noexcept;
    /// Has its defaults unless is_systems().
    const Nsswitch& nsswitch() const noexcept { return nsswitch_.contents; }

private:
    using Stamp = std::array<std::int64_t, 5>;

    template <typename Contents>
    struct WatchedFile {
        Contents contents;
        Stamp stamp{};
        /// Why the last change could not be read.
        std::string read_error;

        void open(const std::string& path, const std::string& system_path);
        bool refresh(const std::string& path);
    };

    static Stamp stamp_of(const std::string& path) noexcept;
    Settings merge() const;

    ResolverOptions options_;
    WatchedFile<ResolvConf> resolv_conf_;
    WatchedFile<Hosts> hosts_;
    WatchedFile<Nsswitch> nsswitch_;
    DnsSettings environment_;
    Settings settings_;
    bool is_systems_ = false;
    /// HOSTALIASES names a file of short names, which only getaddrinfo() reads.
    bool has_host_aliases_ = false;
};

} // namespace evloom::net::dns
