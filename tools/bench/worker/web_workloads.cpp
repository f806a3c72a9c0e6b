#include "worker/web_workloads.hpp"

#include "tests/support/loopback.hpp"
#include "worker/processes.hpp"

#include <openssl/ssl.h>

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

namespace bench {
namespace {

constexpr std::string_view brief_fields = "Host: 127.0.0.1\r\n";
constexpr std::string_view browser_fields =
    "Host: www.example.org\r\n"
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/120.0.0.0 Safari/537.36\r\n"
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,"
    "image/apng,*/*;q=0.8\r\n"
    "Accept-Language: en-GB,en-US;q=0.9,en;q=0.8\r\n"
    "Accept-Encoding: gzip, deflate, br\r\n"
    "Referer: https://www.example.org/catalogue/overview?page=2&order=newest\r\n"
    "Connection: keep-alive\r\n"
    "Cookie: session=8f14e45fceea167a5a36dedd4bea2543c9f0f895fb98ab91; theme=dark; "
    "consent=necessary; visitor=1679091c5a880faf6fb5e6087eb1b2dc\r\n"
    "Upgrade-Insecure-Requests: 1\r\n"
    "Sec-Fetch-Dest: document\r\n"
    "Sec-Fetch-Mode: navigate\r\n"
    "Sec-Fetch-Site: same-origin\r\n";

/// What a workload's name asks for, as in "tls_large_file" or "browser_pipelined".
struct Traffic {
    explicit Traffic(const std::string& name)
        : tls{name.starts_with("tls_")}, browser{name.starts_with("browser")},
          reconnects{name.ends_with("connection")}, depth{name.ends_with("pipelined") ? 16U : 1U} {
        std::string path = "/hello";
        if (browser) {
            body = item_id;
            path = "/api/item217/" + body;
        } else if (name.ends_with("_file")) {
            body.assign(name.ends_with("large_file") ? 1024 * 1024 : 1024, 'f');
            path = "/files/file.txt";
        }
        for (std::size_t count = 0; count < depth; ++count) {
            requests.append("GET " + path + " HTTP/1.1\r\n")
                .append(browser ? browser_fields : brief_fields)
                .append(reconnects ? "Connection: close\r\n\r\n" : "\r\n");
        }
    }

    bool tls;
    bool browser;
    bool reconnects;
    std::size_t depth;
    std::string requests;
    std::string body{hello_body};
};

/// One blocking connection.
class WebClient {
public:
    /// `tls` may be null.
    WebClient(std::uint16_t port, SSL_CTX* tls) : socket_{tcp_connection(port)} {
        const timeval patience{.tv_sec = 60, .tv_usec = 0};
        setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
        fcntl(socket_.get(), F_SETFL, 0);
        if (tls != nullptr) {
            ssl_.reset(SSL_new(tls));
            require(SSL_set_fd(ssl_.get(), socket_.get()) == 1 && SSL_connect(ssl_.get()) == 1,
                    "the handshake succeeds");
        }
    }

    void send(std::string_view text) const {
        const int size = static_cast<int>(text.size());
        require((ssl_ ? SSL_write(ssl_.get(), text.data(), size)
                      : ::send(socket_.get(), text.data(), text.size(), 0)) == size,
                "the requests are sent");
    }

    /// Checks the replies. `text` is memory to use.
    void receive(const Traffic& traffic, std::string& text) const {
        text.clear();
        std::size_t start = 0;
        for (std::size_t count = 0; count < traffic.depth; ++count) {
            std::size_t end = 0;
            while ((end = text.find("\r\n\r\n", start)) == std::string::npos ||
                   text.size() < end + 4 + traffic.body.size()) {
                require(read(text), "each request gets a reply");
            }
            require(text.compare(start, 13, "HTTP/1.1 200 ") == 0 &&
                        text.compare(end + 4, traffic.body.size(), traffic.body) == 0,
                    "a reply has its status and its body");
            start = end + 4 + traffic.body.size();
        }
        require(!(traffic.reconnects && read(text)) && start == text.size(),
                "nothing follows the replies");
    }

private:
    bool read(std::string& text) const {
        std::array<char, 64 * 1024> bytes;
        const ssize_t count = ssl_ ? SSL_read(ssl_.get(), bytes.data(), bytes.size())
                                   : recv(socket_.get(), bytes.data(), bytes.size(), 0);
        text.append(bytes.data(), std::max<ssize_t>(count, 0));
        return count > 0;
    }

    Descriptor socket_;
    std::unique_ptr<SSL, decltype(&SSL_free)> ssl_{nullptr, SSL_free};
};

std::string make_identity(const evloom::test::TempFolder& folder) {
    const evloom::test::Outcome made =
        evloom::test::run_program({.arguments = {"openssl", "req", "-x509", "-newkey", "ec",
                                                 "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                                                 "-subj", "/CN=localhost", "-keyout", "-"}});
    require(made.status == 0, "openssl makes a certificate");
    return folder.write("identity.pem", made.out);
}

void await_listener(const evloom::test::Process& server, std::uint16_t port) {
    for (int attempt = 0; attempt < 10'000; ++attempt) {
        try {
            tcp_connection(port);
            return;
        } catch (const std::system_error&) {
            std::this_thread::sleep_for(std::chrono::milliseconds{2});
        }
    }
    throw std::runtime_error{"the server did not start: " + server.err()};
}

} // namespace

void run_web_workload(const Job& job, ServerProcess (*start)(const Job&, const Site&)) {
    const Traffic traffic{job.workload};
    Site site;
    site.port = evloom::test::free_port();
    site.has_routes = traffic.browser;
    site.folder.write("files/file.txt", traffic.body);
    std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> tls{nullptr, SSL_CTX_free};
    if (traffic.tls) {
        site.identity = make_identity(site.folder);
        tls.reset(SSL_CTX_new(TLS_client_method()));
        // One cipher, so that the servers' preferences do not count.
        SSL_CTX_set_min_proto_version(tls.get(), TLS1_3_VERSION);
        SSL_CTX_set_ciphersuites(tls.get(), "TLS_AES_128_GCM_SHA256");
    }
    // The smoke test runs beside others, and so leaves the choice of a processor to the system.
    if (!job.smoke()) {
        share_this_processor();
    }
    const ServerProcess server = start(job, site);
    await_listener(*server, site.port);

    const std::size_t count = job.smoke() ? 2 : job.size;
    std::vector<WebClient> clients;
    const auto connect = [&] {
        while (clients.size() < count) {
            clients.emplace_back(site.port, tls.get());
        }
    };
    std::string text;
    const auto round = [&] {
        // A handshake needs the server.
        if (traffic.tls) {
            connect();
        }
        kill(server->pid(), SIGSTOP);
        waitpid(server->pid(), nullptr, WUNTRACED);
        connect();
        for (const WebClient& client : clients) {
            client.send(traffic.requests);
        }
        kill(server->pid(), SIGCONT);
        // The last one first, so that the server has nobody to wake until it is done.
        for (std::size_t index = count; index-- > 0;) {
            clients[index].receive(traffic, text);
        }
        if (traffic.reconnects) {
            clients.clear();
        }
    };
    // TCP takes several large replies to size a connection's buffers and window, and until then the
    // server's share of the work changes from round to round.
    for (int warm_up = traffic.reconnects || job.smoke() ? 0 : 12; warm_up > 0; --warm_up) {
        round();
    }
    CpuMeter meter{server->pid()};
    meter.measure(job, [&] {
        meter.time(round);
        return count * traffic.depth;
    });
}

} // namespace bench
