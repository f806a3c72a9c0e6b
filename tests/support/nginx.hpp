#pragma once

#include "tests/support/process.hpp"
#include "tests/support/temp_folder.hpp"

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace evloom::test {

/// A real nginx on 127.0.0.1: one process of the test's user, with all its files in a temporary
/// folder. It serves, over plain TCP, TLS and a Unix socket alike:
///
///     /hello          "hello\n"
///     /connection     "C R": the connection's serial number, and how many requests it has had
///     /request        "METHOD TARGET HOST X-TEST", the last two being fields of the request
///     /chunked/NAME   the file NAME, in chunks
///     /NAME           the file NAME, which PUT writes and DELETE removes
class Nginx {
public:
    /// `directives` are added to the server block. Throws std::runtime_error, with nginx's own
    /// words, if it does not start.
    explicit Nginx(std::string_view directives = {});

    pid_t pid() const noexcept { return process_->pid(); }
    std::uint16_t port() const noexcept { return port_; }
    std::uint16_t tls_port() const noexcept { return tls_port_; }
    std::string socket_path() const { return folder_ / "socket"; }
    /// A PEM file with the self-signed certificate, which is for localhost and 127.0.0.1.
    std::string certificate() const { return folder_ / "certificate.pem"; }

    std::string url(std::string_view path) const;
    std::string tls_url(std::string_view path) const;

    /// Where the file that is served as /NAME is.
    std::string path_of(const std::string& name) const { return folder_ / ("files/" + name); }
    void write(const std::string& name, std::string_view content) const {
        folder_.write("files/" + name, content);
    }

private:
    void make_certificate() const;
    std::string configuration(std::string_view directives) const;

    TempFolder folder_;
    std::uint16_t port_ = 0;
    std::uint16_t tls_port_ = 0;
    std::unique_ptr<Process> process_;
};

} // namespace evloom::test
