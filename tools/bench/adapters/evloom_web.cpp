#include "adapters/evloom_web.hpp"

namespace bench {
namespace {

constexpr auto as_callback = [](auto reply) { return reply; };

void serve_files(evloom::net::http::Server& server, const std::string& folder) {
    server.files("/files", folder);
}

void run(const Job& job) {
    run_web_workload(job, start_native_server<as_callback, serve_files>);
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run);
}
