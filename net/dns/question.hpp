#pragma once

#include "net/dns/message.hpp"

#include <evloom/timer.hpp>

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>

#include <list>

namespace evloom::net::dns {

/// Makes its owner an item of a List. The item leaves the list when it is destroyed.
using Link =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <typename Item>
using List = boost::intrusive::list<Item, boost::intrusive::constant_time_size<false>>;

class Dispatcher;
class Exchange;
class Lookup;
class Question;

/// One try of a question. It stays after its timeout, since a late answer still counts.
struct Transmission : boost::intrusive::set_base_hook<> {
    Transmission(Question& asked, Exchange& carrier, const Message& sent) noexcept
        : question{asked}, exchange{carrier}, message{sent} {}

    Question& question;
    Exchange& exchange;
    Message message;
};

/// Asks for one type of record of one name, from server to server until one answers. It is in a
/// queue of the dispatcher, or in the exchange of its present try. It must be reset before it is
/// destroyed.
class Question : public Link {
public:
    Question(Dispatcher& dispatcher, Lookup& asker);

    /// Puts the question in flight, in a period of the Pacer. Each attempt goes through `servers`.
    void begin(std::vector<Address> servers, std::uint64_t period) noexcept;
    /// Resets the question, and tells the asker.
    void finish(Reply result) noexcept;
    /// Takes the question out of its queue and its exchanges, and forgets its progress.
    void reset() noexcept;

    const Address& server() const noexcept {
        return progress_.servers[progress_.failed_tries % progress_.servers.size()];
    }
    /// Whether the present server has called for TCP.
    bool was_sent_to_tcp() const noexcept { return progress_.over_tcp; }
    bool uses_tcp() const noexcept;
    bool uses_edns() const noexcept;

    /// One of these three ends the present try.
    void replied(Match match, std::string_view message) noexcept;
    void timed_out() noexcept;
    void failed(std::error_code error) noexcept;
    /// A reply has come for a try that had timed out.
    void replied_late(std::string_view message) noexcept;

    /// A valid name, without a final dot. The asker owns the text.
    std::string_view name;
    RecordType type = RecordType::a;
    /// As for parse_reply().
    bool any_owner = false;
    /// What finish() was given.
    Reply reply;

    // The exchanges keep these up to date.
    std::list<Transmission> transmissions;
    /// Null between tries.
    Transmission* present = nullptr;
    /// Ends the present try, or the pause before the next attempt.
    Timer timer;

private:
    struct Progress {
        /// Empty while the question is not in flight.
        std::vector<Address> servers;
        std::uint64_t period = 0;
        std::size_t failed_tries = 0;
        /// How many of the failed tries met a server that does not recurse.
        std::size_t referrals = 0;
        std::error_code failure{};
        bool without_edns = false;
        bool over_tcp = false;
    };

    void timer_fired() noexcept;

    Dispatcher& dispatcher_;
    Lookup& asker_;
    Progress progress_;
};

} // namespace evloom::net::dns
