#include "adapters/evloom_http.hpp"

namespace bench {
namespace {

struct HttpTasks : NativeHttp {
    struct Server : ServerBase {
        Server(Loop& loop, int fd) : ServerBase{loop, fd} {
            server.get("/hello", [](const http::Exchange& exchange) -> evloom::Task<> {
                exchange.reply(hello_body);
                co_return;
            });
        }
    };

    struct Client : ClientBase {
        Client(Loop& loop, std::uint16_t port, std::size_t count, Replies& replies)
            : ClientBase{loop, port, count} {
            for (std::size_t index = 0; index < count; ++index) {
                evloom::spawn(loop, keep_getting(replies));
            }
        }

        evloom::Task<> keep_getting(Replies& replies) {
            for (;;) {
                const auto reply = co_await client.get(url);
                replies.add(reply->status, reply->body);
            }
        }
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_http_workload<bench::HttpTasks>);
}
