#include "adapters/evloom_loop.hpp"
#include "worker/dns_workloads.hpp"

#include <evloom/evloom.hpp>
#include <evloom/net/dns.hpp>

namespace bench {
namespace {

namespace net = evloom::net;

struct NativeDns {
    using Loop = EvloomLoop;

    struct Resolver {
        Resolver(Loop& loop, std::uint16_t port)
            : resolver{loop,
                       {.resolv_conf = "",
                        .hosts = "",
                        .settings = {.servers = {net::Address{"127.0.0.1", port}}},
                        .max_in_flight = questions_in_flight}} {}

        void look_up(const char* name) {
            const auto done = [this](const net::Answer<net::Address>& answer) {
                require(answer.records.size() == 1, "a look-up finds one address");
                if (++answers == queries.size()) {
                    queries.clear();
                }
            };
            queries.push_back(
                resolver.addresses(name, 0, done, {.family = net::Address::Family::ipv4}));
        }

        net::Resolver resolver;
        std::vector<net::Query> queries;
        std::size_t answers = 0;
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_dns_workload<bench::NativeDns>);
}
