#pragma once

#include <evloom/net/http_exchange.hpp>

#include <functional>
#include <memory>

namespace evloom::net::http {

namespace serving {
class Router;
struct RouteTable;
} // namespace serving

struct RouteOptions {
    /// Calls the handler as soon as the head has arrived, and not only once the body is complete.
    bool stream_body = false;
    /// Replaces the server's limit on the body.
    std::optional<std::uint64_t> body_limit{};
};

/// Lets a middleware pass its request on. To do so later, keep a copy, which holds the exchange.
class EVLOOM_API Next {
public:
    /// Has the loop go on with the next middleware, or with the route. Only the first call counts,
    /// and it does nothing once a reply has begun or the exchange is closed.
    void operator()() const noexcept;

private:
    friend class Routes;

    explicit Next(Exchange exchange) noexcept;

    Exchange exchange_;
    unsigned turn_;
};

/// The routes and the middleware of a Server. It is a handle: copies share them, on one thread.
class EVLOOM_API Routes {
public:
    /// An empty set, to fill and give to Server::set_routes().
    Routes();

    /// Has `handler` called with the Exchange of each request that matches. It returns nothing, or
    /// a Task<>, which the server runs, and which may use its lambda's captures.
    ///
    /// The method "*" is any, and GET also serves HEAD. The pattern is a decoded path, in which a
    /// segment `{name}` matches any that is not empty, and a last one `{name...}` all the rest.
    /// From left to right, a literal segment goes before `{name}`, and that before `{name...}`. The
    /// pattern "*" matches the targets that are no paths: those of CONNECT, and "OPTIONS *".
    ///
    /// Throws std::invalid_argument if the method or pattern is malformed, or the route exists.
    template <std::invocable<const Exchange&> F>
    void route(std::string_view method, std::string_view pattern, F handler,
               const RouteOptions& options = {}) {
        add_route(method, pattern, as_handler(std::move(handler)), options);
    }

    template <typename F>
    void get(std::string_view pattern, F handler, const RouteOptions& options = {}) {
        route("GET", pattern, std::move(handler), options);
    }

    template <typename F>
    void post(std::string_view pattern, F handler, const RouteOptions& options = {}) {
        route("POST", pattern, std::move(handler), options);
    }

    /// Adds a GET route that serves the files in `folder` below the path `prefix`, as
    /// Exchange::reply_file(folder, name) does, and index.html for a path that ends in a slash. It
    /// is quicker under load, because requests that arrive together share one look at each file.
    /// Throws like route(), and for an empty `folder`.
    void files(std::string_view prefix, std::string folder, const FolderOptions& options = {});

    /// Has `middleware` called for each request whose decoded path starts with the segments of
    /// `prefix`, whether it has a route or not. Middleware runs in the order in which it was added,
    /// before the body is read. It replies or calls its Next, and returns nothing or a Task<>.
    ///
    /// Throws std::invalid_argument unless the prefix is a plain path.
    template <std::invocable<const Exchange&, Next> F>
    void use(std::string_view prefix, F middleware) {
        using Returned = std::invoke_result_t<F&, const Exchange&, Next>;
        auto handler = [function = std::move(middleware)](const Exchange& exchange) mutable {
            if constexpr (std::is_void_v<Returned>) {
                function(exchange, Next{exchange});
            } else {
                // The task keeps the Next, which the function may take by reference.
                return Returned{std::ref(function), exchange, Next{exchange}};
            }
        };
        add_middleware(prefix, as_handler(std::move(handler)));
    }

    /// The same for every request.
    template <std::invocable<const Exchange&, Next> F>
    void use(F middleware) {
        use("/", std::move(middleware));
    }

    /// The part of the set that is for one host, whatever the letter case, port or final dot. From
    /// this call on, that host has only the routes that are added to the part. It has the part's
    /// middleware and that of the whole set. Throws std::invalid_argument for a malformed name.
    Routes host(std::string_view name) const;

private:
    friend class Server;

    using TaskMaker = Handler<const Exchange&, Task<>&>;

    Routes(std::shared_ptr<serving::RouteTable> table, serving::Router* host) noexcept
        : table_{std::move(table)}, host_{host} {}

    template <typename F>
    static Handler<const Exchange&> as_handler(F handler) {
        using Returned = std::invoke_result_t<F&, const Exchange&>;
        if constexpr (std::is_void_v<Returned>) {
            return handler;
        } else {
            static_assert(std::is_same_v<Returned, Task<>>, "a handler returns void or Task<>");
            return as_task(
                [function = std::move(handler)](const Exchange& exchange, Task<>& task) mutable {
                    task = function(exchange);
                });
        }
    }
    static Handler<const Exchange&> as_task(TaskMaker maker);
    void add_route(std::string_view method, std::string_view pattern,
                   Handler<const Exchange&> handler, const RouteOptions& options);
    void add_middleware(std::string_view prefix, Handler<const Exchange&> handler);

    std::shared_ptr<serving::RouteTable> table_;
    /// Null for the whole set.
    serving::Router* host_ = nullptr;
};

} // namespace evloom::net::http
