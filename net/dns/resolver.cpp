#include "net/dns/resolver_state.hpp"
#include "net/socket/system.hpp"
#include <evloom/detail/ascii.hpp>

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <stdexcept>

namespace evloom::net {
namespace {

using dns::Lookup;
using dns::NameKind;
using dns::RecordType;
using dns::Reply;
using dns::reply_with;
using Family = Address::Family;

/// The same as drawing by weight again and again, as RFC 2782 has it: each record gets a random
/// waiting time whose rate is its weight. A weight of 0 keeps a very small chance.
std::vector<SrvRecord> in_order_to_try(std::vector<SrvRecord> records) {
    std::mt19937 random{
        static_cast<unsigned>(std::chrono::steady_clock::now().time_since_epoch().count())};
    std::multimap<std::pair<int, double>, SrvRecord> drawn;
    for (SrvRecord& record : records) {
        const double wait = std::exponential_distribution{record.weight + 0.001}(random);
        const std::pair place{record.priority, wait};
        drawn.emplace(place, std::move(record));
    }
    std::ranges::transform(drawn, records.begin(),
                           [](auto& each) { return std::move(each.second); });
    return records;
}

/// Converts a reply to its public type. This must not throw, since the handler is owed a call.
template <typename Record>
Answer<Record> typed(Reply reply, bool keep_case) noexcept try {
    std::vector<Record> records = dns::records_of<Record>(reply);
    if constexpr (std::is_same_v<Record, SrvRecord>) {
        records = in_order_to_try(std::move(records));
    }
    return {reply.error, std::move(records),
            keep_case ? std::move(reply.name) : lower_case(std::move(reply.name)), reply.ttl};
} catch (const std::exception&) {
    return {system_error(ENOMEM)};
}

template <typename Record>
std::unique_ptr<Lookup> new_lookup(const std::shared_ptr<dns::ResolverState>& state,
                                   Handler<Answer<Record>> handler, const QueryOptions& options,
                                   Port port = 0) {
    state->refresh();
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): it loses the captured handler
    auto convert = [verbatim = options.servers_only, handler = std::move(handler)](Reply reply) {
        handler(typed<Record>(std::move(reply), verbatim && std::is_same_v<Record, Address>));
    };
    return std::make_unique<Lookup>(state, std::move(convert), options, port);
}

std::vector<Address> loopback_addresses() {
    return {Address{"127.0.0.1", 0}, Address{"::1", 0}};
}

bool is_localhost(const dns::Name& name) {
    return name.text == "localhost" || name.text.ends_with(".localhost");
}

std::optional<Reply> addresses_without_server(std::string_view host,
                                              const std::optional<dns::Name>& name, Family family,
                                              const Hosts& hosts) {
    if (const std::optional<Address> numeric = dns::numeric_host(host, 0)) {
        Reply reply = reply_with({*numeric}, numeric->host(), family);
        return reply.records.empty() ? Reply{DnsError::no_data} : std::move(reply);
    }
    Hosts::Match match = hosts.find(host);
    if (Reply reply = reply_with(match.addresses, std::move(match.name), family);
        !reply.records.empty()) {
        return reply;
    }
    // RFC 6761: no server may say where these lead.
    if (name && is_localhost(*name)) {
        return reply_with(loopback_addresses(), name->text, family);
    }
    return std::nullopt;
}

std::vector<std::string> names_without_server(const Address& host, const Hosts& hosts) {
    std::vector<std::string> names = hosts.names_of(host);
    const std::vector<Address> loopback = loopback_addresses();
    if (names.empty() && std::find(loopback.begin(), loopback.end(), host) != loopback.end()) {
        names.emplace_back("localhost");
    }
    return names;
}

/// The host as getaddrinfo() is to get it, or an empty string if getaddrinfo() can add nothing.
std::string host_for_system(std::string_view host, const QueryOptions& options,
                            const dns::Configuration& configuration) {
    const auto is_international = [](char byte) { return static_cast<unsigned char>(byte) > 127; };
    if (!configuration.is_systems() ||
        !(configuration.has_other_sources() || std::ranges::any_of(host, is_international))) {
        return {};
    }
    const std::optional<dns::Name> name = dns::parse_name(host, NameKind::other);
    return name ? name->text + (name->absolute || !options.search ? "." : "") : "";
}

/// Whether the system's hosts file may hold the host, and only getaddrinfo() can tell if that entry
/// counts: nsswitch.conf may put the servers first, and glibc compares a final dot like any letter.
bool system_judges_hosts_entry(std::string_view host, const QueryOptions& options,
                               const dns::Configuration& configuration) {
    if (!configuration.is_systems() || dns::numeric_host(host, 0)) {
        return false;
    }
    const std::optional<dns::Name> name = dns::parse_name(host, NameKind::other);
    if (!name) {
        // glibc also matches the malformed names that were skipped with a warning.
        return !trimmed(host).empty() && host.find('\0') == std::string_view::npos &&
               !configuration.hosts().warnings().empty();
    }
    return (name->absolute || (options.search && !configuration.nsswitch().files_before_dns)) &&
           !is_localhost(*name) && !configuration.hosts().find(host).addresses.empty();
}

/// Starts a look-up of a host in the first place that may have it.
void find_host(Lookup& lookup, std::string_view host, const QueryOptions& options,
               const dns::Configuration& configuration) {
    std::optional<dns::Name> name = dns::parse_name(host, NameKind::host);
    const DnsError absent = name ? DnsError::not_found : DnsError::bad_name;
    if (system_judges_hosts_entry(host, options, configuration)) {
        lookup.ask_system(std::string{trimmed(host)}, absent);
    } else if (auto local =
                   addresses_without_server(host, name, options.family, configuration.hosts())) {
        lookup.answer(std::move(*local));
    } else if (name && configuration.nsswitch().uses_dns_for(name->text)) {
        lookup.ask(std::move(name), RecordType::a, host_for_system(host, options, configuration));
    } else {
        lookup.ask_system(host_for_system(host, options, configuration), absent);
    }
}

} // namespace

std::string TxtRecord::joined() const {
    return std::accumulate(strings.begin(), strings.end(), std::string{});
}

Query::Query() noexcept = default;
Query::Query(std::unique_ptr<Lookup> lookup) noexcept : lookup_{std::move(lookup)} {}
Query::Query(Query&& other) noexcept = default;
Query& Query::operator=(Query&& other) noexcept = default;

Query::~Query() {
    cancel();
}

bool Query::active() const noexcept {
    return lookup_ && lookup_->active();
}

void Query::cancel() noexcept {
    lookup_.reset();
}

void Query::detach() noexcept {
    if (active()) {
        lookup_->self.swap(lookup_);
    }
    cancel();
}

Resolver::Resolver(Loop& loop, const ResolverOptions& options)
    : state_{std::make_shared<dns::ResolverState>(loop, options)} {}

Resolver::Resolver(Resolver&& other) noexcept = default;

Resolver& Resolver::operator=(Resolver&& other) noexcept {
    Resolver taken{std::move(other)};
    state_.swap(taken.state_);
    return *this;
}

Resolver::~Resolver() {
    if (state_) {
        state_->shut_down();
    }
}

Query Resolver::addresses(std::string_view host, Port port, Handler<Answer<Address>> handler,
                          const QueryOptions& options) {
    if (options.family == Family::local) {
        throw std::invalid_argument{"evloom: only IPv4 and IPv6 addresses can be looked up"};
    }
    auto lookup = new_lookup(state_, std::move(handler), options, port);
    if (options.servers_only) {
        lookup->ask(dns::parse_name(host, NameKind::verbatim), RecordType::a);
    } else {
        find_host(*lookup, host, options, state_->configuration());
    }
    return Query{std::move(lookup)};
}

Query Resolver::reverse(const Address& address, Handler<Answer<std::string>> handler,
                        const QueryOptions& options) {
    if (dns::bytes_of(address).empty()) {
        throw std::invalid_argument{"evloom: only an IP address has a name to look up"};
    }
    auto lookup = new_lookup(state_, std::move(handler), options);
    const Hosts& hosts = state_->configuration().hosts();

    const Address host = options.servers_only ? address : dns::plain_host(address);
    const std::string name = dns::reverse_name(host);
    const std::vector<std::string> names =
        options.servers_only ? std::vector<std::string>{} : names_without_server(host, hosts);
    if (names.empty()) {
        lookup->ask(dns::Name{.text = name, .absolute = true}, RecordType::ptr);
    } else {
        lookup->answer({.records = {names.begin(), names.end()}, .name = name});
    }
    return Query{std::move(lookup)};
}

Query Resolver::srv(std::string_view name, Handler<Answer<SrvRecord>> handler,
                    const QueryOptions& options) {
    auto lookup = new_lookup(state_, std::move(handler), options);
    lookup->ask(dns::parse_name(name, NameKind::other), RecordType::srv);
    return Query{std::move(lookup)};
}

Query Resolver::txt(std::string_view name, Handler<Answer<TxtRecord>> handler,
                    const QueryOptions& options) {
    auto lookup = new_lookup(state_, std::move(handler), options);
    lookup->ask(dns::parse_name(name, NameKind::other), RecordType::txt);
    return Query{std::move(lookup)};
}

const ResolverOptions& Resolver::options() const noexcept {
    return state_->configuration().options();
}

void Resolver::set_options(const ResolverOptions& options) {
    state_->set_options(options);
}

void Resolver::reserve_socket() noexcept {
    state_->dispatcher().set_reserve(true);
}

DnsSettings Resolver::settings() const {
    const dns::Settings& all = state_->configuration().settings();
    return {all.servers,  all.search, all.ndots,    all.timeout,
            all.attempts, all.rotate, all.tcp_only, all.edns};
}

std::vector<std::string> Resolver::warnings() const {
    return state_->configuration().warnings();
}

} // namespace evloom::net
