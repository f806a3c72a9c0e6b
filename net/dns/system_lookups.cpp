#include "net/dns/system_lookups.hpp"

#include "net/dns/dispatcher.hpp"
#include "net/socket/host_name.hpp"

#include <evloom/detail/signals_blocked.hpp>

#include <algorithm>
#include <clocale>
#include <thread>

#include <netdb.h>

namespace evloom::net::dns {
namespace {

Reply call_getaddrinfo(const std::string& host, Address::Family family) {
    addrinfo hints{};
    hints.ai_flags = AI_CANONNAME;
    hints.ai_socktype = SOCK_STREAM;
    if (family != Address::Family::none) {
        hints.ai_family = family == Address::Family::ipv4 ? AF_INET : AF_INET6;
    }
#ifdef AI_IDN
    // glibc reads an international name in the encoding of the thread's locale.
    static auto* const utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    ::uselocale(utf8);
    hints.ai_flags |= AI_IDN;
#endif
    addrinfo* list = nullptr;
    if (::getaddrinfo(host.c_str(), nullptr, &hints, &list) != 0) {
        return {DnsError::not_found};
    }
    const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner{list, &::freeaddrinfo};
    std::vector<Address> addresses;
    for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
        addresses.emplace_back(entry->ai_addr, entry->ai_addrlen);
    }
    const char* name = list->ai_canonname != nullptr ? list->ai_canonname : host.c_str();
    Reply reply = reply_with(addresses, comparable_host_name(name), family);
    return reply.records.empty() ? Reply{DnsError::not_found} : std::move(reply);
}

} // namespace

SystemLookups::Ticket SystemLookups::start(std::string host, Address::Family family,
                                           Handler<Reply> handler) {
    constexpr std::size_t most_threads = 1024;
    Ticket ticket = std::make_shared<Handler<Reply>>(std::move(handler));
    const std::scoped_lock lock{mutex_};
    jobs_.push_back({std::move(host), family, ticket});
    try {
        // Each call of getaddrinfo() is likely to open a socket.
        if (threads_ < std::min(descriptor_budget(), most_threads)) {
            const core::SignalsBlocked blocked;
            std::thread{[self = shared_from_this()] { self->work(); }}.detach();
            ++threads_;
        }
    } catch (const std::exception&) {
        if (threads_ == 0) {
            jobs_.pop_back();
            throw;
        }
    }
    return ticket;
}

// The newest job comes first, so that a backlog of slow names does not delay it.
std::optional<SystemLookups::Job> SystemLookups::take() {
    const std::scoped_lock lock{mutex_};
    if (jobs_.empty()) {
        --threads_;
        return std::nullopt;
    }
    Job job = std::move(jobs_.back());
    jobs_.pop_back();
    return job;
}

void SystemLookups::work() {
    while (const std::optional<Job> job = take()) {
        while (!job->handler.expired()) {
            try {
                Reply reply = call_getaddrinfo(job->host, job->family);
                poster_.post([reply = std::move(reply), weak = job->handler]() mutable {
                    if (const Ticket handler = weak.lock()) {
                        (*handler)(std::move(reply));
                    }
                });
                break;
            } catch (const std::bad_alloc&) {
                // The look-up is owed a reply, so it is tried again.
                std::this_thread::sleep_for(std::chrono::milliseconds{100});
            }
        }
    }
}

} // namespace evloom::net::dns
