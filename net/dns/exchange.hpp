#pragma once

#include "net/dns/reply.hpp"

#include <evloom/io.hpp>
#include <evloom/timer.hpp>

#include <optional>

#include <sys/types.h>

struct ares_channeldata; // NOLINT(readability-identifier-naming)

namespace evloom::net::dns {

/// Puts one question to one server: over UDP, and over TCP if the answer does not fit.
///
/// Each gets a c-ares channel of its own. c-ares 1.18 can only cancel a channel's questions all at
/// once, and it sends them all from one port, which helps whoever forges answers.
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
    void stop() noexcept;
    /// In a forked child, leaves the sockets to the parent and asks again. True if it had to.
    bool restart_if_forked();

    const Address& server() const noexcept { return request_->server; }

private:
    /// What c-ares calls.
    struct Hooks;

    /// These two return a status of c-ares.
    int send_question(std::uint16_t identifier);
    int open_channel();
    void socket_ready(Events ready);
    void end();

    Client& client_;
    Io socket_;
    Timer deadline_;
    ares_channeldata* channel_ = nullptr;
    std::unique_ptr<Request> request_;
    std::optional<Reply> reply_;
    /// Why there is no socket, which c-ares would report as a server that cannot be reached.
    int socket_error_ = 0;
    pid_t process_ = 0;
};

} // namespace evloom::net::dns
