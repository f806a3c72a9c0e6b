// Connecting a bufferevent of any kind, to an address or to a name.

#include "compat/libevent/bufferevent/bufferevent.hpp"
#include "compat/libevent/common/log.hpp"
#include "compat/libevent/util/address_lookup.hpp"
#include "net/socket/system.hpp"

#include <charconv>
#include <string_view>

#include <netinet/in.h>

namespace evloom::libevent {
namespace {

// A look-up that fails at once is reported at once, and the callback may try again, with any
// bufferevent. A long series goes on from the loop, so that the stack does not overflow.
void report_failure(Bufferevent& failed) {
    constexpr int deepest = 32;
    static thread_local int depth = 0;
    ++depth;
    const AtExit leave{[] { --depth; }};
    failed.trigger_event(BEV_EVENT_ERROR, depth > deepest ? BEV_TRIG_DEFER_CALLBACKS : 0);
}

} // namespace

int Bufferevent::connect(const sockaddr* address, int size) {
    int socket = fd();
    Descriptor own;
    if (socket < 0 && address != nullptr) {
        own = net::open_socket(address->sa_family, SOCK_STREAM, {.close_on_exec = false});
        socket = own.get();
    }
    if (socket < 0) {
        return -1;
    }
    const bool failed =
        address != nullptr && ::connect(socket, address, static_cast<socklen_t>(size)) != 0;
    const int error = failed && errno != EINPROGRESS && errno != EINTR ? errno : 0;
    int result = -1;
    if (error == 0) {
        result = set_connecting_fd(socket);
    } else if (error == ECONNREFUSED && set_fd(socket) == 0) {
        // Whether a refusal comes at once depends on the system and the family.
        disable(both_directions);
        errno = error;
        trigger_event(BEV_EVENT_ERROR, BEV_TRIG_DEFER_CALLBACKS);
        result = 0;
    }
    if (result == 0 || fd() == socket) {
        static_cast<void>(own.release());
    }
    own = {};
    if (error != 0) {
        errno = error;
    }
    return result;
}

void Bufferevent::connect(evdns_base* resolver, int family, const char* host, int port) {
    std::array<char, 8> service{};
    std::to_chars(service.data(), &service.back(), port);
    std::array<char, 128> bare{};
    if (const std::string_view text = host != nullptr ? host : "";
        text.starts_with('[') && text.ends_with(']') && text.size() <= bare.size()) {
        text.copy(bare.data(), text.size() - 2, 1);
        host = bare.data();
    }
    evutil_addrinfo hints{};
    hints.ai_family = family;
    hints.ai_socktype = SOCK_STREAM;
    hints.ai_protocol = IPPROTO_TCP;

    const auto done = [](int result, evutil_addrinfo* found, void* self) {
        const std::unique_ptr<evutil_addrinfo, void (*)(evutil_addrinfo*)> owned{
            found, evutil_freeaddrinfo};
        locked_hold(static_cast<Bufferevent*>(self))->finish_lookup(result, found);
    };
    cancel_lookup();
    lookup_error_ = 0;
    retain();
    pause(EV_READ, Pause::lookup);
    pause(EV_WRITE, Pause::lookup);
    const auto starting = raise_flag(starting_lookup_);
    if (resolver == nullptr) {
        evutil_addrinfo* found = nullptr;
        const int result = evutil_getaddrinfo(host, service.data(), &hints, &found);
        done(result, found, this);
        return;
    }
    auto pending = or_else(std::unique_ptr<PendingLookup>{},
                           [&] { return std::make_unique<PendingLookup>(*resolver); });
    if (!pending) {
        done(EVUTIL_EAI_MEMORY, nullptr, this);
        return;
    }
    pending->request = address_lookup.start(resolver, host, service.data(), &hints, done, this);
    if (pending->request != nullptr) {
        lookup_ = std::move(pending);
    }
}

void Bufferevent::finish_lookup(int result, const evutil_addrinfo* found) {
    drop_reference();
    // A result that comes at once, and so has no request, may overtake one that was given up.
    if (stale_lookups_ > 0 && !starting_lookup_) {
        --stale_lookups_;
        return;
    }
    end_lookup(result);
    if (result != 0 || connect(found->ai_addr, static_cast<int>(found->ai_addrlen)) != 0) {
        report_failure(*this);
    }
}

void Bufferevent::end_lookup(int result) {
    lookup_ = nullptr;
    lookup_error_ = result;
    resume(EV_WRITE, Pause::lookup);
    resume(EV_READ, Pause::lookup);
}

// It does not wait for a callback, which never comes if the resolver or the base is freed first.
void Bufferevent::cancel_lookup() {
    if (lookup_ == nullptr) {
        return;
    }
    if (lookup_->abandon()) {
        drop_reference();
    } else {
        ++stale_lookups_;
    }
    end_lookup(EVUTIL_EAI_CANCEL); // NOLINT(clang-analyzer-unix.Malloc): the caller holds it
}

} // namespace evloom::libevent

using namespace evloom::libevent;

int bufferevent_socket_connect(bufferevent* bufev, const sockaddr* address, int size) {
    const Bufferevent::LockedHold held{bufev};
    held->cancel_lookup();
    return held->connect(address, size);
}

int bufferevent_socket_connect_hostname(bufferevent* bufev, evdns_base* resolver, int family,
                                        const char* host, int port) {
    if ((family != AF_INET && family != AF_INET6 && family != AF_UNSPEC) || port < 1 ||
        port > 65535) {
        return -1;
    }
    const Bufferevent::LockedHold held{bufev};
    held->connect(resolver, family, host, port);
    return 0;
}

int bufferevent_socket_get_dns_error(bufferevent* bev) {
    return locked_hold(bev)->lookup_error();
}
