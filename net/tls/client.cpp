#include "net/socket/host_name.hpp"
#include "net/tls/context.hpp"
#include "net/tls/error.hpp"

#include <evloom/net/address.hpp>

#include <ctime>
#include <list>
#include <mutex>
#include <stdexcept>

namespace evloom::net {
namespace {

using tls::check;

// To OpenSSL an empty name means no check at all, and a leading dot any subdomain.
bool is_host_name(std::string_view name) {
    return !name.empty() && name.size() <= 253 && !name.starts_with('.') &&
           name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string::npos;
}

void expect_host(SSL* ssl, std::string_view host) {
    X509_VERIFY_PARAM* expected = SSL_get0_param(ssl);
    if (const std::optional<Address> address = Address::numeric(host, 0)) {
        const std::string text = address->host();
        check(X509_VERIFY_PARAM_set1_ip_asc(expected, text.substr(0, text.find('%')).c_str()) == 1,
              "set the address to verify");
        return;
    }
    std::string name = comparable_host_name(host);
    if (!is_host_name(name)) {
        throw std::invalid_argument{
            "evloom: TLS needs the server's host name or IP address, and '" +
            std::string{host.substr(0, 300)} + "' is neither"};
    }
    X509_VERIFY_PARAM_set_hostflags(expected, X509_VERIFY_PARAM_get_hostflags(expected) |
                                                  X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                                  X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    check(X509_VERIFY_PARAM_set1_host(expected, name.data(), name.size()) == 1 &&
              SSL_set_tlsext_host_name(ssl, name.data()) == 1,
          "set the host name to verify");
}

constexpr std::size_t most_sessions = 1024;
constexpr std::size_t most_sessions_per_server = 64;

/// Where an SSL object keeps its Attachment. The slot has no callbacks, which OpenSSL would go on
/// calling after this library is unloaded.
int attachment_index() noexcept {
    static const int index = SSL_get_ex_new_index(0, nullptr, nullptr, nullptr, nullptr);
    return index;
}

// Resuming skips the certificate, and each resumption brings a new ticket. So without the second
// test an expired certificate would pass for ever.
bool is_current(SSL_SESSION* session) noexcept {
    const X509* certificate = SSL_SESSION_get0_peer(session);
    const std::time_t now = std::time(nullptr);
#if OPENSSL_VERSION_PREREQ(3, 3)
    const std::time_t began = SSL_SESSION_get_time_ex(session);
#else
    const std::time_t began = SSL_SESSION_get_time(session);
#endif
    return now - began < SSL_SESSION_get_timeout(session) && certificate != nullptr &&
           ASN1_TIME_cmp_time_t(X509_get0_notAfter(certificate), now) > 0;
}

/// RFC 8446, C.4: a ticket that is used twice lets an observer link the connections.
bool is_single_use(const SSL_SESSION* session) noexcept {
    return SSL_SESSION_get_protocol_version(session) >= TLS1_3_VERSION;
}

} // namespace

/// The sessions that a TlsClient can resume. Each client has its own cache, so a session never
/// passes to other settings. Any thread may use it.
class __attribute__((visibility("hidden"))) tls::SessionCache
    : public std::enable_shared_from_this<SessionCache> {
public:
    explicit SessionCache(SSL_CTX* context) {
        SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
        SSL_CTX_sess_set_new_cb(context, on_new_session);
    }

    /// Offers a session of `server` in the coming handshake, and keeps the sessions that the
    /// connection gets while the result lives.
    std::shared_ptr<const void> attach(SSL* ssl, std::string server) {
        std::shared_ptr<Attachment> attachment{
            new Attachment{shared_from_this(), std::move(server), share_ssl(ssl)}};
        check(SSL_set_ex_data(ssl, attachment_index(), attachment.get()) == 1, "keep TLS sessions");
        if (const Owned<SSL_SESSION> session = take(attachment->server)) {
            SSL_set_session(ssl, session.get());
        }
        return attachment;
    }

private:
    /// Ties one connection to the cache. The program may keep the SSL object for longer.
    struct Attachment {
        ~Attachment() {
            SSL_set_ex_data(ssl.get(), attachment_index(), nullptr);
            // A server that chokes on a session must not be offered it again and again.
            if (SSL_in_before(ssl.get()) == 0 && SSL_is_init_finished(ssl.get()) == 0) {
                cache->forget(server);
            }
        }

        std::shared_ptr<SessionCache> cache;
        std::string server;
        Owned<SSL> ssl;
    };

    struct Entry {
        std::string server;
        Owned<SSL_SESSION> session;
    };

    static int on_new_session(SSL* ssl, SSL_SESSION* session) noexcept {
        const auto* attachment = static_cast<Attachment*>(SSL_get_ex_data(ssl, attachment_index()));
        // The program may have turned verification off for this one connection.
        const bool trusted = SSL_get_verify_result(ssl) == X509_V_OK ||
                             SSL_CTX_get_verify_mode(SSL_get_SSL_CTX(ssl)) == SSL_VERIFY_NONE;
        try {
            if (attachment != nullptr && trusted && SSL_SESSION_is_resumable(session) == 1) {
                attachment->cache->add(attachment->server, session);
            }
        } catch (const std::exception&) {
            // The next handshake is a full one.
        }
        return 0;
    }

    // Connections have only copies, since OpenSSL spoils the session of one that ends without
    // close_notify.
    void add(const std::string& server, SSL_SESSION* session) {
        Owned<SSL_SESSION> copy{SSL_SESSION_dup(session)};
        if (!copy) {
            return;
        }
        const std::size_t most = is_single_use(session) ? most_sessions_per_server : 1;
        const std::lock_guard lock{mutex_};
        entries_.push_front({server, std::move(copy)});
        std::size_t count = 0;
        entries_.remove_if(
            [&](const Entry& entry) { return entry.server == server && ++count > most; });
        if (entries_.size() > most_sessions) {
            entries_.pop_back();
        }
    }

    Owned<SSL_SESSION> take(const std::string& server) {
        const std::lock_guard lock{mutex_};
        for (auto entry = entries_.begin(); entry != entries_.end();) {
            if (entry->server != server) {
                ++entry;
            } else if (!is_current(entry->session.get())) {
                entry = entries_.erase(entry);
            } else if (is_single_use(entry->session.get())) {
                Owned<SSL_SESSION> session = std::move(entry->session);
                entries_.erase(entry);
                return session;
            } else {
                return Owned<SSL_SESSION>{SSL_SESSION_dup(entry->session.get())};
            }
        }
        return nullptr;
    }

    void forget(const std::string& server) noexcept {
        const std::lock_guard lock{mutex_};
        entries_.remove_if([&](const Entry& entry) { return entry.server == server; });
    }

    std::mutex mutex_;
    /// The newest is at the front. A search takes far less time than any handshake.
    std::list<Entry> entries_;
};

TlsClient::TlsClient(const TlsClientOptions& options) {
    const tls::CleanErrorQueue clean;
    context_ = tls::make_context(TLS_client_method(), options.minimum_version);
    SSL_CTX* context = context_.get();
    sessions_ = std::make_shared<tls::SessionCache>(context);
    if (!options.insecure_skip_verification) {
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
        if (options.trust.empty()) {
            check(SSL_CTX_set_default_verify_paths(context) == 1, "load the system's certificates");
        } else {
            tls::load_trust(context, options.trust);
        }
    }
    if (!options.identity.certificate_file.empty() || !options.identity.key_file.empty()) {
        tls::load_identity(context, options.identity);
    }
    const std::vector<unsigned char> protocols = tls::encode_protocols(options.alpn);
    check(SSL_CTX_set_alpn_protos(context, protocols.data(),
                                  static_cast<unsigned>(protocols.size())) == 0,
          "set the ALPN protocols");
}

std::unique_ptr<TlsTransport> TlsClient::connect(Loop& loop, std::unique_ptr<Transport> lower,
                                                 std::string_view host) const {
    const tls::CleanErrorQueue clean;
    const tls::Owned<SSL> ssl = tls::make_ssl(context_.get());
    expect_host(ssl.get(), host);
    return std::make_unique<TlsTransport>(loop, std::move(lower), ssl.get(),
                                          TlsTransport::Start::connecting);
}

std::unique_ptr<TlsTransport> TlsClient::connect(Loop& loop, std::unique_ptr<Transport> lower,
                                                 std::string_view host, std::uint16_t port) const {
    std::unique_ptr<TlsTransport> transport = connect(loop, std::move(lower), host);
    const tls::CleanErrorQueue clean;
    transport->context_ = sessions_->attach(
        transport->native_handle(), comparable_host_name(host) + ' ' + std::to_string(port));
    return transport;
}

} // namespace evloom::net
