#pragma once

// What the web servers with callbacks and with tasks share.

#include "adapters/evloom_loop.hpp"
#include "worker/web_workloads.hpp"

#include <evloom/evloom.hpp>
#include <evloom/net/http_server.hpp>
#include <evloom/net/tls.hpp>

namespace bench {

using evloom::net::http::Exchange;

/// `as_handler` makes a route's handler of a function that replies. `serve_files` adds the route
/// for a folder under /files.
template <auto as_handler, auto serve_files>
ServerProcess start_native_server(const Job& job, const Site& site) {
    // Only this process can tell the driver that the backend is unavailable.
    EvloomLoop::open(job.backend);
    const auto serve = [&] {
        EvloomLoop loop{job.backend};
        evloom::net::http::Server server{loop, {.content_type = "text/plain"}};
        server.get("/hello",
                   as_handler([](const Exchange& exchange) { exchange.reply(hello_body); }));
        serve_files(server, site.folder / "files");
        for (int route = 0; site.has_routes && route < route_count; ++route) {
            server.get("/api/item" + std::to_string(route) + "/{id}",
                       as_handler([](const Exchange& exchange) {
                           exchange.reply_headers().add("Content-Type", "application/json");
                           exchange.reply_headers().add("Cache-Control", "no-store");
                           exchange.reply(exchange.parameter("id"));
                       }));
        }
        const evloom::net::Address address{"127.0.0.1", site.port};
        if (site.identity.empty()) {
            server.listen(address);
        } else {
            server.listen(address, evloom::net::TlsServer{{.identities = {{site.identity}}}});
        }
        loop.run();
        return 0;
    };
    return std::make_unique<evloom::test::Process>(serve, std::chrono::hours{1});
}

} // namespace bench
