#include "adapters/libevent_loop.hpp"
#include "worker/tls_workloads.hpp"

#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>

namespace bench {
namespace {

struct LibeventTls {
    using Loop = LibeventLoop;

    struct Server {
        explicit Server(const std::string& pem_file) {
            require(
                SSL_CTX_use_certificate_chain_file(context(), pem_file.c_str()) == 1 &&
                    SSL_CTX_use_PrivateKey_file(context(), pem_file.c_str(), SSL_FILETYPE_PEM) == 1,
                "OpenSSL takes the certificate");
        }

        SSL_CTX* context() const { return owned.get(); }

        Owned<SSL_CTX> owned{SSL_CTX_new(TLS_server_method()), SSL_CTX_free};
    };

    struct Echo {
        Echo(Loop& loop, Server& server, int fd)
            : stream{bufferevent_openssl_socket_new(loop.raw, fd, SSL_new(server.context()),
                                                    BUFFEREVENT_SSL_ACCEPTING,
                                                    BEV_OPT_CLOSE_ON_FREE),
                     bufferevent_free} {
            const auto echo = [](bufferevent* ready, void*) {
                bufferevent_write_buffer(ready, bufferevent_get_input(ready));
            };
            bufferevent_setcb(stream.get(), echo, nullptr, nullptr, nullptr);
            bufferevent_enable(stream.get(), EV_READ | EV_WRITE);
        }

        Owned<bufferevent> stream;
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_tls_workload<bench::LibeventTls>);
}
