#include "tests/support/nginx.hpp"

#include "tests/support/loopback.hpp"

#include <stdexcept>

namespace evloom::test {

Nginx::Nginx(std::string_view directives) {
    make_certificate();
    write("index.html", "index\n");
    {
        // Held until the other port is chosen, so that the two differ.
        const Descriptor plain = listen_on_loopback();
        port_ = port_of(plain);
        tls_port_ = free_port();
    }
    const std::string file = folder_.write("nginx.conf", configuration(directives));
    process_ = std::make_unique<Process>(
        Command{.arguments = {NGINX_PROGRAM, "-e", "stderr", "-p", folder_.path(), "-c", file}});
    // It logs its version once the configuration is in force.
    if (!process_->wait_for_output(": nginx/")) {
        throw std::runtime_error{"nginx did not start: " + process_->err()};
    }
}

std::string Nginx::url(std::string_view path) const {
    return "http://127.0.0.1:" + std::to_string(port_) + std::string{path};
}

std::string Nginx::tls_url(std::string_view path) const {
    return "https://127.0.0.1:" + std::to_string(tls_port_) + std::string{path};
}

void Nginx::make_certificate() const {
    const Outcome outcome = run_program(
        {.arguments = {"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                       "ec_paramgen_curve:P-256", "-nodes", "-days", "2", "-subj", "/CN=localhost",
                       "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1", "-keyout",
                       folder_ / "key.pem", "-out", certificate()}});
    if (outcome.status != 0) {
        throw std::runtime_error{"openssl made no certificate: " + outcome.err};
    }
}

std::string Nginx::configuration(std::string_view directives) const {
    const std::string listeners = "listen 127.0.0.1:" + std::to_string(port_) +
                                  "; listen 127.0.0.1:" + std::to_string(tls_port_) +
                                  " ssl; listen \"unix:" + socket_path() + "\";\n";
    return R"(
        daemon off;
        master_process off;
        pid nginx.pid;
        error_log stderr notice;
        events {}
        http {
            access_log off;
            client_body_temp_path temp;
            fastcgi_temp_path temp;
            proxy_temp_path temp;
            scgi_temp_path temp;
            uwsgi_temp_path temp;
            client_max_body_size 0;
            sendfile on;
            ssl_certificate certificate.pem;
            ssl_certificate_key key.pem;
            ssl_protocols TLSv1.2 TLSv1.3;
            server {
                root files;
                dav_methods PUT DELETE;
                location = /hello { return 200 "hello\n"; }
                location = /connection { return 200 "$connection $connection_requests"; }
                location /request {
                    return 200 "$request_method $request_uri $http_host $http_x_test";
                }
                location /chunked/ { alias files/; ssi on; ssi_types *; }
    )" + listeners +
           std::string{directives} + "\n}}\n";
}

} // namespace evloom::test
