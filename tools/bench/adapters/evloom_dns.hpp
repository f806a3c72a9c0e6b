#pragma once

// What the DNS workers for callbacks and for tasks share.

#include "adapters/evloom_loop.hpp"
#include "worker/dns_workloads.hpp"

#include <evloom/evloom.hpp>
#include <evloom/net/dns.hpp>

namespace bench {

namespace net = evloom::net;

struct NativeResolver {
    NativeResolver(EvloomLoop& given, std::uint16_t port)
        : loop{given}, resolver{loop,
                                {.resolv_conf = "",
                                 .hosts = "",
                                 .settings = {.servers = {net::Address{"127.0.0.1", port}}},
                                 .max_in_flight = questions_in_flight}} {}

    EvloomLoop& loop;
    net::Resolver resolver;
    std::size_t answers = 0;
};

} // namespace bench
