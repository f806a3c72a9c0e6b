#pragma once

#include "net/dns/configuration.hpp"
#include "net/dns/exchange.hpp"

#include <evloom/phase.hpp>

#include <boost/intrusive/list.hpp>

#include <deque>

namespace evloom::net::dns {

/// Makes its owner an item of a List, which it leaves when destroyed.
using Link =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <typename Item>
using List = boost::intrusive::list<Item, boost::intrusive::constant_time_size<false>>;

/// Has a timer fire in the next iteration. For callers that cannot fail: if memory is so short that
/// the timer does not start, its work is done when it is next called for.
void fire_soon(Timer& timer) noexcept;

/// Takes questions from server to server until one answers, so many at a time.
class Dispatcher {
    class Slot;

public:
    /// Must be withdrawn before it is destroyed.
    class Question : public Link {
    public:
        /// Called from the loop.
        virtual void answered(Reply reply) noexcept = 0;

        std::string name;
        RecordType type = RecordType::a;

    protected:
        ~Question() = default;

    private:
        friend Dispatcher;
        Slot* slot_ = nullptr;
    };

    Dispatcher(Loop& loop, const Configuration& configuration);

    /// Nothing is sent before the loop runs.
    void ask(Question& question) noexcept;
    void withdraw(Question& question) noexcept;
    /// Asks anew what is on its way, since the servers have changed.
    void restart() noexcept;
    /// Sends what there is room for now.
    void resume() noexcept;

private:
    /// Room for one question on its way.
    class Slot final : public Link, private Exchange::Client {
    public:
        Slot(Loop& loop, Dispatcher& owner) : exchange{loop, *this}, owner_{owner} {}

        void begin(Question& asked) noexcept;
        /// Gives up the question. Its exchange has ended, or has been stopped.
        Question& release() noexcept;

        Exchange exchange;
        Question* question = nullptr;

    private:
        void exchange_ended(Reply reply) override;
        void try_next_server();
        void finish(Reply reply) noexcept;

        Dispatcher& owner_;
        /// Gone through once for each attempt.
        std::vector<Address> plan_;
        std::size_t tries_ = 0;
        std::error_code failure_;
    };

    struct Silence {
        Address server;
        std::chrono::steady_clock::time_point until;
    };

    void send_waiting() noexcept;
    void close_spare_sockets() noexcept;
    /// Puts the servers in the order to try them.
    void plan(std::vector<Address>& round);
    void note_silence(const Address& server, bool silent);

    const Configuration& configuration_;
    /// All are made up front, since their watchers need the Loop object, which may move later.
    std::deque<Slot> slots_;
    List<Slot> free_;
    std::size_t in_flight_ = 0;
    /// The most in flight since there were no sockets. So many at the front of `free_` may have
    /// one.
    std::size_t peak_ = 0;
    List<Question> waiting_;
    std::vector<Silence> silences_;
    std::size_t turn_ = 0;
    Timer sender_;
    Fork fork_;
};

} // namespace evloom::net::dns
