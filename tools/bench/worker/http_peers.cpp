#include "worker/http_peers.hpp"

#include "worker/harness.hpp"

#include <poll.h>

#include <algorithm>

namespace bench {
namespace {

constexpr std::string_view hello_request =
    "GET /hello HTTP/1.1\r\nHost: 127.0.0.1\r\nUser-Agent: evbench\r\nAccept: */*\r\n\r\n";
constexpr std::string_view hello_reply =
    "HTTP/1.1 200 OK\r\nDate: Sun, 06 Nov 1994 08:49:37 GMT\r\nContent-Type: text/plain\r\n"
    "Content-Length: 6\r\n\r\nhello\n";
static_assert(hello_reply.ends_with(hello_body));

std::string receive_until(int fd, std::string_view end, const Turn& turn) {
    std::string text;
    while (!text.ends_with(end)) {
        unread_bytes(fd) == 0 ? turn(fd) : receive_text(fd, text);
    }
    return text;
}

bool equal_but_for_the_date(std::string_view reply, std::string_view model) {
    const std::size_t date = model.find("\r\nDate: ");
    const std::size_t rest = model.find("\r\n", date + 1);
    return reply.starts_with(model.substr(0, date)) && reply.ends_with(model.substr(rest));
}

} // namespace

HttpClients::HttpClients(std::uint16_t port, std::size_t count, std::size_t depth, const Turn& turn)
    : depth_{depth} {
    while (sockets_.size() < count) {
        const int fd = sockets_.emplace_back(tcp_connection(port)).get();
        reset_on_close(fd);
        send_text(fd, hello_request);
        first_reply_ = receive_until(fd, hello_reply.substr(hello_reply.find("\r\n\r\n")), turn);
    }
    for (const char* part : {"HTTP/1.1 200 OK\r\n", "\r\nContent-Length: 6\r\n",
                             "\r\nContent-Type: text/plain", "\r\nDate: "}) {
        require(first_reply_.find(part) != std::string::npos, "a reply has its status and fields");
    }
    for (std::size_t index = 0; index < depth; ++index) {
        requests_ += hello_request;
    }
}

void HttpClients::send() const {
    for (const Descriptor& socket : sockets_) {
        send_text(socket.get(), requests_);
    }
}

std::size_t HttpClients::receive(const Turn& turn) {
    const std::size_t size = first_reply_.size();
    // The last one first, so that a server in another process has nobody to wake until it is done.
    for (std::size_t index = sockets_.size(); index-- > 0;) {
        while (unread_bytes(sockets_[index].get()) < depth_ * size) {
            turn(sockets_[index].get());
        }
    }
    for (const Descriptor& socket : sockets_) {
        received_.clear();
        receive_text(socket.get(), received_);
        require(received_.size() == depth_ * size, "each request gets one reply");
        for (std::size_t at = 0; at < received_.size(); at += size) {
            require(
                equal_but_for_the_date(std::string_view{received_}.substr(at, size), first_reply_),
                "each reply is like the first");
        }
    }
    return sockets_.size() * depth_;
}

HttpResponder::HttpResponder(const Descriptor& listener, std::size_t count, const Turn& turn) {
    while (sockets_.size() < count) {
        if (pollfd waiting{listener.get(), POLLIN}; poll(&waiting, 1, 0) == 1) {
            reset_on_close(sockets_.emplace_back(tcp_accept(listener)).get());
        } else {
            turn(listener.get());
        }
    }
}

void HttpResponder::receive(const Turn& turn) {
    for (const Descriptor& socket : sockets_) {
        const std::string request = receive_until(socket.get(), "\r\n\r\n", turn);
        require(request.starts_with("GET /hello HTTP/1.1\r\nHost: 127.0.0.1:") &&
                    request.find("\r\n\r\n") == request.size() - 4,
                "a client sends one request for /hello");
    }
}

void HttpResponder::send() const {
    for (const Descriptor& socket : sockets_) {
        send_text(socket.get(), hello_reply);
    }
}

} // namespace bench
