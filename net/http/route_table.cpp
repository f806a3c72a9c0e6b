#include "net/http/route_table.hpp"

#include "net/http/session.hpp"
#include "net/socket/host_name.hpp"

namespace evloom::net::http {
namespace serving {
namespace {

/// Without the port and the final dot.
std::string_view bare_host(std::string_view host) noexcept {
    const std::size_t port = host.find(':', host.starts_with('[') ? host.find(']') : 0);
    return without_final_dot(host.substr(0, port));
}

void skip_slashes(std::string_view& path) noexcept {
    path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
}

} // namespace

// The path is read as a file system or a server behind a proxy may read it: encoded slashes divide
// it, several count as one, and '#' ends a segment. Target has refused dot segments.
bool RouteTable::Middleware::covers(const Router& router, std::string_view path) const noexcept {
    for (const std::string& segment : prefix) {
        skip_slashes(path);
        if (!path.starts_with(segment)) {
            return false;
        }
        path.remove_prefix(segment.size());
        if (!path.empty() && path.front() != '/' && path.front() != '#') {
            return false;
        }
    }
    return host == nullptr || host == &router;
}

const Router& RouteTable::router_for(const ExchangeState& request) const noexcept {
    const auto found = hosts.empty() ? hosts.end() : hosts.find(bare_host(request.host()));
    return found == hosts.end() ? common : found->second;
}

} // namespace serving

Next::Next(Exchange exchange) noexcept
    : exchange_{std::move(exchange)}, turn_{exchange_.state_->turn} {}

void Next::operator()() const noexcept {
    // A second call must not pass the request on in the place of a later middleware.
    if (exchange_ && exchange_.state_->turn == turn_) {
        ++exchange_.state_->turn;
        exchange_.state_->now.passed_on = true;
        exchange_.state_->changed();
    }
}

Routes::Routes() : table_{std::make_shared<serving::RouteTable>()} {}

Routes Routes::host(std::string_view name) const {
    std::string host{trimmed(name)};
    if (!host.starts_with('[') && std::ranges::count(host, ':') > 1) {
        host = '[' + host + ']';
    }
    const std::string bare{serving::bare_host(host)};
    if (bare.empty() || !wire::is_host(host) || host.find('*') != std::string::npos) {
        throw std::invalid_argument{"evloom: HTTP routes need the name or address of one host, "
                                    "not \"" +
                                    std::string{name} + '"'};
    }
    return {table_, &table_->hosts[bare]};
}

Handler<const Exchange&> Routes::as_task(TaskMaker maker) {
    return [maker = std::move(maker)](const Exchange& exchange) {
        exchange.state_->session->server().start_task(maker, exchange);
    };
}

void Routes::add_route(std::string_view method, std::string_view pattern,
                       Handler<const Exchange&> handler, const RouteOptions& options) {
    (host_ != nullptr ? *host_ : table_->common).add(method, pattern, std::move(handler), options);
}

void Routes::add_middleware(std::string_view prefix, Handler<const Exchange&> handler) {
    std::vector<std::string> segments;
    std::string_view rest = trimmed(prefix);
    // A pattern would be taken literally, and so leave unguarded what it was meant for.
    bool valid = rest.starts_with('/') && rest.find_first_of("{}*?") == std::string_view::npos;
    for (serving::skip_slashes(rest); !rest.empty(); serving::skip_slashes(rest)) {
        const std::string& segment = segments.emplace_back(wire::take_until(rest, '/'));
        valid = valid && segment != "." && segment != "..";
    }
    if (!valid) {
        throw std::invalid_argument{"evloom: the prefix of HTTP middleware must be a plain path, "
                                    "such as \"/admin\", not \"" +
                                    std::string{prefix} + '"'};
    }
    table_->middleware.push_back({host_, std::move(segments), std::move(handler)});
}

} // namespace evloom::net::http
