#include "tls_stage.h"

#include <signal.h>

SSL_CTX* context;

void set_up(void) {
    set_up_for(TLS_method());
}

void set_up_for(const SSL_METHOD* method) {
    signal(SIGPIPE, SIG_IGN);
    base = event_base_new();
    context = SSL_CTX_new(method);
    EVP_PKEY* key = EVP_EC_gen("P-256");
    X509* certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_set_pubkey(certificate, key);
    MUST(X509_sign(certificate, key, EVP_sha256()) > 0);
    MUST(SSL_CTX_use_certificate(context, certificate) && SSL_CTX_use_PrivateKey(context, key));
    X509_free(certificate);
    EVP_PKEY_free(key);
}

void tear_down(void) {
    event_base_free(base);
    SSL_CTX_free(context);
}

struct bufferevent* secure(enum Kind kind, int fd, SSL* ssl, enum bufferevent_ssl_state state,
                           int options) {
    struct bufferevent* bev =
        kind == over_socket
            ? bufferevent_openssl_socket_new(base, fd, ssl, state, options)
            : bufferevent_openssl_filter_new(base, bufferevent_socket_new(base, fd, options), ssl,
                                             state, options);
    MUST(bev != NULL);
    return bev;
}

void count_connected(struct bufferevent* bev, short what, void* unused) {
    (void)bev;
    (void)unused;
    MUST(what == BEV_EVENT_CONNECTED);
    ++events_told;
}
