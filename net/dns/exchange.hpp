#pragma once

#include "net/dns/reply.hpp"

#include <evloom/descriptor.hpp>
#include <evloom/io.hpp>
#include <evloom/timer.hpp>

#include <optional>

#include <sys/types.h>

struct ares_channeldata; // NOLINT(readability-identifier-naming)

namespace evloom::net::dns {

/// Puts one question to one server: over UDP, and over TCP if the answer does not fit.
///
/// Each is asked from a port of its own, since a shared one helps whoever forges answers. A c-ares
/// 1.18 channel has one port and is dear to set up, so one is made only for TCP.
class Exchange {
public:
    struct Request {
        std::string name;
        RecordType type;
        Address server;
        Address source;
        Delay timeout;
        bool tcp_only;
    };

    class Client {
    public:
        /// Called from the loop. The exchange has stopped, and may be started again.
        virtual void exchange_ended(Reply reply) = 0;

    protected:
        ~Client() = default;
    };

    Exchange(Loop& loop, Client& client);
    ~Exchange() { stop(); }

    void start(Request request);
    /// Also closes the socket that an exchange which has ended keeps for the next.
    void stop() noexcept;
    /// In a forked child, leaves the sockets to the parent and asks again. True if it had to.
    bool restart_if_forked();

    const Address& server() const noexcept { return request_->server; }

private:
    /// What c-ares calls.
    struct Hooks;

    std::error_code begin();
    /// Empty, with errno set, if it fails.
    Descriptor new_socket(int type) const noexcept;
    std::error_code compose(int datagram_size);
    std::error_code send_datagram();
    void receive_datagram();
    bool is_edns_refused_by(std::string_view message) const noexcept;
    bool is_answered_by(std::string_view message) const noexcept;
    std::error_code send_over_tcp();
    /// Returns a status of c-ares.
    int open_channel();
    /// Leaves only the UDP socket, still watched, since watching it anew costs a system call.
    void rest() noexcept;
    void socket_ready(Events ready);
    void end();

    Client& client_;
    Descriptor datagrams_;
    Io socket_;
    Timer deadline_;
    ares_channeldata* channel_ = nullptr;
    std::unique_ptr<Request> request_;
    std::string query_;
    std::optional<Reply> reply_;
    /// Why there is no socket, which c-ares would report as a server that cannot be reached.
    int socket_error_ = 0;
    pid_t process_ = 0;
    bool resting_ = true;
};

} // namespace evloom::net::dns
