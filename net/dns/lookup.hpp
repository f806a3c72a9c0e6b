#pragma once

#include "net/dns/dispatcher.hpp"
#include "net/dns/names.hpp"
#include "net/dns/system_lookups.hpp"

#include <array>

namespace evloom::net::dns {

/// What is behind a Query: it works through the search list, and holds the result until the
/// resolver delivers it.
///
/// Both families are asked for one name before the next is tried. Otherwise the IPv4 and IPv6
/// addresses of a short name could be those of two hosts in different domains.
class Lookup : public Link {
public:
    /// Each address that the handlers get has `port`.
    Lookup(std::shared_ptr<ResolverState> state, Handler<Reply> handler, QueryOptions options,
           Port port);
    ~Lookup() { cancel(); }

    // One of these three starts the look-up.
    /// Asks the servers, or ends with DnsError::bad_name if there is no name. RecordType::a stands
    /// for the families in the options. If the servers fail, getaddrinfo() gets `system_host`,
    /// unless that is empty.
    void ask(std::optional<Name> name, RecordType type, std::string system_host = {});
    /// Skips the servers. `error` is the result if `host` is empty or getaddrinfo() fails.
    void ask_system(std::string host, std::error_code error);
    void answer(Reply reply);

    /// Is called from the loop, and withdraws no other question that is still unanswered.
    void answered(Question& question) noexcept;
    /// In a forked child, ends the look-up with DnsError::cancelled unless its result was
    /// immediate.
    void leave_to_parent() noexcept;
    /// Ends with DnsError::cancelled, unless the look-up has a result.
    void interrupt() noexcept;
    /// Calls a handler, which may destroy the look-up.
    void deliver();
    /// Drops the handlers, which may destroy the look-up too.
    void cancel() noexcept;
    bool active() const noexcept { return static_cast<bool>(handler_); }

    /// A detached look-up owns itself for as long as it is active.
    std::unique_ptr<Lookup> self;

private:
    std::span<Question> questions() noexcept { return {questions_.data(), question_count_}; }
    void ask_next_name();
    void name_answered();
    /// Returns false if the search is over.
    bool choose_next_name(bool absent, bool silent, std::error_code error);
    void call_system();
    void withdraw() noexcept;
    void complete(Reply reply) noexcept;

    std::shared_ptr<ResolverState> state_;
    Handler<Reply> handler_;
    QueryOptions options_;
    Port port_;

    std::vector<std::string> names_;
    std::size_t names_asked_ = 0;
    /// The index in `names_` of the name as it was given.
    std::size_t as_given_ = 0;
    /// How many names have got no reply at all.
    unsigned silent_names_ = 0;
    std::array<Question, 2> questions_;
    std::size_t question_count_ = 0;
    /// The question that was answered while the other is still awaited.
    Question* early_ = nullptr;
    /// The most specific failure of the names so far.
    Reply failure_{.ttl = std::chrono::seconds::max()};

    /// Empty unless the system may be asked.
    std::string system_host_;
    SystemLookups::Ticket system_ticket_;
    std::optional<Reply> result_;
};

} // namespace evloom::net::dns
