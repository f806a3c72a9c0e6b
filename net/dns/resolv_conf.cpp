#include "net/dns/config_file.hpp"
#include "net/dns/configuration.hpp"
#include "net/dns/names.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <span>
#include <stdexcept>

#include <unistd.h>

namespace evloom::net {
namespace {

using dns::ConfigFile;
using Words = std::span<const std::string_view>;

/// The result is no IP address if the word is none.
Address parse_server(std::string_view word) try {
    const std::optional<Address> bare = dns::numeric_host(word, 53);
    return bare ? *bare : Address::parse(word);
} catch (const std::invalid_argument&) {
    return {};
}

void add_server(ConfigFile& file, std::string_view word, DnsSettings& settings) {
    if (const Address server = parse_server(word); !dns::bytes_of(server).empty()) {
        settings.servers.push_back(server);
    } else {
        file.warn(word, "is not an IP address");
    }
}

std::vector<std::string> parse_domains(ConfigFile& file, Words words) {
    std::vector<std::string> domains;
    for (const std::string_view word : words) {
        if (auto name = dns::parse_name(word, dns::NameKind::host)) {
            domains.push_back(std::move(name->text));
        } else if (word != ".") {
            file.warn(word, "is not a domain name");
        }
    }
    return domains;
}

/// The number in an option such as "ndots:2", brought within the limits.
std::optional<unsigned> number_in(ConfigFile& file, std::string_view option, unsigned low,
                                  unsigned high) {
    const char* end = option.data() + option.size();
    unsigned value = high; // stays if the number is too large
    const auto parsed = std::from_chars(option.data() + option.find(':') + 1, end, value);
    if (parsed.ptr != end || parsed.ec == std::errc::invalid_argument) {
        file.warn(option, "needs a whole number after the colon");
        return std::nullopt;
    }
    return std::clamp(value, low, high);
}

/// The limits are those of resolv.conf(5). Options that mean nothing here are passed over.
void set_option(ConfigFile& file, std::string_view option, DnsSettings& settings) {
    if (option.starts_with("ndots:")) {
        settings.ndots = number_in(file, option, 0, 15);
    } else if (option.starts_with("attempts:")) {
        settings.attempts = number_in(file, option, 1, 5);
    } else if (option.starts_with("timeout:")) {
        if (const std::optional<unsigned> seconds = number_in(file, option, 1, 30)) {
            settings.timeout = std::chrono::seconds{*seconds};
        }
    } else if (option == "edns0") {
        settings.edns = true;
    } else if (option == "rotate") {
        settings.rotate = true;
    } else if (option == "use-vc" || option == "usevc" || option == "tcp") {
        settings.tcp_only = true;
    }
}

} // namespace

DnsSettings dns::settings_from_environment() {
    DnsSettings settings;
    if (const char* domains = std::getenv("LOCALDOMAIN")) {
        ConfigFile text{"LOCALDOMAIN", domains};
        text.next_line();
        settings.search = parse_domains(text, text.words());
    }
    if (const char* options = std::getenv("RES_OPTIONS")) {
        ConfigFile text{"RES_OPTIONS", options};
        text.next_line();
        for (const std::string_view option : text.words()) {
            set_option(text, option, settings);
        }
    }
    return settings;
}

std::vector<std::string> ResolvConf::default_search() {
    std::array<char, 256> buffer{};
    ::gethostname(buffer.data(), buffer.size() - 1);
    const std::optional<dns::Name> host = dns::parse_name(buffer.data(), dns::NameKind::host);
    if (!host || host->text.find('.') == std::string::npos) {
        return {};
    }
    return {host->text.substr(host->text.find('.') + 1)};
}

ResolvConf ResolvConf::read(const std::string& path) {
    ConfigFile file{path};
    DnsSettings settings;
    std::vector<std::string> options;
    while (file.next_line()) {
        const std::string_view keyword = file.words().front();
        const Words values = Words{file.words()}.subspan(1);
        if (values.empty()) {
            file.warn(keyword, "has no value");
        } else if (keyword == "nameserver") {
            add_server(file, values.front(), settings);
        } else if (keyword == "search" || keyword == "domain") {
            settings.search = parse_domains(file, keyword == "domain" ? values.first(1) : values);
        } else if (keyword == "options") {
            for (const std::string_view option : values) {
                set_option(file, option, settings);
                options.emplace_back(option);
            }
        } else {
            file.warn(keyword, "is not one of nameserver, search, domain and options");
        }
    }
    return {std::move(settings), file.warnings(), std::move(options)};
}

} // namespace evloom::net
