#include "net/dns/dispatcher.hpp"

#include "net/system.hpp"

#include <algorithm>

namespace evloom::net::dns {
namespace {

/// How long a server that timed out is asked last, so that not every question waits for it.
constexpr std::chrono::seconds avoidance{30};

/// Of the failures of several servers, the one to report: what a server said beats its silence.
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

void fire_soon(Timer& timer) noexcept {
    try {
        if (!timer.active() && !timer.pending()) {
            timer.start_at({});
        }
    } catch (const std::exception&) {
        // Or the loop is gone, and there is no work any more.
    }
}

Dispatcher::Dispatcher(Loop& loop, const Configuration& configuration)
    : configuration_{configuration}, sender_{loop, [this] { send_waiting(); }},
      fork_{loop, [this] {
                for (Slot& slot : slots_) {
                    slot.exchange.restart_if_forked();
                }
            }} {
    while (slots_.size() < in_flight_limit) {
        free_.push_back(slots_.emplace_back(loop, *this));
    }
    fork_.set_keeps_loop_alive(false);
    fork_.start();
}

void Dispatcher::ask(Question& question) noexcept {
    waiting_.push_back(question);
    fire_soon(sender_);
}

void Dispatcher::withdraw(Question& question) noexcept {
    question.unlink();
    if (question.slot_ != nullptr) {
        question.slot_->exchange.stop();
        question.slot_->release();
    }
    if (waiting_.empty()) {
        sender_.stop();
        close_spare_sockets();
    }
}

void Dispatcher::restart() noexcept {
    silences_.clear();
    for (Slot& slot : slots_) {
        slot.exchange.stop();
        if (slot.question != nullptr) {
            waiting_.push_front(slot.release());
        }
    }
    resume();
}

void Dispatcher::resume() noexcept {
    if (!waiting_.empty()) {
        fire_soon(sender_);
    }
}

void Dispatcher::send_waiting() noexcept {
    while (!waiting_.empty() && in_flight_ < configuration_.options().max_in_flight) {
        Question& question = waiting_.front();
        waiting_.pop_front();
        free_.front().begin(question);
    }
}

void Dispatcher::close_spare_sockets() noexcept {
    if (in_flight_ == 0) {
        for (auto slot = free_.begin(); peak_ > 0; --peak_, ++slot) {
            slot->exchange.stop();
        }
    }
}

void Dispatcher::plan(std::vector<Address>& round) {
    const Settings& settings = configuration_.settings();
    round = settings.servers;
    if (settings.rotate && !round.empty()) {
        const auto first = static_cast<std::ptrdiff_t>(turn_++ % round.size());
        std::rotate(round.begin(), round.begin() + first, round.end());
    }
    std::erase_if(silences_, [](const Silence& silence) {
        return silence.until <= std::chrono::steady_clock::now();
    });
    if (!silences_.empty()) {
        std::stable_partition(round.begin(), round.end(), [&](const Address& server) {
            return std::none_of(silences_.begin(), silences_.end(),
                                [&](const Silence& silence) { return silence.server == server; });
        });
    }
}

void Dispatcher::note_silence(const Address& server, bool silent) {
    std::erase_if(silences_, [&](const Silence& silence) { return silence.server == server; });
    if (silent) {
        silences_.push_back({server, std::chrono::steady_clock::now() + avoidance});
    }
}

void Dispatcher::Slot::begin(Question& asked) noexcept {
    unlink();
    owner_.peak_ = std::max(owner_.peak_, ++owner_.in_flight_);
    question = &asked;
    asked.slot_ = this;
    failure_ = {};
    tries_ = 0;
    try {
        owner_.plan(plan_);
        try_next_server();
    } catch (const std::exception&) {
        finish({system_error(ENOMEM)});
    }
}

Dispatcher::Question& Dispatcher::Slot::release() noexcept {
    --owner_.in_flight_;
    owner_.free_.push_front(*this);
    if (!owner_.waiting_.empty()) {
        fire_soon(owner_.sender_);
    }
    question->slot_ = nullptr;
    return *std::exchange(question, nullptr);
}

void Dispatcher::Slot::try_next_server() {
    const Configuration& configuration = owner_.configuration_;
    if (tries_ >= plan_.size() * configuration.settings().attempts) {
        finish({failure_ ? failure_ : DnsError::no_servers});
        return;
    }
    exchange.start({.name = question->name,
                    .type = question->type,
                    .server = plan_[tries_++ % plan_.size()],
                    .source = configuration.options().source,
                    .timeout = configuration.settings().timeout,
                    .tcp_only = configuration.settings().tcp_only});
}

void Dispatcher::Slot::exchange_ended(Reply reply) {
    try {
        owner_.note_silence(exchange.server(), reply.error == DnsError::timeout);
        if (is_final(reply.error)) {
            finish(std::move(reply));
            return;
        }
        if (weight(reply.error) > weight(failure_)) {
            failure_ = reply.error;
        }
        try_next_server();
    } catch (const std::bad_alloc&) {
        finish({system_error(ENOMEM)});
    }
}

// The look-up asks its next question or withdraws, and the latter sees to the spare sockets.
void Dispatcher::Slot::finish(Reply reply) noexcept {
    if (!is_final(reply.error)) {
        exchange.stop();
    }
    release().answered(std::move(reply));
}

} // namespace evloom::net::dns
