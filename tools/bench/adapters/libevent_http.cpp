#include "adapters/libevent_loop.hpp"
#include "worker/http_workloads.hpp"

#include <event2/buffer.h>
#include <event2/http.h>

#include <deque>

namespace bench {
namespace {

struct Evhttp {
    using Loop = LibeventLoop;

    struct Server {
        Server(Loop& loop, int fd) {
            const auto hello = [](evhttp_request* request, void*) {
                evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                                  "text/plain");
                evbuffer_add(evhttp_request_get_output_buffer(request), hello_body.data(),
                             hello_body.size());
                evhttp_send_reply(request, HTTP_OK, "OK", nullptr);
            };
            evhttp* server = evhttp_new(loop.raw);
            require(server != nullptr && evhttp_set_cb(server, "/hello", hello, nullptr) == 0 &&
                        evhttp_accept_socket(server, fd) == 0,
                    "libevent makes a server");
        }
    };

    /// It sends the same fields as the native client.
    struct Caller {
        void get() {
            evhttp_request* request = evhttp_request_new(done, this);
            require(connection != nullptr && request != nullptr, "libevent makes a request");
            evkeyvalq* fields = evhttp_request_get_output_headers(request);
            evhttp_add_header(fields, "Host", host.c_str());
            evhttp_add_header(fields, "User-Agent", "evloom");
            require(evhttp_make_request(connection, request, EVHTTP_REQ_GET, "/hello") == 0,
                    "libevent takes a request");
        }

        static void done(evhttp_request* request, void* self) {
            require(request != nullptr, "a request succeeds");
            auto& caller = *static_cast<Caller*>(self);
            evbuffer* body = evhttp_request_get_input_buffer(request);
            const auto* bytes = reinterpret_cast<const char*>(evbuffer_pullup(body, -1));
            caller.replies.add(evhttp_request_get_response_code(request),
                               {bytes, evbuffer_get_length(body)});
            caller.get();
        }

        evhttp_connection* connection;
        std::string host;
        Replies& replies;
    };

    struct Client {
        Client(Loop& loop, std::uint16_t port, std::size_t count, Replies& replies) {
            while (callers.size() < count) {
                callers.push_back({evhttp_connection_base_new(loop.raw, nullptr, "127.0.0.1", port),
                                   "127.0.0.1:" + std::to_string(port), replies});
                callers.back().get();
            }
        }

        std::deque<Caller> callers;
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_http_workload<bench::Evhttp>);
}
