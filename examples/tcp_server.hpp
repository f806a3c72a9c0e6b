#pragma once

// A TCP server on bare watchers, for any protocol of requests and replies. The program must ignore
// SIGPIPE.

#include "socket.hpp"

#include <evloom/evloom.hpp>

#include <array>
#include <iostream>
#include <list>
#include <string>

namespace example {

/// Moves the complete requests out of `input` and appends their replies to `output`. Returns
/// whether the connection should stay open.
using Protocol = bool (*)(std::string& input, std::string& output);

class TcpServer {
public:
    /// Listens on 127.0.0.1. With port 0 the kernel picks one.
    TcpServer(evloom::Loop& loop, std::uint16_t port, Protocol protocol)
        : loop_{loop}, protocol_{protocol}, listener_{listen_on_loopback(port)},
          acceptor_{loop, [this] { accept_clients(); }},
          pause_{loop, [this] { acceptor_.start(evloom::Events::read); }} {
        listener_.set_nonblocking();
        acceptor_.start(listener_.fd(), evloom::Events::read);
    }

    std::uint16_t port() const { return port_of(listener_); }

private:
    static constexpr std::chrono::seconds idle_limit{60};
    static constexpr std::chrono::milliseconds accept_pause{50};

    /// Either reads or writes, so a client that does not take its replies is held back.
    class Connection {
    public:
        Connection(TcpServer& server, Socket socket)
            : server_{server}, socket_{std::move(socket)},
              io_{server.loop_, [this](evloom::Events ready) { on_ready(ready); }},
              idle_{server.loop_, [this] { close(); }} {
            io_.start(socket_.fd(), evloom::Events::read);
            idle_.postpone(idle_limit);
        }

        std::list<Connection>::iterator place;

    private:
        // A watcher may be destroyed in its own callback.
        void close() { server_.connections_.erase(place); }

        void on_ready(evloom::Events ready) {
            const bool alive = !has(ready, evloom::Events::error) &&
                               (output_.empty() ? read_requests() : write_replies());
            if (!alive) {
                close();
            }
        }

        bool read_requests() {
            std::array<char, 16 * 1024> bytes;
            const auto size = recv(socket_.fd(), bytes.data(), bytes.size(), 0);
            if (size <= 0) {
                return size < 0 && errno == EAGAIN;
            }
            if (!keep_open_) {
                return true;
            }
            input_.append(bytes.data(), size);
            keep_open_ = server_.protocol_(input_, output_);
            // A socket is nearly always writable, so try before asking the loop.
            return write_replies();
        }

        bool write_replies() {
            if (!output_.empty()) {
                const auto size = send(socket_.fd(), output_.data(), output_.size(), 0);
                if (size > 0) {
                    output_.erase(0, size);
                    idle_.postpone(idle_limit);
                } else if (errno != EAGAIN) {
                    return false;
                }
            }
            if (output_.empty() && !keep_open_) {
                // Closing with input unread would reset the connection, and could destroy the last
                // reply. The rest of the input is dropped until the client closes.
                shutdown(socket_.fd(), SHUT_WR);
            }
            const auto wanted = output_.empty() ? evloom::Events::read : evloom::Events::write;
            if (io_.events() != wanted) {
                io_.start(wanted);
            }
            return true;
        }

        TcpServer& server_;
        Socket socket_; // declared before the watcher, and so closed after that has stopped
        evloom::Io io_;
        evloom::Timer idle_;
        std::string input_;
        std::string output_;
        bool keep_open_ = true;
    };

    void accept_clients() {
        for (int fd = -1; (fd = accept(listener_.fd(), nullptr, nullptr)) >= 0;) {
            Socket socket{fd};
            socket.set_nonblocking();
            socket.enable(IPPROTO_TCP, TCP_NODELAY);
            Connection& connection = connections_.emplace_front(*this, std::move(socket));
            connection.place = connections_.begin();
        }
        const int error = errno;
        if (error == EAGAIN || error == ECONNABORTED) {
            starved_ = false;
            return;
        }
        // Out of descriptors or memory. The listener stays readable, so watching it would spin.
        acceptor_.stop();
        pause_.start(accept_pause);
        if (!std::exchange(starved_, true)) {
            std::cerr << "accept is paused: " << std::generic_category().message(error) << '\n';
        }
    }

    evloom::Loop& loop_;
    Protocol protocol_;
    Socket listener_;
    evloom::Io acceptor_;
    evloom::Timer pause_;
    bool starved_ = false;
    std::list<Connection> connections_;
};

} // namespace example
