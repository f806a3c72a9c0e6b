#pragma once

// How libevent_core reaches evdns, which is in libevent_extra.

#include "compat/libevent/common/interface.hpp"

#include <evloom/export.hpp>

struct evdns_base;
struct evdns_getaddrinfo_request;

namespace evloom::libevent {

/// Null until libevent_extra is loaded, and without it no program has an evdns_base.
struct AddressLookup {
    /// evdns_getaddrinfo().
    evdns_getaddrinfo_request* (*start)(evdns_base*, const char* node, const char* service,
                                        const evutil_addrinfo* hints,
                                        void (*done)(int, evutil_addrinfo*, void*), void* argument);
    /// Ends it without a callback. False if another thread is about to make that call.
    bool (*abandon)(evdns_getaddrinfo_request*);
};

EVLOOM_API extern AddressLookup address_lookup;

} // namespace evloom::libevent
