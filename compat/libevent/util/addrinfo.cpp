// Lists of addresses, from the C library or from evdns.

#include "compat/libevent/util/address_lookup.hpp"

#include <utility>

int evutil_getaddrinfo(const char* nodename, const char* servname, const evutil_addrinfo* hints_in,
                       evutil_addrinfo** res) {
    return ::getaddrinfo(nodename, servname, hints_in, res);
}

void evutil_freeaddrinfo(evutil_addrinfo* ai) {
    if (ai != nullptr && (ai->ai_flags & evloom::libevent::made_by_evdns) == 0) {
        ::freeaddrinfo(ai);
        return;
    }
    while (ai != nullptr) {
        evloom::libevent::release(ai->ai_canonname);
        evloom::libevent::release(std::exchange(ai, ai->ai_next));
    }
}

const char* evutil_gai_strerror(int err) {
    static constexpr std::pair<int, const char*> texts[] = {
        {0, "No error"},
        {EVUTIL_EAI_CANCEL, "Request canceled"},
        {EVUTIL_EAI_ADDRFAMILY, "address family for nodename not supported"},
        {EVUTIL_EAI_AGAIN, "temporary failure in name resolution"},
        {EVUTIL_EAI_BADFLAGS, "invalid value for ai_flags"},
        {EVUTIL_EAI_FAIL, "non-recoverable failure in name resolution"},
        {EVUTIL_EAI_FAMILY, "ai_family not supported"},
        {EVUTIL_EAI_MEMORY, "memory allocation failure"},
        {EVUTIL_EAI_NODATA, "no address associated with nodename"},
        {EVUTIL_EAI_NONAME, "nodename nor servname provided, or not known"},
        {EVUTIL_EAI_SERVICE, "servname not supported for ai_socktype"},
        {EVUTIL_EAI_SOCKTYPE, "ai_socktype not supported"},
        {EVUTIL_EAI_SYSTEM, "system error"},
    };
    for (const auto& [code, text] : texts) {
        if (code == err) {
            return text;
        }
    }
    return ::gai_strerror(err);
}
