// Look-ups of one kind of record.

#include "compat/libevent/dns/name_search.hpp"
#include "net/dns/names.hpp"

#include <algorithm>
#include <array>

// NOLINTNEXTLINE(readability-identifier-naming)
struct evdns_request final : evloom::libevent::dns::Request {
    using NameSearch = evloom::libevent::dns::NameSearch;

    evdns_request(evdns_base& owner, char type, evdns_callback_type callback,
                  void* argument) noexcept
        : Request{owner}, search{owner}, type_{type}, callback_{callback}, argument_{argument} {}

    NameSearch::Handler handler() {
        return [this](NameSearch::Answer answer) {
            abort(evloom::libevent::dns::code_of(answer.error));
            answer_ = std::move(answer);
            finish();
        };
    }

    void cancel() noexcept {
        const evloom::libevent::dns::Access access{events_};
        if (!finished_) {
            abort(DNS_ERR_CANCEL);
            finish();
        }
    }

    void abort(int error) noexcept override {
        search.cancel();
        error_ = error;
    }

    void call_program() override {
        const auto ttl = static_cast<int>(answer_.ttl.count());
        if (error_ != DNS_ERR_NONE) {
            call_recorded(callback_, error_, char{0}, 0, ttl, nullptr, argument_);
        } else if (type_ == DNS_PTR) {
            char* name = answer_.name.data();
            call_recorded(callback_, error_, type_, 1, ttl, &name, argument_);
        } else {
            alignas(in6_addr) std::array<char, NameSearch::most_addresses * sizeof(in6_addr)> bytes;
            char* end = bytes.data();
            for (const evloom::net::Address& address : answer_.records) {
                end = std::ranges::copy(evloom::net::dns::bytes_of(address), end).out;
            }
            call_recorded(callback_, error_, type_, static_cast<int>(answer_.records.size()), ttl,
                          bytes.data(), argument_);
        }
    }

    NameSearch search;

private:
    char type_;
    evdns_callback_type callback_;
    void* argument_;
    int error_ = DNS_ERR_NONE;
    NameSearch::Answer answer_;
};

namespace evloom::libevent::dns {
namespace {

/// `ask` is given the new request, and starts its look-up.
template <typename Ask>
evdns_request* start_request(evdns_base* base, char type, evdns_callback_type callback,
                             void* argument, Ask ask) {
    return or_else<evdns_request*>(nullptr, [&] {
        const Access access{base->events()};
        auto request = std::make_unique<evdns_request>(*base, type, callback, argument);
        ask(*request);
        base->adopt(*request);
        return request.release();
    });
}

evdns_request* resolve_name(evdns_base* base, char type, const char* name, int flags,
                            evdns_callback_type callback, void* argument) {
    if (base == nullptr || !can_be_asked(name)) {
        return nullptr;
    }
    return start_request(base, type, callback, argument, [&](evdns_request& request) {
        using enum net::Address::Family;
        request.search.start(name, type == DNS_IPv4_A ? ipv4 : ipv6,
                             (flags & DNS_QUERY_NO_SEARCH) == 0, request.handler());
    });
}

template <typename Bytes>
evdns_request* resolve_address(evdns_base* base, const Bytes* address, evdns_callback_type callback,
                               void* argument) {
    if (base == nullptr || address == nullptr) {
        return nullptr;
    }
    return start_request(base, DNS_PTR, callback, argument, [&](evdns_request& request) {
        request.search.start_reverse(net::dns::address_of(*address), request.handler());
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
