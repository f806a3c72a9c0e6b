// Name servers, options, the search list, and the files that they come from.

#include "compat/libevent/dns/base.hpp"
#include "net/dns/names.hpp"
#include <evloom/detail/ascii.hpp>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace evloom::libevent::dns {
namespace {

// What libevent returns beyond its documentation.
constexpr int server_is_known = 3;
constexpr int server_is_no_address = 4;

enum FileResult { cannot_open = 1, cannot_read, too_large, out_of_memory, no_servers = 6 };

/// Lets `edit` change a copy of the set-up, and returns its result.
template <typename Edit>
int change(evdns_base* base, Edit edit, int failed = -1) {
    if (base == nullptr) {
        return failed;
    }
    return or_else(failed, [&] {
        const Access access{base->events()};
        Setup setup = base->setup();
        const int result = edit(setup);
        base->set_up(std::move(setup));
        return result;
    });
}

/// The first stays first, and the others are newest first, as libevent lists them.
int add_server(Setup& setup, const net::Address& address) {
    const net::Address server = address.port() == 0 ? address.with_port(53) : address;
    std::vector<net::Address>& servers = setup.servers;
    if (std::find(servers.begin(), servers.end(), server) != servers.end()) {
        return server_is_known;
    }
    servers.insert(servers.begin() + (servers.empty() ? 0 : 1), server);
    return 0;
}

std::optional<net::Address> address_in(std::string_view text) {
    sockaddr_storage storage{};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    int size = sizeof storage;
    if (evutil_parse_sockaddr_port(std::string{trimmed(text)}.c_str(), address, &size) != 0) {
        return std::nullopt;
    }
    return net::Address{address, static_cast<socklen_t>(size)};
}

/// Brought within the limits. libevent takes an empty text as 0, and refuses -1 alone.
bool read_count(const std::string& text, long low, long high, unsigned& count) noexcept {
    char* end = nullptr;
    const long value = std::strtol(text.c_str(), &end, 10);
    if (*end != '\0' || value == -1) {
        return false;
    }
    count = static_cast<unsigned>(std::clamp(value, low, high));
    return true;
}

bool read_seconds(const std::string& text, Delay& delay) {
    char* end = nullptr;
    const double seconds = std::strtod(text.c_str(), &end);
    const bool valid = *end == '\0' && seconds >= 0.001;
    if (valid) {
        delay = std::chrono::duration<double>{seconds};
    }
    return valid;
}

/// The DNS_OPTION_ flag that lets resolv.conf set an option.
int part_with(std::string_view option) noexcept {
    if (option == "ndots") {
        return DNS_OPTION_SEARCH;
    }
    return option == "bind-to" ? DNS_OPTION_NAMESERVERS : DNS_OPTION_MISC;
}

/// False for a bad value. An unknown option is passed over.
bool apply_option(Setup& setup, std::string_view option, const std::string& value) {
    if (option == "ndots") {
        return read_count(value, 0, 255, setup.ndots);
    }
    if (option == "attempts") {
        return read_count(value, 1, 255, setup.attempts);
    }
    if (option == "max-inflight") {
        return read_count(value, 1, 65000, setup.max_in_flight);
    }
    if (option == "max-timeouts") {
        return read_count(value, 1, 255, setup.max_timeouts);
    }
    if (option == "randomize-case") {
        return read_count(value, 0, 1, setup.randomize_case);
    }
    if (option == "initial-probe-timeout") {
        return read_seconds(value, setup.initial_probe_timeout);
    }
    if (option == "timeout") {
        return read_seconds(value, setup.timeout);
    }
    if (option == "getaddrinfo-allow-skew") {
        return read_seconds(value, setup.skew);
    }
    if (option == "bind-to") {
        const std::optional<net::Address> source = address_in(value);
        setup.source = source.value_or(setup.source);
        return source.has_value();
    }
    // No socket has more questions than its default buffers hold.
    unsigned unused = 0;
    return (option != "so-rcvbuf" && option != "so-sndbuf") || read_count(value, 0, 0, unused);
}

std::string_view before_colon(std::string_view text) noexcept {
    return text.substr(0, text.find(':'));
}

void pass_on(const std::vector<std::string>& warnings) noexcept {
    for (const std::string& warning : warnings) {
        tell(EVENT_LOG_DEBUG, "%s", warning.c_str());
    }
}

/// Returns 0 or a FileResult.
int read_resolv_conf(const char* path, net::ResolvConf& file) noexcept {
    try {
        file = net::ResolvConf::read(path != nullptr ? path : "");
        pass_on(file.warnings);
        return 0;
    } catch (const std::system_error& failure) {
        const int error = failure.code().value();
        tell(error == ENOENT ? EVENT_LOG_DEBUG : EVENT_LOG_WARN, "%s", failure.what());
        if (error == EFBIG) {
            return too_large;
        }
        return error == EISDIR || error == EILSEQ || error == EIO ? cannot_read : cannot_open;
    } catch (const std::exception&) {
        return out_of_memory;
    }
}

/// Returns 0 or a FileResult.
int apply_resolv_conf(Setup& setup, const net::ResolvConf& file, int parts) {
    for (const std::string& word : file.options) {
        const std::string_view option = before_colon(word);
        if ((parts & part_with(option)) != 0 && option.size() < word.size()) {
            apply_option(setup, option, word.substr(option.size() + 1));
        }
    }
    if ((parts & DNS_OPTION_SEARCH) != 0 && (file.settings.search || setup.search.empty())) {
        setup.search = file.settings.search.value_or(net::ResolvConf::default_search());
    }
    if ((parts & DNS_OPTION_NAMESERVERS) == 0) {
        return 0;
    }
    for (const net::Address& server : file.settings.servers) {
        add_server(setup, server);
    }
    if (setup.servers.empty() && (parts & DNS_OPTION_NAMESERVERS_NO_DEFAULT) == 0) {
        add_server(setup, {"127.0.0.1", 53});
        return no_servers;
    }
    return 0;
}

} // namespace
} // namespace evloom::libevent::dns

namespace dns = evloom::libevent::dns;

int evdns_base_nameserver_sockaddr_add(evdns_base* base, const sockaddr* sa, ev_socklen_t len,
                                       unsigned) {
    return dns::change(base, [&](dns::Setup& setup) { return dns::add_server(setup, {sa, len}); });
}

int evdns_base_nameserver_add(evdns_base* base, unsigned long address) {
    const auto server = evloom::net::dns::address_of(in_addr{static_cast<in_addr_t>(address)});
    return dns::change(base, [&](dns::Setup& setup) { return dns::add_server(setup, server); });
}

int evdns_base_nameserver_ip_add(evdns_base* base, const char* ip_as_string) {
    const char* text = ip_as_string != nullptr ? ip_as_string : "";
    const int result = dns::change(base, [&](dns::Setup& setup) {
        const std::optional<evloom::net::Address> server = dns::address_in(text);
        return server ? dns::add_server(setup, *server) : dns::server_is_no_address;
    });
    if (result == dns::server_is_no_address) {
        dns::tell(EVENT_LOG_WARN, "The name server '%s' is not an IP address", text);
    }
    return result;
}

int evdns_base_count_nameservers(evdns_base* base) {
    if (base == nullptr) {
        return 0;
    }
    const dns::Access access{base->events()};
    return static_cast<int>(base->setup().servers.size());
}

int evdns_base_get_nameserver_addr(evdns_base* base, int idx, sockaddr* sa, ev_socklen_t len) {
    const dns::Access access{base->events()};
    const auto& servers = base->setup().servers;
    const auto index = static_cast<std::size_t>(std::max(idx, 0));
    if (index >= servers.size()) {
        return -1;
    }
    if (len >= servers[index].size()) {
        std::memcpy(sa, servers[index].data(), servers[index].size());
    }
    return static_cast<int>(servers[index].size());
}

int evdns_base_clear_nameservers_and_suspend(evdns_base* base) {
    return dns::change(base, [](dns::Setup& setup) {
        setup.suspended = setup.suspended || !setup.servers.empty();
        setup.servers.clear();
        return 0;
    });
}

int evdns_base_resume(evdns_base* base) {
    return dns::change(base, [](dns::Setup& setup) {
        setup.suspended = false;
        return 0;
    });
}

int evdns_base_set_option(evdns_base* base, const char* option, const char* val) {
    using evloom::trimmed;
    if (option == nullptr || val == nullptr) {
        return -1;
    }
    return dns::change(base, [&](dns::Setup& setup) {
        const auto name = evloom::lower_case(std::string{trimmed(dns::before_colon(option))});
        return dns::apply_option(setup, name, std::string{trimmed(val)}) ? 0 : -1;
    });
}

void evdns_base_search_clear(evdns_base* base) {
    dns::change(base, [](dns::Setup& setup) {
        setup.search.clear();
        setup.ndots = dns::Setup{}.ndots;
        return 0;
    });
}

void evdns_base_search_add(evdns_base* base, const char* domain) {
    std::string_view name = evloom::trimmed(domain != nullptr ? domain : "");
    name.remove_prefix(std::min(name.find_first_not_of('.'), name.size()));
    // The root is searched anyway.
    if (!name.empty()) {
        dns::change(base, [&](dns::Setup& setup) {
            setup.search.emplace(setup.search.begin(), name);
            return 0;
        });
    }
}

void evdns_base_search_ndots_set(evdns_base* base, const int ndots) {
    dns::change(base, [&](dns::Setup& setup) {
        setup.ndots = static_cast<unsigned>(std::max(ndots, 0));
        return 0;
    });
}

int evdns_base_resolv_conf_parse(evdns_base* base, int flags, const char* const filename) {
    if ((flags & DNS_OPTION_HOSTSFILE) != 0) {
        evdns_base_load_hosts(base, "/etc/hosts");
    }
    evloom::net::ResolvConf file;
    const int failure = dns::read_resolv_conf(filename, file);
    // A file that is not there stands for the defaults.
    if (failure != 0 && failure != dns::cannot_open) {
        return failure;
    }
    if (failure != 0 && (flags & DNS_OPTION_NAMESERVERS_NO_DEFAULT) == 0) {
        file.settings.servers = {{"127.0.0.1", 53}};
    }
    const int result = dns::change(
        base, [&](dns::Setup& setup) { return dns::apply_resolv_conf(setup, file, flags); },
        dns::out_of_memory);
    return failure != 0 ? failure : result;
}

int evdns_base_load_hosts(evdns_base* base, const char* hosts_fname) {
    std::optional<evloom::net::Hosts> hosts;
    try {
        if (hosts_fname != nullptr) {
            hosts = evloom::net::Hosts::read(hosts_fname);
            dns::pass_on(hosts->warnings());
        }
    } catch (const std::exception& failure) {
        dns::tell(EVENT_LOG_DEBUG, "%s", failure.what());
    }
    return dns::change(base, [&](dns::Setup& setup) {
        if (hosts) {
            setup.hosts.push_back(*hosts);
        } else {
            setup.knows_localhost = true;
        }
        return hosts || hosts_fname == nullptr ? 0 : -1;
    });
}

void evdns_base_clear_host_addresses(evdns_base* base) {
    dns::change(base, [](dns::Setup& setup) {
        setup.hosts.clear();
        setup.knows_localhost = false;
        return 0;
    });
}
