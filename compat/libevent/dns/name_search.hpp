#pragma once

#include "compat/libevent/dns/base.hpp"

namespace evloom::libevent::dns {

/// Asks for the addresses of one family, and goes through the search list as libevent does: on
/// after any reply but SERVFAIL, and ending with the last error. Or it asks for an address's name.
class NameSearch {
public:
    /// libevent delivers no more, so programs copy them to arrays of this size.
    static constexpr std::size_t most_addresses = 32;
    using Answer = net::Answer<net::Address>;
    /// Is called once, from the loop, and must not destroy the search.
    using Handler = net::Handler<Answer>;

    explicit NameSearch(evdns_base& base) noexcept : base_{base} {}
    NameSearch(const NameSearch&) = delete;
    NameSearch& operator=(const NameSearch&) = delete;

    /// These two throw like a look-up of the resolver.
    void start(std::string_view name, net::Address::Family family, bool use_domains,
               Handler handler);
    /// The answer has no records. Its name is the first name of the address.
    void start_reverse(const net::Address& address, Handler handler);
    bool active() const noexcept { return query_.active(); }
    void cancel() noexcept { query_.cancel(); }

private:
    void ask();
    void answered(Answer answer);

    evdns_base& base_;
    net::Address::Family family_{};
    Handler handler_;
    std::vector<std::string> names_;
    std::size_t index_ = 0;
    std::optional<net::Address> reverse_of_;
    net::Query query_;
};

} // namespace evloom::libevent::dns
