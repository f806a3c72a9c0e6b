// What evdns has to say in words.

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/dns/interface.hpp"

#include <array>
#include <atomic>

namespace evloom::libevent::dns {
namespace {

std::atomic<evdns_debug_log_fn_type> log_function;

} // namespace

void tell(int severity, const char* format, ...) noexcept {
    std::array<char, 512> text{};
    std::va_list arguments;
    va_start(arguments, format);
    // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized)
    std::vsnprintf(text.data(), text.size(), format, arguments);
    va_end(arguments);
    if (const evdns_debug_log_fn_type function = log_function) {
        function(severity >= EVENT_LOG_WARN ? 1 : 0, text.data());
    } else if (severity != EVENT_LOG_DEBUG) {
        log(severity, "%s", text.data());
    }
}

} // namespace evloom::libevent::dns

void evdns_set_log_fn(evdns_debug_log_fn_type fn) {
    evloom::libevent::dns::log_function = fn;
}

const char* evdns_err_to_string(int err) {
    switch (err) {
    case DNS_ERR_NONE:
        return "no error";
    case DNS_ERR_FORMAT:
        return "misformatted query";
    case DNS_ERR_SERVERFAILED:
        return "server failed";
    case DNS_ERR_NOTEXIST:
        return "name does not exist";
    case DNS_ERR_NOTIMPL:
        return "query not implemented";
    case DNS_ERR_REFUSED:
        return "refused";
    case DNS_ERR_TRUNCATED:
        return "reply truncated or ill-formed";
    case DNS_ERR_UNKNOWN:
        return "unknown";
    case DNS_ERR_TIMEOUT:
        return "request timed out";
    case DNS_ERR_SHUTDOWN:
        return "dns subsystem shut down";
    case DNS_ERR_CANCEL:
        return "dns request canceled";
    case DNS_ERR_NODATA:
        return "no records in the reply";
    default:
        return "[Unknown error code]";
    }
}
