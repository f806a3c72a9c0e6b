#include "adapters/evloom_loop.hpp"
#include "worker/tls_workloads.hpp"

#include <evloom/net/stream.hpp>
#include <evloom/net/tls.hpp>

namespace bench {
namespace {

namespace net = evloom::net;

struct EvloomTls {
    using Loop = EvloomLoop;

    struct Server : net::TlsServer {
        explicit Server(const std::string& pem_file) : TlsServer{{.identities = {{pem_file}}}} {}

        SSL_CTX* context() const { return native_handle(); }
    };

    struct Echo {
        Echo(Loop& loop, Server& server, int fd)
            : stream{loop, server.accept(loop, net::make_transport(loop, evloom::Descriptor{fd}))} {
            stream.on_data([this](net::Buffer& input) { stream.write(input); });
        }
        ~Echo() { stream.abort(); }

        net::Stream stream;
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_tls_workload<bench::EvloomTls>);
}
