#include "net/dns/question.hpp"

#include "net/dns/lookup.hpp"
#include "net/socket/system.hpp"

namespace evloom::net::dns {
namespace {

/// The heaviest failure of a question is reported. What a server said outweighs silence.
int weight(std::error_code error) {
    if (!error) {
        return 0;
    }
    if (error == DnsError::unreachable) {
        return 1;
    }
    return error == DnsError::timeout ? 2 : 3;
}

} // namespace

Question::Question(Dispatcher& dispatcher, Lookup& asker)
    : timer{dispatcher.loop(), [this] { timer_fired(); }}, dispatcher_{dispatcher}, asker_{asker} {}

void Question::begin(std::vector<Address> servers, std::uint64_t period) noexcept {
    progress_ = {std::move(servers), period};
}

// The look-up then asks its next question, or calls withdraw(), which closes the idle sockets.
void Question::finish(Reply result) noexcept {
    reset();
    reply = std::move(result);
    asker_.answered(*this);
}

void Question::reset() noexcept {
    unlink();
    timer.stop();
    while (!transmissions.empty()) {
        transmissions.front().exchange.remove(transmissions.front());
    }
    if (!progress_.servers.empty()) {
        dispatcher_.note_left(std::exchange(progress_, {}).period);
    }
    dispatcher_.schedule_sending();
}

bool Question::uses_tcp() const noexcept {
    return progress_.over_tcp || dispatcher_.settings().tcp_only;
}

bool Question::uses_edns() const noexcept {
    return dispatcher_.settings().edns && !progress_.without_edns;
}

void Question::replied(Match match, std::string_view message) noexcept try {
    dispatcher_.note_reply(server());
    if (match == Match::ask_over_tcp) {
        progress_.over_tcp = true;
        dispatcher_.retry(*this);
        return;
    }
    Reply parsed = parse_reply(message, name, type, any_owner);
    const bool referral = is_referral(message, parsed);
    const bool settles = is_final(parsed.error) && !referral;
    if (!settles && uses_edns()) {
        // A server that mishandles EDNS may fail in any way, so the try does not count.
        progress_.without_edns = true;
        dispatcher_.retry(*this);
    } else if (settles || (referral && ++progress_.referrals == progress_.servers.size() &&
                           progress_.referrals > progress_.failed_tries)) {
        // If no server recurses, their empty replies are all that there is to know.
        finish(std::move(parsed));
    } else {
        failed(parsed.error);
    }
} catch (const std::bad_alloc&) {
    finish({system_error(ENOMEM)});
}

void Question::replied_late(std::string_view message) noexcept try {
    Reply parsed = parse_reply(message, name, type, any_owner);
    if (is_final(parsed.error) && !is_referral(message, parsed)) {
        finish(std::move(parsed));
    }
} catch (const std::bad_alloc&) {
    // The present try goes on.
}

void Question::timer_fired() noexcept {
    if (present == nullptr) {
        dispatcher_.retry(*this);
    } else if (!dispatcher_.check_fork()) {
        present->exchange.time_out(*this);
    }
}

void Question::timed_out() noexcept {
    const Address silent = server();
    dispatcher_.note_timeout(silent);
    // Some servers and firewalls drop questions that have an EDNS record.
    progress_.without_edns = true;
    if (progress_.over_tcp && dispatcher_.options().share_ports) {
        failed(DnsError::bad_reply);
        dispatcher_.give_up_tcp_with(silent);
    } else {
        failed(DnsError::timeout);
    }
}

void Question::failed(std::error_code error) noexcept {
    if (error == DnsError::unreachable && progress_.over_tcp) {
        // The server has replied over UDP, if only to say that its answer does not fit.
        error = DnsError::bad_reply;
    }
    if (weight(error) > weight(progress_.failure)) {
        progress_.failure = error;
    }
    if (++progress_.failed_tries >= progress_.servers.size() * dispatcher_.settings().attempts) {
        finish({progress_.failure});
        return;
    }
    progress_.over_tcp = false;
    const bool attempt_is_over = progress_.failed_tries % progress_.servers.size() == 0;
    const bool none_replied = weight(progress_.failure) <= weight(DnsError::timeout);
    if (attempt_is_over && none_replied && error == DnsError::unreachable) {
        dispatcher_.pause(*this);
    } else {
        dispatcher_.retry(*this);
    }
}

} // namespace evloom::net::dns
