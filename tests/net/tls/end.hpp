#pragma once

#include "tests/net/tls/authority.hpp"
#include "tests/support/driving.hpp"
#include "tests/support/pattern.hpp"

#include <evloom/net/stream.hpp>

#include <openssl/err.h>

namespace evloom::test {

inline const std::error_code success;

/// One end of a TLS connection, which takes notes of what its stream reports.
struct End {
    End(Loop& loop, std::unique_ptr<net::TlsTransport> transport,
        const net::StreamOptions& options = {})
        : tls{transport.get()}, stream{loop, std::move(transport), options} {
        stream.on_connect([this] {
            connected = true;
            subject = tls->peer_subject();
            alpn = tls->alpn();
            server_name = tls->server_name();
            version = tls->version();
        });
        stream.on_data([this](net::Buffer& input) { received += input.read_string(); });
        stream.on_end([this] { ended = true; });
        stream.on_close([this](std::error_code cause) {
            EXPECT_EQ(ERR_peek_error(), 0U) << "OpenSSL's error queue is not empty";
            closed = true;
            error = cause;
        });
    }
    End(const End&) = delete;
    End& operator=(const End&) = delete;

    bool settled() const noexcept { return connected || closed; }

    /// Until the stream is closed.
    net::TlsTransport* tls;
    net::Stream stream;
    std::string subject;
    std::string alpn;
    std::string server_name;
    std::string version;
    std::string received;
    bool connected = false;
    bool ended = false;
    bool closed = false;
    std::error_code error;
};

inline testing::AssertionResult contains(const std::string& text, const std::string& words) {
    return text.find(words) != std::string::npos
               ? testing::AssertionSuccess()
               : testing::AssertionFailure() << "'" << words << "' is not in: " << text;
}

} // namespace evloom::test
