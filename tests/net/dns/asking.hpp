#pragma once

// Look-ups that a test waits for. No resolver here knows any server but the test's own.

#include "tests/support/driving.hpp"

#include <evloom/net/dns.hpp>

#include <optional>

namespace evloom::test {

using Texts = std::vector<std::string>;

inline net::ResolverOptions only(std::vector<net::Address> servers) {
    return {.resolv_conf = "", .hosts = "", .settings = {.servers = std::move(servers)}};
}

/// Waits for the look-up that `start` begins with the handler that it is given.
template <typename Record, typename Start>
net::Answer<Record> await(Loop& loop, Start start) {
    std::optional<net::Answer<Record>> result;
    const net::Query query = start([&](net::Answer<Record> answer) { result = std::move(answer); });
    EXPECT_FALSE(result) << "the handler was not called from the loop";
    EXPECT_TRUE(run_until(loop, [&] { return result.has_value(); }));
    EXPECT_FALSE(query.active());
    return result.value_or(net::Answer<Record>{std::make_error_code(std::errc::no_message)});
}

inline net::Answer<net::Address> addresses(Loop& loop, net::Resolver& resolver,
                                           std::string_view host,
                                           const net::QueryOptions& options = {}) {
    return await<net::Address>(
        loop, [&](auto handler) { return resolver.addresses(host, 80, handler, options); });
}

inline net::Answer<std::string> names(Loop& loop, net::Resolver& resolver, std::string_view host) {
    return await<std::string>(loop, [&](auto handler) {
        return resolver.reverse({host, 1234}, handler);
    });
}

inline Texts texts(const std::vector<net::Address>& all) {
    Texts result;
    result.reserve(all.size());
    for (const net::Address& address : all) {
        result.push_back(address.to_string());
    }
    return result;
}

inline Texts texts(const net::Answer<net::Address>& answer) {
    return answer.error ? Texts{answer.error.message()} : texts(answer.records);
}

} // namespace evloom::test
