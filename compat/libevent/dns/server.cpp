// The server side: ports, and the requests that they hand to the program.

#include "compat/libevent/common/lock.hpp"
#include "compat/libevent/common/log.hpp"
#include "compat/libevent/common/memory.hpp"
#include "compat/libevent/dns/interface.hpp"
#include "compat/libevent/dns/transaction.hpp"
#include "compat/libevent/event/services.hpp"
#include "net/dns/names.hpp"
#include "net/socket/system.hpp"

#include <evloom/hold.hpp>

#include <atomic>
#include <cstring>
#include <list>
#include <memory>
#include <mutex>

#include <unistd.h>

namespace evloom::libevent::dns {
namespace {

struct Peer {
    sockaddr_storage address;
    socklen_t size = sizeof address;

    sockaddr* data() noexcept { return reinterpret_cast<sockaddr*>(&address); }
};

/// A request belongs to one thread at a time. It keeps its port and the port's socket alive.
struct ServerRequest : evdns_server_request, Hooked {
    ServerRequest(evdns_server_port& receiver, const Peer& sender) noexcept
        : evdns_server_request{}, peer{sender}, port{receiver}, hold{receiver} {}

    static ServerRequest& of(evdns_server_request* shown) noexcept {
        return *static_cast<ServerRequest*>(shown);
    }

    /// Fills in what the program sees.
    void show() {
        std::pmr::polymorphic_allocator<> memory{&transaction.memory()};
        flags = transaction.flags();
        questions = memory.allocate_object<evdns_server_question*>(transaction.questions().size());
        for (const Transaction::Question& question : transaction.questions()) {
            void* room = memory.allocate_bytes(sizeof(evdns_server_question) + question.name.size(),
                                               alignof(evdns_server_question));
            questions[nquestions++] =
                ::new (room) evdns_server_question{question.type, question.record_class, {}};
            net::dns::spell(question.name,
                            static_cast<char*>(room) + offsetof(evdns_server_question, name));
        }
    }

    Transaction transaction{hooked_memory()};
    Peer peer;
    evdns_server_port& port;
    Hold<evdns_server_port> hold;
};

} // namespace
} // namespace evloom::libevent::dns

/// It lasts until it is closed and the program has dealt with all its requests.
struct evdns_server_port : evloom::libevent::Hooked { // NOLINT(readability-identifier-naming)
    using Peer = evloom::libevent::dns::Peer;
    using ServerRequest = evloom::libevent::dns::ServerRequest;

    evdns_server_port(int socket, evdns_request_callback_fn_type callback, void* argument) noexcept
        : socket_{socket}, callback_{callback}, argument_{argument} {
        lock_.enable();
    }

    bool open(event_base* base) noexcept {
        const auto readable = [](int, short, void* port) {
            static_cast<evdns_server_port*>(port)->receive();
        };
        const auto go_on = [](int, short, void* port) {
            static_cast<evdns_server_port*>(port)->resume();
        };
        return event_assign(&reader_, base, socket_, EV_READ | EV_PERSIST, readable, this) == 0 &&
               event_assign(&writer_, base, socket_, EV_WRITE, go_on, this) == 0 &&
               event_assign(&rest_, base, -1, 0, go_on, this) == 0 &&
               event_add(&reader_, nullptr) == 0;
    }

    void close() noexcept {
        {
            const std::scoped_lock guard{lock_};
            closed_ = true;
        }
        // These wait for a callback in another thread, so the lock is not held.
        for (event* each : {&reader_, &writer_, &rest_}) {
            event_del(each);
            event_debug_unassign(each);
        }
        release();
    }

    void retain() noexcept { ++holds_; }

    void release() noexcept {
        if (--holds_ == 0) {
            flush();
            evloom::Descriptor{socket_}.reset();
            delete this;
        }
    }

    /// False if the reply has to wait for the socket.
    bool send(std::string_view reply, Peer& peer) {
        const std::scoped_lock guard{lock_};
        if (backlog_.empty() && try_to_send(reply, peer)) {
            return true;
        }
        // Requests wait in the kernel meanwhile, so that the backlog cannot grow without end.
        backlog_.push_back({{reply.begin(), reply.end(), backlog_.get_allocator()}, peer});
        if (!closed_) {
            event_del_noblock(&reader_);
            event_add(&writer_, nullptr);
        }
        return false;
    }

private:
    struct Unsent {
        std::pmr::vector<char> reply;
        Peer peer;
    };

    bool reading() const noexcept {
        const std::scoped_lock guard{lock_};
        return !closed_ && backlog_.empty();
    }

    void receive() {
        // A flood leaves the loop's other events their turn.
        constexpr int batch = 64;
        const evloom::Hold hold{*this};
        std::array<char, 1500> message;
        for (int count = 0; count < batch && reading(); ++count) {
            Peer peer;
            const ssize_t size = ::recvfrom(socket_, message.data(), message.size(), MSG_DONTWAIT,
                                            peer.data(), &peer.size);
            if (size < 0) {
                if (count == 0) {
                    note_empty_turn();
                }
                return;
            }
            empty_turns_ = 0;
            if (auto* request = parse({message.data(), static_cast<std::size_t>(size)}, peer)) {
                call_recorded(callback_, request, argument_);
            }
        }
    }

    // A socket that is shut down, or has an entry in its error queue, stays readable with nothing
    // to read. A few empty turns are usual where processes share the socket.
    void note_empty_turn() noexcept {
        constexpr unsigned most_empty_turns = 16;
        constexpr timeval rest{0, 10'000};
        const std::scoped_lock guard{lock_};
        if (++empty_turns_ > most_empty_turns && !closed_ && event_add(&rest_, &rest) == 0) {
            event_del_noblock(&reader_);
        }
    }

    ServerRequest* parse(std::string_view message, const Peer& peer) {
        return evloom::libevent::or_else<ServerRequest*>(nullptr, [&]() -> ServerRequest* {
            auto request = std::make_unique<ServerRequest>(*this, peer);
            if (!request->transaction.read_request(message)) {
                return nullptr;
            }
            request->show();
            return request.release();
        });
    }

    /// A reply that the system refuses for good is lost, like any datagram.
    bool try_to_send(std::string_view reply, Peer& peer) const noexcept {
        const evloom::core::Uncancellable guard;
        return evloom::net::uninterrupted([&] {
                   return ::sendto(socket_, reply.data(), reply.size(), MSG_DONTWAIT | MSG_NOSIGNAL,
                                   peer.size > 0 ? peer.data() : nullptr, peer.size);
               }) >= 0 ||
               errno != EAGAIN;
    }

    void flush() noexcept {
        while (!backlog_.empty()) {
            Unsent& next = backlog_.front();
            if (!try_to_send({next.reply.data(), next.reply.size()}, next.peer)) {
                return;
            }
            backlog_.pop_front();
        }
    }

    void resume() noexcept {
        const std::scoped_lock guard{lock_};
        flush();
        if (!closed_) {
            event_add(backlog_.empty() ? &reader_ : &writer_, nullptr);
        }
    }

    int socket_;
    evdns_request_callback_fn_type callback_;
    void* argument_;
    event reader_{};
    event writer_{};
    event rest_{};
    unsigned empty_turns_ = 0;
    std::atomic<std::size_t> holds_ = 1;
    evloom::libevent::Lock lock_;
    bool closed_ = false;
    std::pmr::list<Unsent> backlog_{evloom::libevent::hooked_memory()};
};

namespace evloom::libevent::dns {
namespace {

std::optional<Labels> name_for_record(const char* text) noexcept {
    std::optional<Labels> name = text != nullptr ? Labels::of(text) : std::nullopt;
    if (!name) {
        tell(EVENT_LOG_WARN,
             "A record cannot have the name '%.300s': labels have 1 to 63 bytes, and names 253",
             text != nullptr ? text : "(null)");
    }
    return name;
}

/// Each is a record of its own; no client but libevent's takes several in one.
int add_addresses(evdns_server_request* request, const char* name, int type, int size, int count,
                  const void* addresses, int ttl) {
    for (int index = 0; index < count; ++index) {
        if (evdns_server_request_add_reply(
                request, EVDNS_ANSWER_SECTION, name, type, EVDNS_CLASS_INET, ttl, size, 0,
                static_cast<const char*>(addresses) + index * size) != 0) {
            return -1;
        }
    }
    return count < 0 ? -1 : 0;
}

} // namespace
} // namespace evloom::libevent::dns

namespace dns = evloom::libevent::dns;
using evloom::libevent::or_else;

evdns_server_port* evdns_add_server_port_with_base(event_base* base, evutil_socket_t socket,
                                                   int flags,
                                                   evdns_request_callback_fn_type callback,
                                                   void* user_data) {
    if (flags != 0) {
        return nullptr;
    }
    return or_else<evdns_server_port*>(nullptr, [&] {
        auto port = std::make_unique<evdns_server_port>(socket, callback, user_data);
        return port->open(base != nullptr ? base : evloom::libevent::current_base())
                   ? port.release()
                   : nullptr;
    });
}

void evdns_close_server_port(evdns_server_port* port) {
    port->close();
}

void evdns_server_request_set_flags(evdns_server_request* req, int flags) {
    req->flags = (req->flags & ~(EVDNS_FLAGS_AA | EVDNS_FLAGS_RD)) | flags;
}

int evdns_server_request_add_reply(evdns_server_request* req, int section, const char* name,
                                   int type, int dns_class, int ttl, int datalen, int is_name,
                                   const char* data) {
    if (section < EVDNS_ANSWER_SECTION || section > EVDNS_ADDITIONAL_SECTION) {
        return -1;
    }
    const std::optional<dns::Labels> owner = dns::name_for_record(name);
    // libevent's numbers for the sections do not count the questions.
    dns::Transaction::Record record{static_cast<evloom::net::dns::Section>(section + 1),
                                    {static_cast<std::uint16_t>(type),
                                     static_cast<std::uint16_t>(dns_class),
                                     static_cast<std::uint32_t>(ttl)},
                                    {}};
    std::optional<dns::Labels> target;
    if (data != nullptr && is_name != 0) {
        target = dns::name_for_record(data);
        if (!target) {
            return -1;
        }
        record.data = target->bytes();
        record.data_is_name = true;
    } else if (data != nullptr) {
        if (datalen < 0 || datalen > UINT16_MAX) {
            return -1;
        }
        record.data = {data, static_cast<std::size_t>(datalen)};
    }
    if (!owner) {
        return -1;
    }
    return or_else(-1, [&] {
        dns::ServerRequest::of(req).transaction.add(*owner, record);
        return 0;
    });
}

int evdns_server_request_add_a_reply(evdns_server_request* req, const char* name, int n,
                                     const void* addrs, int ttl) {
    return dns::add_addresses(req, name, EVDNS_TYPE_A, sizeof(in_addr), n, addrs, ttl);
}

int evdns_server_request_add_aaaa_reply(evdns_server_request* req, const char* name, int n,
                                        const void* addrs, int ttl) {
    return dns::add_addresses(req, name, EVDNS_TYPE_AAAA, sizeof(in6_addr), n, addrs, ttl);
}

int evdns_server_request_add_ptr_reply(evdns_server_request* req, in_addr* in,
                                       const char* inaddr_name, const char* hostname, int ttl) {
    if ((in == nullptr) == (inaddr_name == nullptr)) {
        return -1;
    }
    return or_else(-1, [&] {
        using namespace evloom::net::dns;
        const std::string name = in != nullptr ? reverse_name(address_of(*in)) : inaddr_name;
        return evdns_server_request_add_reply(req, EVDNS_ANSWER_SECTION, name.c_str(),
                                              EVDNS_TYPE_PTR, EVDNS_CLASS_INET, ttl, -1, 1,
                                              hostname);
    });
}

int evdns_server_request_add_cname_reply(evdns_server_request* req, const char* name,
                                         const char* cname, int ttl) {
    return evdns_server_request_add_reply(req, EVDNS_ANSWER_SECTION, name, EVDNS_TYPE_CNAME,
                                          EVDNS_CLASS_INET, ttl, -1, 1, cname);
}

int evdns_server_request_respond(evdns_server_request* req, int err) {
    constexpr int highest_code = 15;
    if (err < 0 || err > highest_code) {
        return -1;
    }
    dns::ServerRequest& request = dns::ServerRequest::of(req);
    dns::Transaction::Datagram datagram;
    const std::string_view reply =
        request.transaction.write_reply(static_cast<std::uint16_t>(req->flags | err), datagram);
    const int result = or_else(0, [&] { return request.port.send(reply, request.peer) ? 0 : 1; });
    evdns_server_request_drop(req);
    return result;
}

int evdns_server_request_drop(evdns_server_request* req) {
    delete &dns::ServerRequest::of(req);
    return 0;
}

int evdns_server_request_get_requesting_addr(evdns_server_request* req, sockaddr* sa,
                                             int addr_len) {
    dns::Peer& peer = dns::ServerRequest::of(req).peer;
    if (addr_len < static_cast<int>(peer.size)) {
        return -1;
    }
    std::memcpy(sa, peer.data(), peer.size);
    return static_cast<int>(peer.size);
}
