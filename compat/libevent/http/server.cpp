#include "compat/libevent/http/server.hpp"

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/http/escaping.hpp"
#include "compat/libevent/http/server_connection.hpp"
#include "compat/libevent/http/uri.hpp"
#include "net/http/syntax.hpp"

#include <fnmatch.h>

namespace evloom::libevent::http {
namespace {

auto find_alias(evhttp& server, std::string_view name) noexcept {
    return std::ranges::find_if(
        server.aliases, [&](const Text& alias) { return equal_ignoring_case(alias.get(), name); });
}

evhttp* host_with_alias(evhttp& server, std::string_view name) noexcept {
    if (find_alias(server, name) != server.aliases.end()) {
        return &server;
    }
    for (evhttp* host : server.hosts) {
        if (evhttp* found = host_with_alias(*host, name)) {
            return found;
        }
    }
    return nullptr;
}

evhttp* host_with_pattern(const evhttp& server, const char* name) noexcept {
    for (evhttp* host : server.hosts) {
        // The brackets of an IPv6 address mean something else in a pattern.
        if (equal_ignoring_case(host->pattern.get(), name) ||
            ::fnmatch(host->pattern.get(), name, FNM_CASEFOLD) == 0) {
            evhttp* const closer = host_with_pattern(*host, name);
            return closer != nullptr ? closer : host;
        }
    }
    return nullptr;
}

void on_accepted(evconnlistener*, int fd, sockaddr* address, int size, void* server) {
    ServerConnection::open(*static_cast<evhttp*>(server), Descriptor{fd}, *address,
                           static_cast<socklen_t>(size));
}

/// Closes the socket when it is freed, and only then.
evhttp_bound_socket* accept_on(evhttp& server, int fd) {
    return or_else<evhttp_bound_socket*>(nullptr, [&]() -> evhttp_bound_socket* {
        evhttp_bound_socket& bound = server.sockets.emplace_back();
        bound.listener = evconnlistener_new(server.base, on_accepted, &server,
                                            LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_CLOSE_ON_FREE, 0, fd);
        if (bound.listener == nullptr) {
            server.sockets.pop_back();
            return nullptr;
        }
        return &bound;
    });
}

} // namespace
} // namespace evloom::libevent::http

using namespace evloom::libevent;
using namespace evloom::libevent::http;

evhttp::~evhttp() {
    while (!sockets.empty()) {
        evhttp_del_accept_socket(this, &sockets.front());
    }
    while (!connections.empty()) {
        (*connections.begin())->free();
    }
    while (!hosts.empty()) {
        delete hosts.back();
    }
    if (parent != nullptr) {
        evhttp_remove_virtual_host(parent, this);
    }
}

evhttp* evhttp::find_host(const char* name) {
    evhttp* const aliased = host_with_alias(*this, name);
    return aliased != nullptr ? aliased : host_with_pattern(*this, name);
}

evhttp::Handler evhttp::find_handler(evhttp_request& request) {
    const char* const name = hosts.empty() ? nullptr : evhttp_request_get_host(&request);
    const evhttp* const named = name != nullptr ? find_host(name) : nullptr;
    const evhttp& host = named != nullptr ? *named : *this;
    const std::string_view path = request.uri_elems->path.get();
    const auto route = path.find('%') == std::string_view::npos
                           ? host.routes.find(path)
                           : host.routes.find(percent_decoded(path, '+'));
    return route != host.routes.end() ? route->second : host.fallback;
}

evhttp* evhttp_new(event_base* base) {
    return or_else<evhttp*>(nullptr, [&] { return new evhttp{base}; });
}

evhttp* evhttp_start(const char* address, ev_uint16_t port) {
    std::unique_ptr<evhttp> server{evhttp_new(nullptr)};
    return server && evhttp_bind_socket(server.get(), address, port) == 0 ? server.release()
                                                                          : nullptr;
}

void evhttp_free(evhttp* http) {
    delete http;
}

// Sockets

evhttp_bound_socket* evhttp_bind_listener(evhttp* http, evconnlistener* listener) {
    return or_else<evhttp_bound_socket*>(nullptr, [&] {
        http->sockets.push_back({listener});
        evconnlistener_set_cb(listener, on_accepted, http);
        return &http->sockets.back();
    });
}

evhttp_bound_socket* evhttp_accept_socket_with_handle(evhttp* http, evutil_socket_t fd) {
    return accept_on(*http, fd);
}

int evhttp_accept_socket(evhttp* http, evutil_socket_t fd) {
    return evhttp_accept_socket_with_handle(http, fd) != nullptr ? 0 : -1;
}

evhttp_bound_socket* evhttp_bind_socket_with_handle(evhttp* http, const char* address,
                                                    ev_uint16_t port) {
    evloom::Descriptor socket = bound_socket(address, port, AF_UNSPEC, true);
    evhttp_bound_socket* const bound = socket.get() < 0 ? nullptr : accept_on(*http, socket.get());
    if (bound != nullptr) {
        static_cast<void>(socket.release());
    }
    return bound;
}

int evhttp_bind_socket(evhttp* http, const char* address, ev_uint16_t port) {
    return evhttp_bind_socket_with_handle(http, address, port) != nullptr ? 0 : -1;
}

void evhttp_del_accept_socket(evhttp* http, evhttp_bound_socket* bound_socket) {
    evconnlistener_free(bound_socket->listener);
    http->sockets.erase(std::ranges::find(http->sockets, bound_socket,
                                          [](evhttp_bound_socket& bound) { return &bound; }));
}

void evhttp_foreach_bound_socket(evhttp* http, evhttp_bound_socket_foreach_fn* function,
                                 void* argument) {
    for (evhttp_bound_socket& bound : http->sockets) {
        function(&bound, argument);
    }
}

evconnlistener* evhttp_bound_socket_get_listener(evhttp_bound_socket* bound) {
    return bound->listener;
}

evutil_socket_t evhttp_bound_socket_get_fd(evhttp_bound_socket* bound_socket) {
    return evconnlistener_get_fd(bound_socket->listener);
}

// Routes and names

int evhttp_set_cb(evhttp* http, const char* path, void (*cb)(evhttp_request*, void*),
                  void* cb_arg) {
    return or_else(-2, [&] {
        return http->routes.emplace(path, evhttp::Handler{cb, cb_arg}).second ? 0 : -1;
    });
}

int evhttp_del_cb(evhttp* http, const char* path) {
    const auto route = http->routes.find(std::string_view{path});
    if (route == http->routes.end()) {
        return -1;
    }
    http->routes.erase(route);
    return 0;
}

void evhttp_set_gencb(evhttp* http, void (*cb)(evhttp_request*, void*), void* arg) {
    http->fallback = {cb, arg};
}

int evhttp_add_virtual_host(evhttp* http, const char* pattern, evhttp* vhost) {
    const evhttp* root = http;
    while (root->parent != nullptr) {
        root = root->parent;
    }
    if (vhost == root || vhost->parent != nullptr || !vhost->sockets.empty()) {
        return -1;
    }
    return or_else(-1, [&] {
        vhost->pattern = copy_of(pattern);
        http->hosts.push_back(vhost);
        vhost->parent = http;
        return 0;
    });
}

int evhttp_remove_virtual_host(evhttp* http, evhttp* vhost) {
    if (std::erase(http->hosts, vhost) == 0) {
        return -1;
    }
    vhost->parent = nullptr;
    vhost->pattern.reset();
    return 0;
}

int evhttp_add_server_alias(evhttp* http, const char* alias) {
    return or_else(-1, [&] {
        http->aliases.push_back(copy_of(alias));
        return 0;
    });
}

int evhttp_remove_server_alias(evhttp* http, const char* alias) {
    const auto found = find_alias(*http, alias);
    if (found == http->aliases.end()) {
        return -1;
    }
    http->aliases.erase(found);
    return 0;
}

// Settings

void evhttp_set_bevcb(evhttp* http, bufferevent* (*cb)(event_base*, void*), void* arg) {
    http->make_stream = cb;
    http->make_stream_argument = arg;
}

void evhttp_set_max_headers_size(evhttp* http, ev_ssize_t max_headers_size) {
    http->limits.head = SizeLimits::from(max_headers_size);
}

void evhttp_set_max_body_size(evhttp* http, ev_ssize_t max_body_size) {
    http->limits.body = SizeLimits::from(max_body_size);
}

void evhttp_set_default_content_type(evhttp* http, const char* content_type) {
    const bool usable = content_type != nullptr && wire::fits_in_line(content_type);
    http->default_content_type = usable ? content_type : nullptr;
}

void evhttp_set_allowed_methods(evhttp* http, ev_uint16_t methods) {
    http->allowed_methods = methods;
}

void evhttp_set_timeout_tv(evhttp* http, const timeval* tv) {
    http->timeout = tv != nullptr ? *tv : timeval{};
}

void evhttp_set_timeout(evhttp* http, int timeout_in_secs) {
    http->timeout = {std::max(timeout_in_secs, 0), 0};
}

int evhttp_set_flags(evhttp* http, int flags) {
    if ((flags & ~EVHTTP_SERVER_LINGERING_CLOSE) != 0) {
        return 1;
    }
    http->lingers = flags != 0;
    return 0;
}
