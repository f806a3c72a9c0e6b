#include "compat/libevent/dns/name_search.hpp"

#include "net/dns/names.hpp"
#include <evloom/detail/ascii.hpp>

#include <algorithm>

namespace evloom::libevent::dns {

void NameSearch::start(std::string_view name, net::Address::Family family, bool use_domains,
                       Handler handler) {
    family_ = family;
    handler_ = std::move(handler);
    name = trimmed(name);
    const Setup& setup = base_.setup();
    const bool searches = use_domains && !name.empty() && !name.ends_with('.');
    names_ = net::dns::names_to_ask({std::string{name}, !searches}, setup.search, setup.ndots);
    base_.end_suspension();
    ask();
}

void NameSearch::start_reverse(const net::Address& address, Handler handler) {
    reverse_of_ = address;
    handler_ = std::move(handler);
    base_.end_suspension();
    ask();
}

void NameSearch::ask() {
    const net::QueryOptions options{.family = family_, .servers_only = true};
    if (reverse_of_) {
        const auto named = [this](net::Answer<std::string> names) {
            answered({names.error, {}, names.error ? "" : std::move(names.records[0]), names.ttl});
        };
        query_ = base_.resolver().reverse(*reverse_of_, named, options);
    } else {
        const auto found = [this](Answer answer) { answered(std::move(answer)); };
        query_ = base_.resolver().addresses(names_[index_], 0, found, options);
    }
}

void NameSearch::answered(Answer answer) {
    // With libevent a forked child goes on with its requests, which a daemon relies on.
    const bool left_to_parent = answer.error == net::DnsError::cancelled;
    const bool goes_on = answer.error && code_of(answer.error) != DNS_ERR_TIMEOUT;
    if (!left_to_parent && (!goes_on || ++index_ >= names_.size())) {
        answer.records.resize(std::min(answer.records.size(), most_addresses));
        handler_(std::move(answer));
        return;
    }
    try {
        ask();
    } catch (const std::exception&) {
        handler_({std::make_error_code(std::errc::not_enough_memory)});
    }
}

} // namespace evloom::libevent::dns
