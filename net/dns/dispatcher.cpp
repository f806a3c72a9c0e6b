#include "net/dns/dispatcher.hpp"

#include "net/socket/shortage.hpp"
#include "net/socket/system.hpp"

#include <evloom/loop.hpp>

#include <algorithm>

#include <sys/resource.h>

namespace evloom::net::dns {

constexpr std::size_t least_budget = 128;

std::size_t descriptor_budget() noexcept {
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    return std::max(least_budget, static_cast<std::size_t>(limit.rlim_cur / 4));
}

Dispatcher::Dispatcher(Loop& loop, const Configuration& configuration,
                       std::function<bool()> on_socket_use)
    : check_fork{std::move(on_socket_use)}, configuration_{configuration},
      sender_{loop, [this] { send(); }}, pacer_{loop, [this] { send(); }} {}

void Dispatcher::ask(Question& question) noexcept {
    waiting_.push_back(question);
    sender_.schedule();
}

void Dispatcher::withdraw(Question& question) noexcept {
    question.reset();
    close_sockets_if_idle();
}

void Dispatcher::restart() noexcept {
    random = {};
    timeout_counts_.clear();
    List<Question> unanswered;
    for (Exchange& exchange : exchanges_) {
        exchange.abandon(unanswered);
    }
    keep_reserve();
    for (List<Question>* queue : {&displaced_, &paused_, &due_}) {
        unanswered.splice(unanswered.end(), *queue);
    }
    while (!unanswered.empty()) {
        Question& question = unanswered.back();
        question.reset();
        waiting_.push_front(question);
    }
    schedule_sending();
}

void Dispatcher::schedule_sending() noexcept {
    if (waiting_.empty() && due_.empty() && displaced_.empty()) {
        sender_.clear_pending();
        pacer_.set_holding_back(false);
    } else {
        sender_.schedule();
    }
}

void Dispatcher::send() noexcept {
    check_fork();
    sender_.clear_pending();
    const std::size_t limit = options().max_in_flight;
    const bool paced = limit == ResolverOptions::paced;
    while (!waiting_.empty() && (paced ? pacer_.has_room() : in_flight_ < limit)) {
        admit(waiting_.front());
    }
    const auto may_pin = [&] { return pinned_.empty() || pinned_.size() < exchanges_.size() / 2; };
    while (!displaced_.empty() && may_pin() && start_exchange(displaced_)) {
    }
    while (!due_.empty() && start_exchange(due_)) {
    }
    pacer_.set_holding_back(!due_.empty() || !displaced_.empty() || (paced && !waiting_.empty()));
}

void Dispatcher::admit(Question& question) noexcept try {
    std::vector<Address> servers = server_order();
    if (servers.empty()) {
        question.finish({DnsError::no_servers});
        return;
    }
    question.begin(std::move(servers), pacer_.enter());
    ++in_flight_;
    enqueue(question);
} catch (const std::bad_alloc&) {
    question.finish({system_error(ENOMEM)});
}

void Dispatcher::note_left(std::uint64_t period) noexcept {
    --in_flight_;
    pacer_.leave(period);
}

std::vector<Address> Dispatcher::server_order() {
    std::vector<Address> round = settings().servers;
    if (settings().rotate && !round.empty()) {
        const auto first = static_cast<std::ptrdiff_t>(rotation_++ % round.size());
        std::rotate(round.begin(), round.begin() + first, round.end());
    }
    const auto is_responsive = [&](const Address& server) {
        const auto count = std::ranges::find(timeout_counts_, server, &TimeoutCount::server);
        return count == timeout_counts_.end() || count->timeouts < options().avoid_after ||
               loop().now() - count->last >= options().avoid_for.value();
    };
    if (!timeout_counts_.empty()) {
        std::ranges::stable_partition(round, is_responsive);
    }
    return round;
}

void Dispatcher::note_reply(const Address& server) noexcept {
    std::erase_if(timeout_counts_, [&](const TimeoutCount& each) { return each.server == server; });
}

void Dispatcher::note_timeout(const Address& server) noexcept try {
    auto count = std::ranges::find(timeout_counts_, server, &TimeoutCount::server);
    if (count == timeout_counts_.end()) {
        count = timeout_counts_.insert(count, {server});
    }
    ++count->timeouts;
    count->last = loop().now();
} catch (const std::bad_alloc&) {
    // The server keeps its place.
}

void Dispatcher::enqueue(Question& question) noexcept {
    question.unlink();
    (options().share_ports && question.uses_tcp() ? displaced_ : due_).push_back(question);
}

void Dispatcher::retry(Question& question) noexcept {
    enqueue(question);
    sender_.schedule();
}

// A server that restarts has its port closed for a moment, which would use up every attempt.
void Dispatcher::pause(Question& question) noexcept try {
    question.timer.postpone(options().retry_delay);
    paused_.push_back(question);
} catch (const std::exception&) {
    retry(question); // without memory for the timer, there is no pause
}

// Behind a firewall that drops TCP, each would otherwise wait for the timeouts of all before it.
void Dispatcher::give_up_tcp_with(const Address& server) noexcept {
    for (auto next = displaced_.begin(); next != displaced_.end();) {
        if (Question& each = *next++; each.was_sent_to_tcp() && each.server() == server) {
            each.failed(DnsError::bad_reply);
        }
    }
}

bool Dispatcher::start_exchange(List<Question>& queue) noexcept {
    Question& first = queue.front();
    const bool pinned = &queue == &displaced_;
    const bool shared = options().share_ports && !pinned && !first.uses_tcp();
    try {
        Exchange* exchange =
            exchange_for({first.server(), options().source, first.uses_tcp(), shared});
        if (exchange == nullptr) {
            return false;
        }
        exchange->add(first);
        exchange->unlink();
        exchange->period = pacer_.period();
        (pinned ? pinned_ : running_).push_back(*exchange);
        exchange->start(queue);
    } catch (const std::system_error& failure) {
        first.finish({failure.code()});
    } catch (const std::exception&) {
        first.finish({system_error(ENOMEM)});
    }
    return true;
}

Exchange* Dispatcher::exchange_for(const Exchange::Route& route) {
    if (route.shared) {
        for (Exchange& exchange : running_) {
            if (exchange.is_shared_with(route.server)) {
                return &exchange;
            }
        }
    }
    if (idle_.empty() && may_add_exchange()) {
        idle_.push_back(exchanges_.emplace_back(*this));
    }
    while (idle_.empty() || (lacks_descriptors(idle_.front().prepare(route)) && any_running())) {
        if (running_.empty() ||
            !(running_.front().timed_out() || pacer_.is_overdue(running_.front().period))) {
            return nullptr;
        }
        running_.front().abandon(displaced_);
    }
    return &idle_.front();
}

bool Dispatcher::may_add_exchange() const noexcept {
    if (options().share_ports) {
        return exchanges_.size() < 2 * settings().servers.size();
    }
    return exchanges_.size() < least_budget || exchanges_.size() < descriptor_budget();
}

void Dispatcher::note_timed_out(Exchange& exchange) noexcept {
    exchange.unlink();
    running_.push_front(exchange);
}

void Dispatcher::note_ended(Exchange& exchange) noexcept {
    exchange.unlink();
    idle_.insert(exchange.has_socket() ? idle_.begin() : idle_.end(), exchange);
    keep_reserve();
    close_sockets_if_idle();
    schedule_sending();
}

// One socket stays, since a new socket costs more than all the rest of a lone look-up.
void Dispatcher::close_sockets_if_idle() noexcept {
    if (in_flight_ == 0 && waiting_.empty() && !idle_.empty()) {
        for (auto each = ++idle_.begin(); each != idle_.end() && each->has_socket(); ++each) {
            each->close();
        }
    }
}

void Dispatcher::set_reserve(bool keeps_reserve) noexcept {
    keeps_reserve_ = keeps_reserve;
    keep_reserve();
}

void Dispatcher::keep_reserve() noexcept try {
    if (!keeps_reserve_ || settings().servers.empty() || any_running()) {
        return;
    }
    if (idle_.empty()) {
        idle_.push_back(exchanges_.emplace_back(*this));
    }
    if (!idle_.front().has_socket()) {
        idle_.front().prepare({.server = settings().servers[0]});
    }
} catch (const std::exception&) {
    // Memory is short or the loop is gone. The next question opens a socket if it can.
}

} // namespace evloom::net::dns
