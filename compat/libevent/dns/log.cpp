// What evdns has to say in words.

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/dns/interface.hpp"

#include <algorithm>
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
    static constexpr std::pair<int, const char*> texts[] = {
        {DNS_ERR_NONE, "no error"},
        {DNS_ERR_FORMAT, "misformatted query"},
        {DNS_ERR_SERVERFAILED, "server failed"},
        {DNS_ERR_NOTEXIST, "name does not exist"},
        {DNS_ERR_NOTIMPL, "query not implemented"},
        {DNS_ERR_REFUSED, "refused"},
        {DNS_ERR_TRUNCATED, "reply truncated or ill-formed"},
        {DNS_ERR_UNKNOWN, "unknown"},
        {DNS_ERR_TIMEOUT, "request timed out"},
        {DNS_ERR_SHUTDOWN, "dns subsystem shut down"},
        {DNS_ERR_CANCEL, "dns request canceled"},
        {DNS_ERR_NODATA, "no records in the reply"},
    };
    const auto* found = std::ranges::find(texts, err, &std::pair<int, const char*>::first);
    return found != std::end(texts) ? found->second : "[Unknown error code]";
}
