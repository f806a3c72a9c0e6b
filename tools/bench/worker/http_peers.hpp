#pragma once

// The other ends of the HTTP workloads, on plain sockets. They check all that they receive.

#include "worker/sockets.hpp"

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

/// Every server answers GET /hello with this, as text/plain.
inline constexpr std::string_view hello_body = "hello\n";

/// Lets the library do some work. It is called until the socket has what is awaited.
using Turn = std::function<void(int awaited_socket)>;

/// Clients that each have `depth` requests on their way at a time.
class HttpClients {
public:
    /// Each has had one reply when this returns.
    HttpClients(std::uint16_t port, std::size_t count, std::size_t depth, const Turn& turn);

    void send() const;
    /// Returns how many replies there were.
    std::size_t receive(const Turn& turn);

private:
    std::vector<Descriptor> sockets_;
    std::size_t depth_;
    std::string requests_;
    /// A server's replies differ only in the date, which has a fixed length.
    std::string first_reply_;
    std::string received_;
};

/// The server for a library's client.
class HttpResponder {
public:
    /// Waits for `count` connections.
    HttpResponder(const Descriptor& listener, std::size_t count, const Turn& turn);

    /// Waits for a request on each connection.
    void receive(const Turn& turn);
    void send() const;

private:
    std::vector<Descriptor> sockets_;
};

} // namespace bench
