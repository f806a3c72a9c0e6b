#pragma once

// How libevent_core reaches evdns, which is in libevent_extra.

#include "compat/libevent/common/interface.hpp"
#include "compat/libevent/common/memory.hpp"

#include <evloom/export.hpp>
#include <evloom/phase.hpp>

#include <climits>
#include <optional>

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
    /// Null if that has been freed.
    event_base* (*base_of)(const evdns_base&);
};

EVLOOM_API extern AddressLookup address_lookup;

/// In `ai_flags`, as libevent has it: the entry is not the C library's. Each entry of its list,
/// with its address, is one block of allocate(), and so is a canonical name.
inline constexpr int made_by_evdns = INT_MIN;

/// A request that is under way. The resolver's event base frees it without a word when it is freed
/// itself, and need not be the base of whoever asked.
class PendingLookup : public Hooked {
public:
    /// Throws std::bad_alloc.
    explicit PendingLookup(const evdns_base& resolver);
    PendingLookup(const PendingLookup&) = delete;
    PendingLookup& operator=(const PendingLookup&) = delete;
    ~PendingLookup();

    /// As in AddressLookup.
    bool abandon() const { return base_ == nullptr || address_lookup.abandon(request); }

    evdns_getaddrinfo_request* request = nullptr;

private:
    /// Null once it is freed.
    event_base* base_;
    std::optional<Cleanup> end_of_base_;
};

} // namespace evloom::libevent
