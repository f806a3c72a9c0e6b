#pragma once

// What the HTTP workers for callbacks and for tasks share.

#include "adapters/evloom_loop.hpp"
#include "worker/http_workloads.hpp"

#include <evloom/evloom.hpp>
#include <evloom/net/http_client.hpp>
#include <evloom/net/http_server.hpp>

namespace bench {

namespace http = evloom::net::http;

struct NativeHttp {
    using Loop = EvloomLoop;

    struct ServerBase {
        ServerBase(Loop& loop, int fd) : server{loop, {.content_type = "text/plain"}} {
            server.listen(evloom::Descriptor{fd});
        }

        http::Server server;
    };

    struct ClientBase {
        ClientBase(Loop& loop, std::uint16_t port, std::size_t count)
            : client{loop, {.connections_per_origin = count, .idle_connections = count}},
              url{"http://127.0.0.1:" + std::to_string(port) + "/hello"} {}

        http::Client client;
        std::string url;
    };
};

} // namespace bench
