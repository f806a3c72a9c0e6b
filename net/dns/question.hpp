#pragma once

#include "net/dns/message.hpp"

#include <boost/intrusive/list.hpp>

namespace evloom::net::dns {

/// Makes its owner an item of a List, which it leaves when destroyed.
using Link =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <typename Item>
using List = boost::intrusive::list<Item, boost::intrusive::constant_time_size<false>>;

class Exchange;

/// One type of record for one name. It must be withdrawn from its Dispatcher before it is
/// destroyed.
class Question : public Link {
public:
    /// How far the Dispatcher has come with it.
    struct Progress {
        /// Gone through once for each attempt. Empty while the question is not on its way.
        std::vector<Address> servers;
        std::size_t failed_tries = 0;
        std::error_code failure;
        // These two are what the present server has called for.
        bool without_edns = false;
        bool over_tcp = false;
        /// Null unless it has been sent.
        Exchange* exchange = nullptr;
    };

    /// Called from the loop.
    virtual void answered(Reply reply) noexcept = 0;

    const Address& server() const noexcept {
        return progress.servers[progress.failed_tries % progress.servers.size()];
    }

    /// In lower case, and ended by a NUL. The asker owns the text.
    std::string_view name;
    RecordType type = RecordType::a;
    Progress progress;
    Message message;

protected:
    ~Question() = default;
};

} // namespace evloom::net::dns
