#pragma once

#include "net/dns/question.hpp"
#include "net/socket/datagram_batches.hpp"

#include <evloom/descriptor.hpp>
#include <evloom/io.hpp>

#include <sys/types.h>

namespace evloom::net::dns {

/// Puts questions to one server, all at once and from a new port: a few over UDP, or one over TCP.
/// No question is added later, so none leaves from a port that a forger has had time to find.
/// Only with ResolverOptions::share_ports does an exchange take any number, and later ones too.
class Exchange : public Link {
public:
    /// So many of the largest answers fit the default receive buffer of every system.
    static constexpr std::size_t most_questions = 16;

    struct Route {
        Address server;
        Address source{};
        bool tcp = false;
        /// For UDP, as in ResolverOptions::share_ports.
        bool shared = false;
    };

    explicit Exchange(Dispatcher& dispatcher);
    ~Exchange() { close(); }

    /// Gets a socket for the route. If that fails, start() fails the questions with this error.
    std::error_code prepare(const Route& route) noexcept;
    /// Whether the exchange, which has started, takes more questions for this server.
    bool is_shared_with(const Address& server) noexcept;
    /// Begins a try of the question, unless the next start() has no room for it. Throws
    /// std::system_error or std::bad_alloc, and then leaves the question in its queue.
    void add(Question& question);
    /// Sends what has been added, with the questions of the queue that have the same route.
    void start(List<Question>& queue) noexcept;
    /// The question's present try has reached its deadline.
    void time_out(Question& question) noexcept;
    bool timed_out() const noexcept { return awaited_.empty(); }
    /// Destroys the transmission.
    void remove(Transmission& transmission) noexcept;
    /// Closes the socket, and adds the questions whose tries have not ended to `unanswered`.
    void abandon(List<Question>& unanswered) noexcept;

    /// An exchange that has ended may keep its socket, without a port, for the next.
    bool has_socket() const noexcept { return static_cast<bool>(socket_); }
    void close() noexcept;

    /// The Pacer's period in which the exchange started.
    std::uint64_t period = 0;

private:
    struct IdentifierOf {
        using type = std::uint16_t; // NOLINT(readability-identifier-naming)
        type operator()(const Transmission& each) const noexcept { return each.message.identifier; }
    };

    /// Returns an errno value, or 0.
    int open() noexcept;
    Message compose(const Question& question) const;
    void fill(List<Question>& queue) noexcept;
    void flush();
    void socket_ready(Events ready) noexcept;
    void receive() noexcept;
    /// These two return true if the socket may hold more.
    bool receive_datagrams();
    bool read_stream();
    /// Returns false if the reply is to none of the questions.
    bool dispatch_reply(std::string_view reply) noexcept;
    /// Destroys the transmission, and returns its question.
    Question& take(Transmission& transmission) noexcept;
    void fail(std::error_code error) noexcept;
    void end_if_done(bool keep_socket) noexcept;
    void forget_socket_if_lost() noexcept;

    Dispatcher& dispatcher_;
    /// The questions whose present try is here, the oldest first.
    List<Question> awaited_;
    /// Their transmissions, and those that have timed out.
    boost::intrusive::multiset<Transmission, boost::intrusive::key_of_value<IdentifierOf>> tries_;
    /// What the next start() sends.
    std::vector<const Transmission*> batch_;
    /// From start() until the last transmission has left.
    bool running_ = false;
    Route route_;
    batches::Outbox outbox_;
    /// How many answers fit the socket's buffer.
    std::size_t capacity_ = 0;
    Descriptor socket_;
    /// Why prepare() got no socket.
    std::error_code error_;
    /// Tells the socket from a file that has taken its number, unless the system gives all 0.
    ino_t inode_ = 0;
    /// The loop has yet to see this socket.
    bool reopened_ = false;
    Io watcher_;
    /// The bytes that have come over TCP.
    std::string received_;
    /// A datagram has answered no question, so more such datagrams may wait in the socket.
    bool got_stray_reply_ = false;
};

} // namespace evloom::net::dns
