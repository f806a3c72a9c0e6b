#pragma once

#include "tests/support/temp_folder.hpp"

#include <evloom/net/tls.hpp>

namespace evloom::test {

struct Wanted {
    /// The subject's alternative names, as OpenSSL's configuration has them. Empty for none.
    std::string names = "DNS:server.test";
    std::string common_name = "subject";
    /// Counted from now.
    long first_day = -1;
    long last_day = 1;
    bool authority = false;
    /// An Ed25519 key in place of an ECDSA one.
    bool edwards = false;
    std::string password;
};

/// A certificate authority with a new root, and its files.
class Authority {
public:
    Authority();

    const std::string& root() const noexcept { return root_.certificate_file; }
    net::TlsIdentity issue(const Wanted& wanted = {}) { return issue(wanted, &root_); }
    /// Self-signed without an issuer. An issuer other than the root joins the chain.
    net::TlsIdentity issue(const Wanted& wanted, const net::TlsIdentity* issuer);

    TempFolder folder;

private:
    long serial_ = 0;
    net::TlsIdentity root_;
};

} // namespace evloom::test
