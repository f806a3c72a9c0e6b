#include "adapters/evloom_dns.hpp"

#include <evloom/net/resolve.hpp>

namespace bench {
namespace {

struct DnsTasks {
    using Loop = EvloomLoop;

    struct Resolver : NativeResolver {
        using NativeResolver::NativeResolver;

        void look_up(const char* name) { evloom::spawn(loop, find(name)); }

        evloom::Task<> find(const char* name) {
            const net::QueryOptions options{.family = net::Address::Family::ipv4};
            const auto found = co_await net::resolve(resolver, name, 0, options);
            require(found->size() == 1, "a look-up finds one address");
            ++answers;
        }
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_dns_workload<bench::DnsTasks>);
}
