#pragma once

// TLS servers take turns with clients on plain OpenSSL, and only their turn is timed. All speak
// TLS 1.3 with AES-128-GCM, a P-256 certificate and no session tickets. Of an adapter they need:
//
//   Loop(backend)           run_nowait()
//   Server(pem_file)        context() gives its SSL_CTX
//   Echo(loop, server, fd)  takes over a connected socket; destroying it drops the connection

#include "worker/harness.hpp"
#include "worker/processes.hpp"
#include "worker/sockets.hpp"

#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <deque>

namespace bench {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

inline void write_identity(const std::string& path) {
    const Owned<EVP_PKEY> key{EVP_EC_gen("P-256"), EVP_PKEY_free};
    const Owned<X509> certificate{X509_new(), X509_free};
    const Owned<BIO> file{BIO_new_file(path.c_str(), "w"), BIO_free_all};
    X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
    X509_set_pubkey(certificate.get(), key.get());
    require(X509_sign(certificate.get(), key.get(), EVP_sha256()) > 0 &&
                PEM_write_bio_X509(file.get(), certificate.get()) == 1 &&
                PEM_write_bio_PrivateKey(file.get(), key.get(), nullptr, nullptr, 0, nullptr,
                                         nullptr) == 1,
            "OpenSSL makes a certificate");
}

template <typename Library>
class TlsServers {
public:
    TlsServers(const Job& job, const std::string& identity)
        : size_{job.size}, loop_{job.backend}, server_{identity} {
        SSL_CTX_set_num_tickets(server_.context(), 0);
        SSL_CTX_set_ciphersuites(client_context_.get(), "TLS_AES_128_GCM_SHA256");
    }

    /// Replaces all connections. It ends with an echo, so the server has finished its handshakes.
    std::size_t connect() {
        meter.time([&] { echoes_.clear(); });
        clients_.clear();
        while (clients_.size() < size_) {
            Link link = tcp_pair();
            reset_on_close(link.far.get());
            meter.time([&] { echoes_.emplace_back(loop_, server_, link.near.release()); });
            clients_.push_back({std::move(link.far), {SSL_new(client_context_.get()), SSL_free}});
            SSL_set_fd(clients_.back().ssl.get(), clients_.back().socket.get());
            SSL_connect(clients_.back().ssl.get());
        }
        complete_on_each(SSL_connect, 1);
        return exchange(1);
    }

    std::size_t exchange(int length) {
        complete_on_each([&](SSL* ssl) { return SSL_write(ssl, bytes_, length); }, length);
        int received = 0;
        const auto receive = [&](SSL* ssl) {
            int count = 0;
            while (received < length && (count = SSL_read(ssl, bytes_, length)) > 0) {
                received += count;
            }
            return count > 0 ? std::exchange(received, 0) : count;
        };
        complete_on_each(receive, length);
        return size_;
    }

    CpuMeter meter;

private:
    struct Client {
        Descriptor socket;
        Owned<SSL> ssl;
    };

    void complete_on_each(auto step, int expected) {
        for (const Client& client : clients_) {
            for (int result = 0; (result = step(client.ssl.get())) != expected;) {
                require(SSL_get_error(client.ssl.get(), result) == SSL_ERROR_WANT_READ,
                        "the client only waits for the server");
                meter.time([&] { loop_.run_nowait(); });
            }
        }
    }

    std::size_t size_;
    typename Library::Loop loop_;
    typename Library::Server server_;
    Owned<SSL_CTX> client_context_{SSL_CTX_new(TLS_client_method()), SSL_CTX_free};
    std::deque<typename Library::Echo> echoes_;
    std::deque<Client> clients_;
    char bytes_[16 * 1024]{};
};

template <typename Library>
void run_tls_workload(const Job& job) {
    const ScratchFile identity;
    write_identity(identity.path());
    TlsServers<Library> servers{job, identity.path()};
    servers.connect();
    servers.meter.measure(job, [&] {
        return job.workload == "handshake"
                   ? servers.connect()
                   : servers.exchange(job.workload == "echo_small" ? 64 : 16 * 1024);
    });
}

} // namespace bench
