#include "net/socket/host_name.hpp"
#include "net/tls/context.hpp"
#include "net/tls/error.hpp"

#include <algorithm>
#include <ctime>
#include <map>
#include <mutex>
#include <stdexcept>

namespace evloom::net {
namespace {

using tls::Owned;

std::string name_in(const ASN1_STRING* text) {
    return comparable_host_name({reinterpret_cast<const char*>(ASN1_STRING_get0_data(text)),
                                 static_cast<std::size_t>(ASN1_STRING_length(text))});
}

/// The names by which a client would accept the certificate.
std::vector<std::string> names_of(const X509* certificate) {
    std::vector<std::string> names;
    const Owned<GENERAL_NAMES> alternatives{static_cast<GENERAL_NAMES*>(
        X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr))};
    for (int i = 0; i < sk_GENERAL_NAME_num(alternatives.get()); ++i) {
        const GENERAL_NAME* name = sk_GENERAL_NAME_value(alternatives.get(), i);
        if (name->type == GEN_DNS) {
            names.push_back(name_in(name->d.dNSName));
        }
    }
    return names;
}

/// Replaces a connection's identities with those that the contexts hold.
void use_identities(SSL* ssl, std::span<SSL_CTX* const> holders) {
    SSL_certs_clear(ssl);
    for (SSL_CTX* holder : holders) {
        STACK_OF(X509)* chain = nullptr;
        SSL_CTX_get0_chain_certs(holder, &chain);
        tls::check(SSL_use_cert_and_key(ssl, SSL_CTX_get0_certificate(holder),
                                        SSL_CTX_get0_privatekey(holder), chain, 1) == 1,
                   "use a certificate");
    }
}

/// The certificates and keys of a server, as they were loaded at one time. The set never changes,
/// so threads can share it. All members throw like those of context.hpp.
class IdentitySet {
public:
    explicit IdentitySet(std::vector<TlsIdentity> files) : files_{std::move(files)} {
        if (files_.empty()) {
            throw std::invalid_argument{"evloom: a TLS server needs a certificate"};
        }
        for (const TlsIdentity& identity : files_) {
            SSL_CTX* holder =
                holders_.emplace_back(tls::make_context(TLS_server_method(), TlsVersion::tls1_2))
                    .get();
            tls::load_identity(holder, identity);
            for (const std::string& name : names_of(SSL_CTX_get0_certificate(holder))) {
                // Of two identities with the same type of key, OpenSSL keeps the one that is set
                // last.
                std::vector<SSL_CTX*>& named = by_name_[name];
                named.insert(named.begin(), holder);
            }
        }
    }

    const std::vector<TlsIdentity>& files() const noexcept { return files_; }

    /// Throws if a certificate that `former` does not have is outside its dates.
    void check_dates_of_new(const IdentitySet& former) const {
        const std::time_t now = std::time(nullptr);
        for (std::size_t i = 0; i < holders_.size(); ++i) {
            const X509* certificate = SSL_CTX_get0_certificate(holders_[i].get());
            const auto holds_same = [&](const Owned<SSL_CTX>& holder) {
                return X509_cmp(certificate, SSL_CTX_get0_certificate(holder.get())) == 0;
            };
            const bool expired = ASN1_TIME_cmp_time_t(X509_get0_notAfter(certificate), now) < 0;
            const bool early = ASN1_TIME_cmp_time_t(X509_get0_notBefore(certificate), now) > 0;
            if ((expired || early) && std::ranges::none_of(former.holders_, holds_same)) {
                throw std::system_error{
                    expired ? TlsError::certificate_expired : TlsError::certificate_not_yet_valid,
                    "evloom: cannot use the certificate in " + files_[i].certificate_file};
            }
        }
    }

    /// Gives a connection the first identity.
    void use_first(SSL* ssl) const { use_identities(ssl, std::array{holders_.front().get()}); }

    /// Gives a connection the identities for a host name, if there are any to choose.
    void use_for_name(SSL* ssl, std::string_view asked) const {
        if (holders_.size() == 1) {
            return;
        }
        const std::string name = comparable_host_name(asked);
        auto found = by_name_.find(name);
        if (const std::size_t dot = name.find('.');
            found == by_name_.end() && dot != std::string::npos) {
            found = by_name_.find('*' + name.substr(dot));
        }
        if (found != by_name_.end()) {
            use_identities(ssl, found->second);
        }
    }

private:
    std::vector<TlsIdentity> files_;
    /// One context for each identity, which only holds the certificate, its chain and its key.
    std::vector<Owned<SSL_CTX>> holders_;
    std::map<std::string, std::vector<SSL_CTX*>> by_name_;
};

} // namespace

/// The OpenSSL context, and what its callbacks need. Connections stay on the one context, whichever
/// certificate they get, so that its other settings and its ticket keys hold for all.
class TlsServer::Context {
public:
    explicit Context(const TlsServerOptions& options)
        : context_{tls::make_context(TLS_server_method(), options.minimum_version)},
          protocols_{tls::encode_protocols(options.alpn)},
          identities_{std::make_shared<const IdentitySet>(options.identities)},
          initial_identities_{identities_} {
        tls::load_identity(get(), options.identities.front());
        SSL_CTX_set_tlsext_servername_callback(get(), choose_identity);
        SSL_CTX_set_tlsext_servername_arg(get(), this);
        if (!protocols_.empty()) {
            SSL_CTX_set_alpn_select_cb(get(), choose_protocol, this);
        }
        if (!options.client_trust.empty()) {
            tls::load_trust(get(), options.client_trust);
            tls::name_issuers(get(), options.client_trust);
            SSL_CTX_set_verify(get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
        }
        SSL_CTX_set_options(get(), SSL_OP_CIPHER_SERVER_PREFERENCE);
        SSL_CTX_set_dh_auto(get(), 1);
        // Each ticket adds much to a handshake's cost, and a resumed connection gets a new one.
        SSL_CTX_set_num_tickets(get(), 1);
        // Without a session id context, a verified client that tries to resume its session is
        // turned away.
        constexpr unsigned char session_context[] = "evloom";
        SSL_CTX_set_session_id_context(get(), session_context, sizeof session_context);
    }

    SSL_CTX* get() const noexcept { return context_.get(); }

    std::shared_ptr<const IdentitySet> identities() const {
        const std::lock_guard lock{mutex_};
        return identities_;
    }

    void replace_identities(std::vector<TlsIdentity> files) {
        auto loaded = std::make_shared<const IdentitySet>(std::move(files));
        loaded->check_dates_of_new(*identities());
        // The program may have raised the security level of the context.
        loaded->use_first(tls::make_ssl(get()).get());
        const std::lock_guard lock{mutex_};
        identities_.swap(loaded);
    }

    // OpenSSL forbids changing a context that is in use, so a reloaded identity is set on each
    // connection.
    Owned<SSL> make_ssl() const {
        Owned<SSL> ssl = tls::make_ssl(get());
        if (const auto present = identities(); present != initial_identities_) {
            present->use_first(ssl.get());
        }
        return ssl;
    }

private:
    static int choose_identity(SSL* ssl, int* alert, void* data) noexcept try {
        const char* name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
        if (name == nullptr) {
            return SSL_TLSEXT_ERR_NOACK;
        }
        static_cast<const Context*>(data)->identities()->use_for_name(ssl, name);
        return SSL_TLSEXT_ERR_OK;
    } catch (const std::exception&) {
        *alert = SSL_AD_INTERNAL_ERROR;
        return SSL_TLSEXT_ERR_ALERT_FATAL;
    }

    static int choose_protocol(SSL*, const unsigned char** chosen, unsigned char* chosen_size,
                               const unsigned char* offered, unsigned offered_size,
                               void* data) noexcept {
        const std::vector<unsigned char>& own = static_cast<const Context*>(data)->protocols_;
        const int result =
            SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size, own.data(),
                                  static_cast<unsigned>(own.size()), offered, offered_size);
        return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
    }

    Owned<SSL_CTX> context_;
    std::vector<unsigned char> protocols_;
    /// Guards `identities_`.
    mutable std::mutex mutex_;
    std::shared_ptr<const IdentitySet> identities_;
    /// The set whose first identity `context_` holds itself.
    const std::shared_ptr<const IdentitySet> initial_identities_;
};

TlsServer::TlsServer(const TlsServerOptions& options) {
    const tls::CleanErrorQueue clean;
    context_ = std::make_shared<Context>(options);
}

void TlsServer::reload() const {
    reload(context_->identities()->files());
}

void TlsServer::reload(std::vector<TlsIdentity> identities) const {
    const tls::CleanErrorQueue clean;
    context_->replace_identities(std::move(identities));
}

ssl_ctx_st* TlsServer::native_handle() const noexcept {
    return context_->get();
}

std::unique_ptr<TlsTransport> TlsServer::accept(Loop& loop,
                                                std::unique_ptr<Transport> lower) const {
    const tls::CleanErrorQueue clean;
    auto transport = std::make_unique<TlsTransport>(
        loop, std::move(lower), context_->make_ssl().get(), TlsTransport::Start::accepting);
    transport->context_ = context_;
    return transport;
}

} // namespace evloom::net
