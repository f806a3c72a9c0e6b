#include "net/tls/error.hpp"

#include "net/error_category.hpp"

#include <openssl/ssl.h>

namespace evloom::net {
namespace {

/// The category of errors that OpenSSL has the words for.
class OpenSslCategory final : public std::error_category {
public:
    constexpr OpenSslCategory(const char* name, std::string (*describe)(int)) noexcept
        : name_{name}, describe_{describe} {}

    const char* name() const noexcept override { return name_; }
    std::string message(int value) const override { return describe_(value); }

private:
    const char* name_;
    std::string (*describe_)(int);
};

std::string describe_verification(int value) {
    return std::string{"The peer's certificate was rejected: "} +
           X509_verify_cert_error_string(value);
}

std::string describe_entry(int value) {
    const auto entry = static_cast<unsigned long>(value);
    const char* text = ERR_reason_error_string(entry);
    const std::string reason = text != nullptr ? text : "OpenSSL error " + std::to_string(value);
    const bool alert = ERR_GET_LIB(entry) == ERR_LIB_SSL &&
                       ERR_GET_REASON(entry) >= SSL_AD_REASON_OFFSET &&
                       ERR_GET_REASON(entry) < SSL_AD_REASON_OFFSET + 256;
    return (alert ? "The peer gave up: " : "TLS: ") + reason;
}

std::error_code verification_error(long result) noexcept {
    static const OpenSslCategory category{"evloom.tls.x509", describe_verification};
    switch (result) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return TlsError::certificate_expired;
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return TlsError::certificate_not_yet_valid;
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return TlsError::wrong_host;
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
        return TlsError::unknown_issuer;
    default:
        return {static_cast<int>(result), category};
    }
}

int ssl_reason(unsigned long entry) noexcept {
    return ERR_GET_LIB(entry) == ERR_LIB_SSL ? ERR_GET_REASON(entry) : 0;
}

} // namespace

const std::error_category& tls_category() noexcept {
    static constexpr ErrorRow<TlsError> rows[]{
        {TlsError::truncated,
         "The connection ended without TLS close_notify, so its data may be cut short"},
        {TlsError::closed_in_handshake, "The peer closed the connection during the TLS handshake"},
        {TlsError::not_tls, "The peer does not speak TLS"},
        {TlsError::no_common_version, "The two sides have no TLS version in common"},
        {TlsError::no_common_protocol,
         "The two sides have no application protocol (ALPN) in common"},
        {TlsError::certificate_expired, "The peer's certificate has expired"},
        {TlsError::certificate_not_yet_valid, "The peer's certificate is not valid yet"},
        {TlsError::wrong_host, "The peer's certificate is for the wrong host"},
        {TlsError::unknown_issuer,
         "The peer's certificate has an unknown issuer, or is self-signed"},
        {TlsError::certificate_required,
         "The server requires a certificate, and the client has none"},
    };
    static const ErrorCategory category{"evloom.tls", rows};
    return category;
}

std::error_code tls::error_of(unsigned long entry) noexcept {
    static const OpenSslCategory category{"evloom.tls.openssl", describe_entry};
    if (entry == 0) {
        return std::make_error_code(std::errc::protocol_error);
    }
    if (ERR_SYSTEM_ERROR(entry)) {
        return {ERR_GET_REASON(entry), std::generic_category()};
    }
    if (ERR_GET_REASON(entry) == ERR_R_MALLOC_FAILURE) {
        return std::make_error_code(std::errc::not_enough_memory);
    }
    return {static_cast<int>(entry), category};
}

bool tls::names_no_cause(unsigned long entry) noexcept {
    // SSL_R_RECORD_LAYER_FAILURE, which OpenSSL adds since 3.2. A program that was built with the
    // headers of 3.0 may run with such a library.
    constexpr int record_layer_failure = 313;
    return ssl_reason(entry) == record_layer_failure;
}

std::error_code tls::failure_of(const ssl_st* ssl, unsigned long entry) noexcept {
    switch (ssl_reason(entry)) {
    case SSL_R_CERTIFICATE_VERIFY_FAILED:
        if (const long result = SSL_get_verify_result(ssl); result != X509_V_OK) {
            return verification_error(result);
        }
        break;
    case SSL_R_WRONG_VERSION_NUMBER:
    case SSL_R_PACKET_LENGTH_TOO_LONG:
        if (SSL_get_current_cipher(ssl) == nullptr) {
            return TlsError::not_tls;
        }
        break;
    case SSL_R_HTTP_REQUEST:
    case SSL_R_HTTPS_PROXY_REQUEST:
        return TlsError::not_tls;
    case SSL_R_UNSUPPORTED_PROTOCOL:
    case SSL_R_VERSION_TOO_LOW:
    case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION:
        return TlsError::no_common_version;
    case SSL_R_NO_APPLICATION_PROTOCOL:
    case SSL_AD_REASON_OFFSET + SSL_AD_NO_APPLICATION_PROTOCOL:
        return TlsError::no_common_protocol;
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
        return TlsError::certificate_required;
    default:
        break;
    }
    return error_of(entry);
}

void tls::check(bool succeeded, std::string_view attempt) {
    if (!succeeded) {
        throw std::system_error{error_of(ERR_peek_error()),
                                "evloom: cannot " + std::string{attempt}};
    }
}

} // namespace evloom::net
