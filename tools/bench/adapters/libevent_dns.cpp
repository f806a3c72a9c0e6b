#include "adapters/libevent_loop.hpp"
#include "worker/dns_workloads.hpp"

#include <event2/dns.h>
#include <event2/dns_struct.h>

namespace bench {
namespace {

struct Evdns {
    using Loop = LibeventLoop;

    // Its default limit is questions_in_flight.
    struct Resolver {
        Resolver(Loop& loop, std::uint16_t port) : raw{evdns_base_new(loop.raw, 0)} {
            const std::string server = "127.0.0.1:" + std::to_string(port);
            require(raw != nullptr && evdns_base_nameserver_ip_add(raw, server.c_str()) == 0,
                    "libevent makes a resolver");
        }

        void look_up(const char* name) {
            const auto done = [](int, char, int count, int, void*, void* counter) {
                require(count == 1, "a look-up finds one address");
                ++*static_cast<std::size_t*>(counter);
            };
            evdns_base_resolve_ipv4(raw, name, 0, done, &answers);
        }

        evdns_base* raw;
        std::size_t answers = 0;
    };

    struct Server {
        Server(Loop& loop, int fd) {
            const auto answer = [](evdns_server_request* request, void*) {
                const in_addr_t address = htonl(INADDR_LOOPBACK);
                evdns_server_request_add_a_reply(request, request->questions[0]->name, 1, &address,
                                                 60);
                evdns_server_request_respond(request, DNS_ERR_NONE);
            };
            require(evdns_add_server_port_with_base(loop.raw, fd, 0, answer, nullptr) != nullptr,
                    "libevent makes a name server");
        }
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_dns_workload<bench::Evdns>);
}
