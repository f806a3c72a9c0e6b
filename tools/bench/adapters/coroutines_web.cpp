#include "adapters/evloom_web.hpp"

namespace bench {
namespace {

constexpr auto as_task = [](auto reply) {
    return [reply](const Exchange& exchange) -> evloom::Task<> {
        reply(exchange);
        co_return;
    };
};

void serve_files(evloom::net::http::Server& server, const std::string& folder) {
    server.get("/files/{name...}", as_task([folder](const Exchange& exchange) {
                   exchange.reply_file(folder, exchange.parameter("name"));
               }));
}

void run(const Job& job) {
    run_web_workload(job, start_native_server<as_task, serve_files>);
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run);
}
