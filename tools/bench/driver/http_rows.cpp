#include "driver/catalogue.hpp"

namespace bench {

std::vector<Row> http_rows() {
    const auto task = [](const char* workload) {
        return Task{.workload = workload, .size = 100, .suite = "http"};
    };
    const Task hello = task("hello");
    const Task pipelined = task("pipelined");
    const Task client = task("client");
    // clang-format off
    return {
        {"http.hello.libevent", "HTTP hello: requests for the server's CPU",
         hello, "time", {"libevent", 1.8, 1.5}, Unit::rate},
        {"http.hello.nginx", "the same against nginx", hello, "time", {"nginx"}, Unit::rate},
        {"http.pipelined.libevent", "HTTP hello, pipelined 16 deep",
         pipelined, "time", {"libevent", 8, 4}, Unit::rate},
        {"http.pipelined.nginx", "the same against nginx", pipelined, "time", {"nginx"}, Unit::rate},
        {"http.client", "HTTP GET: requests for the client's CPU",
         client, "time", {"libevent", 1}, Unit::rate},
        {"allocations.http.server", "allocations: HTTP request served",
         hello, "time.allocations", {}, Unit::count},
        {"allocations.http.client", "allocations: HTTP request made",
         client, "time.allocations", {}, Unit::count},
    };
    // clang-format on
}

} // namespace bench
