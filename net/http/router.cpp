#include "net/http/router.hpp"

#include "net/http/syntax.hpp"

#include <set>
#include <stdexcept>
#include <utility>

namespace evloom::net::http::serving {
namespace {

[[noreturn]] void refuse_route(std::string_view text, std::string_view cause) {
    throw std::invalid_argument{"evloom: in an HTTP route, \"" + std::string{text} + "\" " +
                                std::string{cause}};
}

Parameter parse_parameter(std::string_view segment, std::size_t position, bool last) {
    if (!segment.starts_with('{') || !segment.ends_with('}')) {
        refuse_route(segment, "has braces, which must enclose a whole segment");
    }
    std::string_view name = trimmed(segment.substr(1, segment.size() - 2));
    const bool rest = name.ends_with("...");
    name.remove_suffix(rest ? 3 : 0);
    if (!wire::is_token(name)) {
        refuse_route(segment, "has no valid name");
    }
    if (rest && !last) {
        refuse_route(segment, "must be the last segment");
    }
    return {std::string{name}, position, rest};
}

const Route* route_for(const std::list<Route>& routes, std::string_view method) noexcept {
    const Route* second_best = nullptr;
    for (const Route& route : routes) {
        const std::string_view routed = route.method;
        if (routed == method) {
            return &route;
        }
        if ((routed == "GET" && method == "HEAD") || (routed == "*" && second_best == nullptr)) {
            second_best = &route;
        }
    }
    return second_best;
}

} // namespace

std::string_view Parameter::value_in(const Target& target) const noexcept {
    const std::string_view segment = target.segments()[position];
    if (!rest) {
        return segment;
    }
    // With a slash in front it would be an absolute path to whoever joins it to a folder.
    const std::string_view tail = target.path().substr(segment.data() - target.path().data());
    return tail.substr(std::min(tail.find_first_not_of('/'), tail.size()));
}

void Router::add(std::string_view method, std::string_view pattern,
                 Handler<const Exchange&> handler, const RouteOptions& options) {
    Route route{upper_case(std::string{trimmed(method)}), std::string{trimmed(pattern)},
                std::move(handler), options};
    if (!wire::is_token(route.method)) {
        refuse_route(method, "is not a method");
    }
    std::list<Route>& routes = node_for(route).routes;
    if (std::ranges::count(routes, route.method, &Route::method) > 0) {
        refuse_route(pattern, "has a handler for " + route.method + " already");
    }
    routes.push_back(std::move(route));
}

// Also gives the route its parameters and its rank.
Router::Node& Router::node_for(Route& route) {
    const std::string_view pattern = route.pattern;
    if (pattern == "*") {
        return pathless_;
    }
    if (!pattern.starts_with('/') || pattern.find('?') != std::string_view::npos) {
        refuse_route(pattern, "must start with a slash, and have no query");
    }
    const auto count = static_cast<std::size_t>(std::ranges::count(pattern, '/'));
    std::string_view rest = pattern.substr(1);
    std::vector<Parameter> parameters;
    // A pattern that goes on is more specific than one that ends here.
    route.rank = std::string(count, '0') + '3';
    Node* node = &root_;
    for (std::size_t position = 0; position < count; ++position) {
        const std::string_view segment = wire::take_until(rest, '/');
        if (segment == "*") {
            refuse_route(pattern, "has a star; write {name} or {name...}");
        }
        std::unique_ptr<Node>* child = nullptr;
        if (segment.find_first_of("{}") == std::string_view::npos) {
            child = &node->literals[std::string{segment}];
        } else {
            Parameter added = parse_parameter(segment, position, position + 1 == count);
            if (std::ranges::count(parameters, added.name, &Parameter::name) > 0) {
                refuse_route(pattern, "has a name twice");
            }
            child = added.rest ? &node->rest : &node->parameter;
            route.rank[position] = added.rest ? '2' : '1';
            parameters.push_back(std::move(added));
        }
        if (!*child) {
            *child = std::make_unique<Node>();
        }
        node = child->get();
    }
    if (!parameters.empty()) {
        route.parameters = std::make_shared<const std::vector<Parameter>>(std::move(parameters));
    }
    return *node;
}

// Shows the visitor the routes of each pattern that matches, best first, until it returns true.
template <typename Visitor>
bool Router::visit(const Node& node, Segments segments, const Visitor& visitor) {
    if (segments.empty()) {
        return visitor(node.routes);
    }
    const auto literal = node.literals.find(segments.front());
    if (literal != node.literals.end() && literal->second &&
        visit(*literal->second, segments.subspan(1), visitor)) {
        return true;
    }
    // See Parameter::value_in() for the slash.
    if (node.parameter && !segments.front().empty() && !segments.front().starts_with('/') &&
        visit(*node.parameter, segments.subspan(1), visitor)) {
        return true;
    }
    return node.rest && visitor(node.rest->routes);
}

const Route* Router::find(std::string_view method, Segments segments) const {
    const Route* found = nullptr;
    visit(segments.empty() ? pathless_ : root_, segments, [&](const std::list<Route>& routes) {
        found = route_for(routes, method);
        return found != nullptr;
    });
    return found;
}

bool Router::bypasses_route(std::string_view method, const Target& target,
                            const Route& route) const {
    std::string_view path = target.path();
    if (!target.has_odd_slashes()) {
        return false;
    }
    // The path as a file system reads it.
    std::vector<std::string_view> plain;
    while (!path.empty()) {
        if (const std::string_view segment = wire::take_until(path, '/'); !segment.empty()) {
            plain.push_back(segment);
        }
    }
    if (target.path().ends_with('/')) {
        plain.emplace_back();
    }
    const Route* const other = find(method, plain);
    return other != nullptr && other != &route && other->rank <= route.rank;
}

std::string Router::allowed(Segments segments) const {
    std::set<std::string_view> methods;
    visit(segments.empty() ? pathless_ : root_, segments, [&](const std::list<Route>& routes) {
        for (const Route& route : routes) {
            methods.insert({route.method, "OPTIONS", route.method == "GET" ? "HEAD" : "OPTIONS"});
        }
        return false;
    });
    std::string list;
    for (const std::string_view method : methods) {
        list.append(list.empty() ? "" : ", ").append(method);
    }
    return list;
}

} // namespace evloom::net::http::serving
