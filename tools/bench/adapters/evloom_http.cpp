#include "adapters/evloom_http.hpp"

namespace bench {
namespace {

struct HttpCallbacks : NativeHttp {
    struct Server : ServerBase {
        Server(Loop& loop, int fd) : ServerBase{loop, fd} {
            server.get("/hello",
                       [](const http::Exchange& exchange) { exchange.reply(hello_body); });
        }
    };

    struct Client : ClientBase {
        Client(Loop& loop, std::uint16_t port, std::size_t count, Replies& replies)
            : ClientBase{loop, port, count} {
            for (std::size_t index = 0; index < count; ++index) {
                get(replies);
            }
        }

        void get(Replies& replies) {
            const auto done = [this, &replies](const evloom::Result<http::ClientReply>& reply) {
                replies.add(reply->status, reply->body);
                get(replies);
            };
            client.get(url, done).detach();
        }
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_http_workload<bench::HttpCallbacks>);
}
