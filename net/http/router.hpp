#pragma once

#include "net/http/target.hpp"

#include <evloom/net/http_routes.hpp>

#include <list>
#include <unordered_map>

namespace evloom::net::http::serving {

struct Parameter {
    std::string name;
    /// The index of its segment.
    std::size_t position;
    /// The parameter takes the following segments too.
    bool rest;

    std::string_view value_in(const Target& target) const noexcept;
};

struct Route {
    std::string method;
    std::string pattern;
    Handler<const Exchange&> handler;
    RouteOptions options;
    /// Null if the pattern has none. An exchange may need them for longer than the route lasts.
    std::shared_ptr<const std::vector<Parameter>> parameters{};
    /// The kinds of its segments. A more specific pattern sorts first.
    std::string rank{};
};

/// A tree of path segments. The time to find a route depends on the patterns' depth, not their
/// number.
class Router {
public:
    using Segments = std::span<const std::string_view>;

    /// See Routes::route().
    void add(std::string_view method, std::string_view pattern, Handler<const Exchange&> handler,
             const RouteOptions& options);

    /// Returns null if no route matches. A route stays at its address.
    const Route* find(std::string_view method, Segments segments) const;
    /// Whether the target, for which find() gave a `route` with parameters, gets round one that is
    /// at least as specific by doubling or encoding slashes. A parameter would then name that
    /// route's path.
    bool bypasses_route(std::string_view method, const Target& target, const Route& route) const;
    /// The value of an Allow field; empty if no pattern matches.
    std::string allowed(Segments segments) const;

private:
    /// Only routes are inserted, so no client can make the buckets long.
    struct SegmentHash {
        using is_transparent = void; // NOLINT(readability-identifier-naming)

        std::size_t operator()(std::string_view segment) const noexcept {
            std::size_t hash = 0;
            for (const char letter : segment) {
                hash = 33 * hash + static_cast<unsigned char>(letter);
            }
            return hash;
        }
    };

    struct Node {
        std::list<Route> routes;
        std::unordered_map<std::string, std::unique_ptr<Node>, SegmentHash, std::equal_to<>>
            literals;
        std::unique_ptr<Node> parameter;
        std::unique_ptr<Node> rest;
    };

    Node& node_for(Route& route);
    template <typename Visitor>
    static bool visit(const Node& node, Segments segments, const Visitor& visitor);

    Node root_;
    /// For the pattern "*".
    Node pathless_;
};

} // namespace evloom::net::http::serving
