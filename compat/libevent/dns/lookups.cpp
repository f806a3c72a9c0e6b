// Look-ups of one kind of record.

#include "compat/libevent/dns/base.hpp"
#include "net/dns/names.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
struct evdns_request final : evloom::libevent::dns::Request {
    evdns_request(evdns_base& owner, char type, evdns_callback_type callback,
                  void* argument) noexcept
        : Request{owner}, type_{type}, callback_{callback}, argument_{argument} {}

    template <typename Record>
    void answered(const evloom::net::Answer<Record>& answer) noexcept {
        abort(evloom::libevent::dns::code_of(answer.error));
        ttl_ = static_cast<int>(answer.ttl.count());
        try {
            keep(answer.records);
        } catch (const std::bad_alloc&) {
            abort(DNS_ERR_UNKNOWN);
        }
        finish();
    }

    void cancel() noexcept {
        const evloom::libevent::dns::Access access{events_};
        if (!finished_) {
            abort(DNS_ERR_CANCEL);
            finish();
        }
    }

    void abort(int error) noexcept override {
        query.cancel();
        error_ = error;
    }

    void call_program() override {
        char* name = data_.data();
        if (error_ != DNS_ERR_NONE) {
            callback_(error_, 0, 0, ttl_, nullptr, argument_);
        } else if (type_ == DNS_PTR) {
            callback_(error_, type_, 1, ttl_, &name, argument_);
        } else {
            const std::size_t size = type_ == DNS_IPv4_A ? sizeof(in_addr) : sizeof(in6_addr);
            callback_(error_, type_, static_cast<int>(data_.size() / size), ttl_, data_.data(),
                      argument_);
        }
    }

    evloom::net::Query query;

private:
    void keep(const std::vector<evloom::net::Address>& addresses) {
        for (const evloom::net::Address& address : addresses) {
            const std::string_view bytes = evloom::net::dns::bytes_of(address);
            data_.insert(data_.end(), bytes.begin(), bytes.end());
        }
    }

    void keep(const std::vector<std::string>& names) {
        if (!names.empty()) {
            data_.assign(names[0].c_str(), names[0].c_str() + names[0].size() + 1);
        }
    }

    char type_;
    evdns_callback_type callback_;
    void* argument_;
    int error_ = DNS_ERR_NONE;
    int ttl_ = 0;
    /// From `new`, so that it is aligned for addresses.
    std::vector<char> data_;
};

namespace evloom::libevent::dns {
namespace {

/// `ask` is given the resolver and a handler, and returns the Query.
template <typename Ask>
evdns_request* start_request(evdns_base* base, char type, evdns_callback_type callback,
                             void* argument, Ask ask) {
    return or_else<evdns_request*>(nullptr, [&] {
        const Access access{base->events()};
        auto request = std::make_unique<evdns_request>(*base, type, callback, argument);
        request->query = ask(base->resolver(), [asking = request.get()](const auto& answer) {
            asking->answered(answer);
        });
        base->adopt(*request);
        return request.release();
    });
}

evdns_request* resolve_name(evdns_base* base, char type, const char* name, int flags,
                            evdns_callback_type callback, void* argument) {
    if (base == nullptr || !can_be_asked(name)) {
        return nullptr;
    }
    using enum net::Address::Family;
    return start_request(base, type, callback, argument, [&](net::Resolver& resolver, auto then) {
        return resolver.addresses(name, 0, then,
                                  {.family = type == DNS_IPv4_A ? ipv4 : ipv6,
                                   .search = (flags & DNS_QUERY_NO_SEARCH) == 0,
                                   .servers_only = true});
    });
}

template <typename Bytes>
evdns_request* resolve_address(evdns_base* base, const Bytes* address, evdns_callback_type callback,
                               void* argument) {
    if (base == nullptr || address == nullptr) {
        return nullptr;
    }
    return start_request(
        base, DNS_PTR, callback, argument, [&](net::Resolver& resolver, auto then) {
            return resolver.reverse(
                net::dns::address_from({reinterpret_cast<const char*>(address), sizeof(Bytes)}),
                then, {.servers_only = true});
        });
}

} // namespace
} // namespace evloom::libevent::dns

evdns_request* evdns_base_resolve_ipv4(evdns_base* base, const char* name, int flags,
                                       evdns_callback_type callback, void* ptr) {
    return evloom::libevent::dns::resolve_name(base, DNS_IPv4_A, name, flags, callback, ptr);
}

evdns_request* evdns_base_resolve_ipv6(evdns_base* base, const char* name, int flags,
                                       evdns_callback_type callback, void* ptr) {
    return evloom::libevent::dns::resolve_name(base, DNS_IPv6_AAAA, name, flags, callback, ptr);
}

evdns_request* evdns_base_resolve_reverse(evdns_base* base, const in_addr* in, int,
                                          evdns_callback_type callback, void* ptr) {
    return evloom::libevent::dns::resolve_address(base, in, callback, ptr);
}

evdns_request* evdns_base_resolve_reverse_ipv6(evdns_base* base, const in6_addr* in, int,
                                               evdns_callback_type callback, void* ptr) {
    return evloom::libevent::dns::resolve_address(base, in, callback, ptr);
}

void evdns_cancel_request(evdns_base*, evdns_request* req) {
    if (req != nullptr) {
        req->cancel();
    }
}
