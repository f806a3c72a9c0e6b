#pragma once

#include "net/dns/configuration.hpp"
#include "net/dns/exchange.hpp"
#include "net/dns/pacer.hpp"

#include <evloom/deferred.hpp>

namespace evloom::net::dns {

/// How many descriptors a resolver may use, so that the program keeps most of its own.
std::size_t descriptor_budget() noexcept;

/// Decides when a question is sent, and which exchanges may have a socket.
///
/// When sockets run out, an overdue exchange gives its socket to newer questions, and its own
/// questions are displaced. They are asked again in a pinned exchange, which keeps its socket until
/// the timeout, so a slow server is still heard. At most half of the exchanges are pinned.
class Dispatcher {
public:
    Dispatcher(Loop& loop, const Configuration& configuration, std::function<bool()> on_socket_use);

    Loop& loop() const { return sender_.loop(); }
    const ResolverOptions& options() const noexcept { return configuration_.options(); }
    const Settings& settings() const noexcept { return configuration_.settings(); }

    /// The question is sent from the loop, together with the other questions of this iteration.
    void ask(Question& question) noexcept;
    void withdraw(Question& question) noexcept;
    /// Closes every socket, and asks the questions in flight anew.
    void restart() noexcept;
    /// Has the loop send the questions that there is room for.
    void schedule_sending() noexcept;
    /// Sets whether one socket is open at all times.
    void set_reserve(bool keeps_reserve) noexcept;

    // For the questions in flight.
    void retry(Question& question) noexcept;
    void pause(Question& question) noexcept;
    /// Fails the tries that wait for a TCP connection to the server.
    void give_up_tcp_with(const Address& server) noexcept;
    void note_reply(const Address& server) noexcept;
    void note_timeout(const Address& server) noexcept;
    /// A question that began in this period is no longer in flight.
    void note_left(std::uint64_t period) noexcept;

    // For the exchanges.
    /// The exchange waits only for late replies.
    void note_timed_out(Exchange& exchange) noexcept;
    /// The last transmission has left the exchange.
    void note_ended(Exchange& exchange) noexcept;
    /// Is called before any socket is used. In a forked child it must withdraw the parent's
    /// questions, call restart(), and return true.
    const std::function<bool()> check_fork;
    RandomNumbers random;
    /// Some servers ignore the size limit of UDP answers. A batch that is not full shows that the
    /// socket has been emptied.
    batches::Inbox inbox{{.max_datagram = 65535, .batch = Exchange::most_questions + 1}};

private:
    /// How many questions in a row a server has left unanswered.
    struct TimeoutCount {
        Address server;
        std::size_t timeouts = 0;
        TimePoint last{};
    };

    void send() noexcept;
    void admit(Question& question) noexcept;
    std::vector<Address> server_order();
    void enqueue(Question& question) noexcept;
    /// Sends the first question of the queue, with the others that can share its socket. Returns
    /// false if no socket is available yet.
    bool start_exchange(List<Question>& queue) noexcept;
    /// Returns null if the caller must wait for a socket. Throws std::bad_alloc.
    Exchange* exchange_for(const Exchange::Route& route);
    bool may_add_exchange() const noexcept;
    bool any_running() const noexcept { return !running_.empty() || !pinned_.empty(); }
    void close_sockets_if_idle() noexcept;
    void keep_reserve() noexcept;

    const Configuration& configuration_;
    /// Questions that are not in flight yet.
    List<Question> waiting_;
    /// Questions in flight that have yet to be sent to their present server.
    List<Question> due_;
    /// Like `due_`, for questions whose socket was taken away. With ResolverOptions::share_ports,
    /// those for TCP wait here too, so that they hold up no others.
    List<Question> displaced_;
    /// Questions in flight that wait for a server to come back.
    List<Question> paused_;
    std::size_t in_flight_ = 0;
    std::vector<TimeoutCount> timeout_counts_;
    std::size_t rotation_ = 0;
    Deferred sender_;
    Pacer pacer_;

    std::list<Exchange> exchanges_;
    /// Exchanges with a socket come first.
    List<Exchange> idle_;
    /// In the order in which they give up their sockets.
    List<Exchange> running_;
    List<Exchange> pinned_;
    bool keeps_reserve_ = false;
};

} // namespace evloom::net::dns
