#include "adapters/evloom_dns.hpp"

namespace bench {
namespace {

struct NativeDns {
    using Loop = EvloomLoop;

    struct Resolver : NativeResolver {
        using NativeResolver::NativeResolver;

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

        std::vector<net::Query> queries;
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_dns_workload<bench::NativeDns>);
}
