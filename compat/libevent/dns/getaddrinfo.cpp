// evdns_getaddrinfo(): numeric hosts, then the hosts files, then both families from the servers.

#include "compat/libevent/dns/name_search.hpp"
#include "compat/libevent/util/address_lookup.hpp"
#include "net/socket/host_name.hpp"

#include <evloom/timer.hpp>

#include <algorithm>
#include <array>
#include <cstring>

namespace evloom::libevent::dns {
namespace {

struct FreeAddrinfo {
    void operator()(evutil_addrinfo* list) const noexcept { evutil_freeaddrinfo(list); }
};
using AddrinfoList = std::unique_ptr<evutil_addrinfo, FreeAddrinfo>;

/// What getaddrinfo(3) gives for no host, which it never blocks for.
AddrinfoList without_host(const char* service, const evutil_addrinfo& hints) noexcept {
    evutil_addrinfo* list = nullptr;
    return AddrinfoList{::getaddrinfo(nullptr, service, &hints, &list) == 0 ? list : nullptr};
}

/// The hints and the service.
struct Wanted {
    explicit Wanted(const evutil_addrinfo* given) noexcept {
        if (given != nullptr) {
            hints.ai_flags = given->ai_flags;
            hints.ai_family = given->ai_family;
            hints.ai_socktype = given->ai_socktype;
            hints.ai_protocol = given->ai_protocol;
        }
        for (const auto& [type, protocol] : transports) {
            if (hints.ai_socktype == type && hints.ai_protocol == 0) {
                hints.ai_protocol = protocol;
            } else if (hints.ai_socktype == 0 && hints.ai_protocol == protocol) {
                hints.ai_socktype = type;
            }
        }
    }

    bool has(int flag) const noexcept { return (hints.ai_flags & flag) != 0; }
    bool takes(int family) const noexcept {
        return hints.ai_family == AF_UNSPEC || hints.ai_family == family;
    }

    bool set_service(const char* service) noexcept {
        const std::string_view text = trimmed(service);
        if (text.find_first_not_of("-0123456789") == std::string_view::npos) {
            return text.empty() || parse_number(text, port);
        }
        evutil_addrinfo named = hints;
        named.ai_flags &= EVUTIL_AI_NUMERICSERV;
        named.ai_family = AF_INET;
        const AddrinfoList list = without_host(service, named);
        port = list ? ntohs(reinterpret_cast<const sockaddr_in*>(list->ai_addr)->sin_port) : 0;
        return list != nullptr;
    }

    /// Leaves out a family in which the machine has no address, if it has one in the other.
    void heed_configured_families() noexcept {
        if (has(EVUTIL_AI_ADDRCONFIG) && hints.ai_family == AF_UNSPEC) {
            evutil_addrinfo configured{};
            configured.ai_flags = AI_ADDRCONFIG;
            configured.ai_socktype = SOCK_STREAM;
            if (const AddrinfoList list = without_host("0", configured);
                list && list->ai_next == nullptr) {
                hints.ai_family = list->ai_family;
            }
        }
    }

    static constexpr std::array<std::pair<int, int>, 2> transports{
        {{SOCK_STREAM, IPPROTO_TCP}, {SOCK_DGRAM, IPPROTO_UDP}}};

    evutil_addrinfo hints{};
    std::uint16_t port = 0;
};

struct Found {
    /// An EVUTIL_EAI_ code, which counts if there are no addresses.
    int error = 0;
    std::vector<net::Address> addresses{};
    std::string canonical_name{};
};

/// Null if there is no memory.
AddrinfoList list_of(const Found& found, const Wanted& wanted) noexcept {
    const std::pair given{wanted.hints.ai_socktype, wanted.hints.ai_protocol};
    const auto transports = given == std::pair{0, 0}
                                ? std::span<const std::pair<int, int>>{Wanted::transports}
                                : std::span{&given, 1};
    AddrinfoList list;
    evutil_addrinfo* last = nullptr;
    for (const net::Address& host : found.addresses) {
        const net::Address address = host.with_port(wanted.port);
        for (const auto& [type, protocol] : transports) {
            void* block = allocate(sizeof(evutil_addrinfo) + address.size());
            if (block == nullptr) {
                return nullptr;
            }
            auto* entry = ::new (block) evutil_addrinfo{};
            entry->ai_flags = made_by_evdns;
            entry->ai_family = address.data()->sa_family;
            entry->ai_socktype = type;
            entry->ai_protocol = protocol;
            entry->ai_addrlen = address.size();
            entry->ai_addr = static_cast<sockaddr*>(
                std::memcpy(static_cast<void*>(entry + 1), address.data(), address.size()));
            if (last == nullptr) {
                list.reset(entry);
            } else {
                last->ai_next = entry;
            }
            last = entry;
        }
    }
    if (list && !found.canonical_name.empty()) {
        list->ai_canonname = duplicate(found.canonical_name);
        if (list->ai_canonname == nullptr) {
            return nullptr;
        }
    }
    return list;
}

void hand_over(const Found& found, const Wanted& wanted, evdns_getaddrinfo_cb callback,
               void* argument) {
    if (found.addresses.empty()) {
        call_recorded(callback, found.error, nullptr, argument);
        return;
    }
    evutil_addrinfo* list = list_of(found, wanted).release();
    call_recorded(callback, list != nullptr ? 0 : EVUTIL_EAI_MEMORY, list, argument);
}

Found of_wanted_family(std::vector<net::Address> addresses, const Wanted& wanted) {
    std::erase_if(addresses,
                  [&](const net::Address& each) { return !wanted.takes(each.data()->sa_family); });
    return {EVUTIL_EAI_ADDRFAMILY, std::move(addresses)};
}

std::vector<net::Address> own_addresses(bool wildcard) {
    return {{wildcard ? "0.0.0.0" : "127.0.0.1", 0}, {wildcard ? "::" : "::1", 0}};
}

/// The result, if it takes neither hosts files nor servers.
std::optional<Found> find_literal(const char* node, const char* service, Wanted& wanted) {
    if (node == nullptr && service == nullptr) {
        return Found{EVUTIL_EAI_NONAME};
    }
    if (!wanted.takes(AF_INET) && !wanted.takes(AF_INET6)) {
        return Found{EVUTIL_EAI_FAMILY};
    }
    if (service != nullptr && !wanted.set_service(service)) {
        return Found{EVUTIL_EAI_NONAME};
    }
    if (node == nullptr) {
        return of_wanted_family(own_addresses(wanted.has(EVUTIL_AI_PASSIVE)), wanted);
    }
    if (const auto numeric = net::Address::numeric(node, 0);
        numeric && wanted.takes(numeric->data()->sa_family)) {
        return Found{0, {*numeric}};
    }
    wanted.heed_configured_families();
    return can_be_asked(node) ? std::nullopt : std::optional{Found{EVUTIL_EAI_FAIL}};
}

std::optional<Found> find_in_hosts(const Setup& setup, const char* node, const Wanted& wanted) {
    std::vector<net::Address> addresses;
    if (setup.knows_localhost && net::comparable_host_name(node) == "localhost") {
        addresses = own_addresses(false);
    }
    for (const net::Hosts& hosts : setup.hosts) {
        for (const net::Address& address : hosts.find(node).addresses) {
            if (std::find(addresses.begin(), addresses.end(), address) == addresses.end()) {
                addresses.push_back(address);
            }
        }
    }
    if (addresses.empty()) {
        return std::nullopt;
    }
    return of_wanted_family(std::move(addresses), wanted);
}

/// What an evdns_getaddrinfo_request is.
class AddressSearch final : public Request {
public:
    AddressSearch(evdns_base& owner, const char* host, const Wanted& wanted,
                  evdns_getaddrinfo_cb callback, void* argument)
        : Request{owner}, wanted_{wanted}, callback_{callback}, argument_{argument},
          name_{wanted.has(EVUTIL_AI_CANONNAME) ? net::comparable_host_name(host) : ""},
          queries_{NameSearch{owner}, NameSearch{owner}} {
        using enum net::Address::Family;
        for (const std::size_t index : {0U, 1U}) {
            if (wanted.takes(index == 0 ? AF_INET : AF_INET6)) {
                queries_[index].start(
                    host, index == 0 ? ipv4 : ipv6, true,
                    [this, index](const auto& answer) { answered(index, answer); });
            }
        }
    }

    void cancel() noexcept {
        const Access access{events_};
        if (is_linked()) {
            abort(DNS_ERR_CANCEL);
            finish();
        }
    }

    bool abandon() noexcept {
        const Access access{events_};
        if (!is_linked()) {
            return false;
        }
        callback_ = [](int, evutil_addrinfo*, void*) {};
        cancel();
        return true;
    }

    void abort(int error) noexcept override {
        stop();
        found_ = {error == DNS_ERR_CANCEL ? EVUTIL_EAI_CANCEL : EVUTIL_EAI_FAIL};
    }

    bool outlives_owner() const noexcept override { return true; }
    void call_program() override { hand_over(found_, wanted_, callback_, argument_); }

private:
    void answered(std::size_t index, const net::Answer<net::Address>& answer) noexcept {
        try {
            note(index, answer);
            if (queries_[1 - index].active()) {
                skew_.emplace(NativeAccess{*events_}.loop(), [this] { end_skew(); });
                skew_->start(owner_.setup().skew);
                return;
            }
        } catch (const std::exception&) {
            found_ = {EVUTIL_EAI_MEMORY};
        }
        conclude();
    }

    /// IPv4 comes first.
    void note(std::size_t index, const net::Answer<net::Address>& answer) {
        std::vector<net::Address>& all = found_.addresses;
        all.insert(index == 0 ? all.begin() : all.end(), answer.records.begin(),
                   answer.records.end());
        found_.error =
            code_of(answer.error) == DNS_ERR_NOTEXIST ? EVUTIL_EAI_NONAME : EVUTIL_EAI_FAIL;
        if (!answer.error && wanted_.has(EVUTIL_AI_CANONNAME) &&
            net::comparable_host_name(answer.name) != name_) {
            found_.canonical_name = answer.name;
        }
    }

    // An answer that was read in this iteration is still on its way through the resolver, so the
    // search ends in the next iteration.
    void end_skew() {
        if (std::exchange(skew_is_over_, true)) {
            conclude();
        } else {
            skew_->start(Duration::zero());
        }
    }

    void conclude() noexcept {
        stop();
        finish();
    }

    /// The request is destroyed without the lock, so nothing native may be left by then.
    void stop() noexcept {
        for (NameSearch& query : queries_) {
            query.cancel();
        }
        skew_.reset();
    }

    Wanted wanted_;
    evdns_getaddrinfo_cb callback_;
    void* argument_;
    std::string name_;
    std::array<NameSearch, 2> queries_;
    std::optional<Timer> skew_;
    bool skew_is_over_ = false;
    Found found_;
};

[[gnu::constructor]] void offer_address_lookup() {
    address_lookup = {evdns_getaddrinfo,
                      [](evdns_getaddrinfo_request* request) {
                          return reinterpret_cast<AddressSearch*>(request)->abandon();
                      },
                      [](const evdns_base& resolver) { return resolver.events(); }};
}

} // namespace
} // namespace evloom::libevent::dns

evdns_getaddrinfo_request* evdns_getaddrinfo(evdns_base* dns_base, const char* nodename,
                                             const char* servname, const evutil_addrinfo* hints_in,
                                             evdns_getaddrinfo_cb cb, void* arg) {
    using namespace evloom::libevent::dns;
    evdns_base* base = dns_base != nullptr ? dns_base : evdns_get_global_base();
    if (base == nullptr) {
        tell(EVENT_LOG_WARN, "evdns_getaddrinfo() was given no evdns_base, and none is global");
        cb(EVUTIL_EAI_FAIL, nullptr, arg);
        return nullptr;
    }
    Wanted wanted{hints_in};
    if (wanted.has(EVUTIL_AI_NUMERICHOST)) {
        evutil_addrinfo* list = nullptr;
        const int error = evutil_getaddrinfo(nodename, servname, hints_in, &list);
        cb(error, error == 0 ? list : nullptr, arg);
        return nullptr;
    }

    std::optional<Found> found;
    try {
        found = find_literal(nodename, servname, wanted);
        if (!found) {
            const Access access{base->events()};
            found = find_in_hosts(base->setup(), nodename, wanted);
            if (!found) {
                auto* search = new AddressSearch{*base, nodename, wanted, cb, arg};
                base->adopt(*search);
                return reinterpret_cast<evdns_getaddrinfo_request*>(search);
            }
        }
    } catch (const std::bad_alloc&) {
        found = Found{EVUTIL_EAI_MEMORY};
    } catch (const std::exception& failure) {
        evloom::libevent::report(failure);
        found = Found{EVUTIL_EAI_FAIL};
    }
    hand_over(*found, wanted, cb, arg);
    return nullptr;
}

void evdns_getaddrinfo_cancel(evdns_getaddrinfo_request* req) {
    if (req != nullptr) {
        reinterpret_cast<evloom::libevent::dns::AddressSearch*>(req)->cancel();
    }
}
