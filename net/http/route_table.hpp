#pragma once

#include "net/http/router.hpp"
#include "net/http/syntax.hpp"

#include <map>

namespace evloom::net::http::serving {

/// The state of Routes: a router for each host that was named, one for all others, and the
/// middleware. Nothing is ever removed from a table, so pointers to its routers and routes last.
struct RouteTable {
    struct Middleware {
        /// Null for all hosts.
        const Router* host;
        std::vector<std::string> prefix;
        Handler<const Exchange&> handler;

        bool covers(const Router& router, std::string_view path) const noexcept;
    };

    const Router& router_for(const ExchangeState& request) const noexcept;

    Router common;
    std::map<std::string, Router, wire::LessIgnoringCase> hosts;
    std::vector<Middleware> middleware;
};

} // namespace evloom::net::http::serving
