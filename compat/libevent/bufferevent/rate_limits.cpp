// The rate limits of one bufferevent.

#include "compat/libevent/bufferevent/rate_limits.hpp"

#include "compat/libevent/common/log.hpp"

#include <algorithm>

namespace evloom::libevent {
namespace {

std::uint64_t present_tick(const ev_token_bucket_cfg& config, event_base* base) noexcept {
    timeval now{};
    event_base_gettimeofday_cached(base, &now);
    return static_cast<std::uint64_t>(std::int64_t{now.tv_sec} * 1000 + now.tv_usec / 1000) /
           config.tick_milliseconds;
}

/// The limit that the program has set for one read or write, or else `otherwise`.
std::size_t single_or(const RateLimits* limits, short direction, std::size_t otherwise) noexcept {
    const std::size_t set = limits != nullptr ? limits->single[index_of(direction)] : 0;
    return set != 0 ? set : otherwise;
}

/// bufferevent_get_max_single_read() and its twin.
ev_ssize_t nominal_single(const Bufferevent& bev, short direction) noexcept {
    return static_cast<ev_ssize_t>(
        single_or(bev.limits_if_any(), direction, RateLimits::default_single));
}

/// bufferevent_get_max_to_read() and its twin.
ev_ssize_t nominal_allowance(const Bufferevent& bev, short direction) {
    RateLimits* limits = bev.limits_if_any();
    ev_ssize_t most = limits != nullptr && limits->config != nullptr
                          ? limits->tokens(direction)
                          : nominal_single(bev, direction);
    if (limits != nullptr && limits->group != nullptr) {
        most = std::min(most, limits->group_share(direction));
    }
    return std::max<ev_ssize_t>(most, 0);
}

int set_single(Bufferevent& bev, short direction, std::size_t size) {
    return zero_or_failure(
        [&] { bev.limits().single[index_of(direction)] = size <= EV_SSIZE_MAX ? size : 0; });
}

ev_ssize_t tokens_of(Bufferevent& bev, short direction) {
    return bufferevent_get_token_bucket_cfg(&bev) != nullptr ? bev.limits().tokens(direction)
                                                             : EV_SSIZE_MAX;
}

int take_tokens(Bufferevent& bev, short direction, ev_ssize_t count) {
    if (bufferevent_get_token_bucket_cfg(&bev) == nullptr) {
        log(EVENT_LOG_WARN, "a bufferevent has no rate limit to decrement");
        return -1;
    }
    bev.limits().take(direction, count);
    return 0;
}

} // namespace

void Buckets::configure(const ev_token_bucket_cfg& given, event_base* base,
                        bool keeps_tokens) noexcept {
    config = given;
    for (std::size_t i = 0; i < tokens.size(); ++i) {
        tokens[i] = keeps_tokens ? std::min(tokens[i], config.burst[i]) : config.rate[i];
    }
    tick = present_tick(config, base);
}

void Buckets::refill(event_base* base) noexcept {
    const std::uint64_t now = present_tick(config, base);
    // One tick back is a stale cached time. More is a clock that was set, and need not be awaited.
    if (now <= tick) {
        tick = tick - now > 1 ? now : tick;
        return;
    }
    const std::uint64_t ticks = now - std::exchange(tick, now);
    for (std::size_t i = 0; i < tokens.size(); ++i) {
        ev_ssize_t sum = 0;
        const bool overflow = __builtin_mul_overflow(ticks, config.rate[i], &sum) ||
                              __builtin_add_overflow(sum, tokens[i], &sum);
        tokens[i] = overflow ? config.burst[i] : std::min(sum, config.burst[i]);
    }
}

void Buckets::take(short direction, ev_ssize_t count) noexcept {
    ev_ssize_t& left = tokens[index_of(direction)];
    if (__builtin_sub_overflow(left, count, &left)) {
        left = count < 0 ? EV_SSIZE_MAX : EV_SSIZE_MIN;
    }
}

RateLimits& Bufferevent::limits() {
    if (!limits_) {
        limits_ = std::make_unique<RateLimits>(*this);
    }
    return *limits_;
}

[[gnu::noinline]] std::size_t Bufferevent::limited_allowance(short direction) {
    const std::size_t most = single_or(limits_.get(), direction, net::Buffer::npos);
    if (limits_->config == nullptr && limits_->group == nullptr) {
        return most;
    }
    return std::min(most, static_cast<std::size_t>(nominal_allowance(*this, direction)));
}

[[gnu::noinline]] void Bufferevent::charge_limits(short direction, std::size_t bytes) {
    if (limits_->config != nullptr) {
        limits_->take(direction, static_cast<ev_ssize_t>(bytes));
    }
    if (limits_->group != nullptr) {
        limits_->charge_group(direction, bytes);
    }
}

RateLimits::~RateLimits() {
    if (config != nullptr) {
        event_del(&next_tick);
    }
    leave_group();
}

void RateLimits::configure(const ev_token_bucket_cfg* given) {
    const ev_token_bucket_cfg* former = std::exchange(config, given);
    if (given != nullptr) {
        // A new configuration may have the address of one that the program has freed.
        buckets.config = *given;
    }
    if (former == given) {
        return;
    }
    if (former != nullptr) {
        event_del(&next_tick);
    }
    if (given != nullptr) {
        buckets.configure(*given, owner.ev_base, former != nullptr);
        const auto on_tick = [](int, short, void* limited) {
            const Bufferevent::LockedHold held{static_cast<Bufferevent*>(limited)};
            if (RateLimits* limits = held->limits_if_any()) {
                limits->apply();
            }
        };
        event_assign(&next_tick, owner.ev_base, -1, EV_FINALIZE, on_tick, &owner);
    }
    apply();
}

void RateLimits::apply() {
    bool waiting = false;
    for (const short direction : each_direction) {
        const bool empty = config != nullptr && tokens(direction) <= 0;
        owner.set_paused(direction, Pause::own_limit, empty);
        waiting = waiting || empty;
    }
    if (config == nullptr) {
        return;
    }
    if (!waiting) {
        event_del(&next_tick);
    } else if (event_pending(&next_tick, EV_TIMEOUT, nullptr) == 0) {
        event_add(&next_tick, &buckets.config.tick);
    }
}

ev_ssize_t RateLimits::tokens(short direction) noexcept {
    buckets.refill(owner.ev_base);
    return buckets.tokens[index_of(direction)];
}

void RateLimits::take(short direction, ev_ssize_t count) {
    buckets.take(direction, count);
    apply();
}

} // namespace evloom::libevent

using namespace evloom::libevent;

ev_token_bucket_cfg* ev_token_bucket_cfg_new(size_t read_rate, size_t read_burst, size_t write_rate,
                                             size_t write_burst, const timeval* tick_len) {
    const auto valid = [](size_t rate, size_t burst) {
        return rate >= 1 && rate <= burst && burst <= EV_RATE_LIMIT_MAX;
    };
    const timeval tick = tick_len != nullptr ? *tick_len : timeval{1, 0};
    // The bits above the microseconds mark a common timeout.
    const auto milliseconds = static_cast<std::uint64_t>(tick.tv_sec) * 1000 +
                              static_cast<std::uint64_t>(tick.tv_usec & 0xfffff) / 1000;
    if (!valid(read_rate, read_burst) || !valid(write_rate, write_burst) || tick.tv_sec < 0 ||
        milliseconds == 0) {
        return nullptr;
    }
    const auto both = [](size_t reading, size_t writing) {
        return std::array{static_cast<ev_ssize_t>(reading), static_cast<ev_ssize_t>(writing)};
    };
    return new_or_null<ev_token_bucket_cfg>(Hooked{}, both(read_rate, write_rate),
                                            both(read_burst, write_burst), tick, milliseconds);
}

void ev_token_bucket_cfg_free(ev_token_bucket_cfg* cfg) {
    delete cfg;
}

int bufferevent_set_rate_limit(bufferevent* bev, ev_token_bucket_cfg* cfg) {
    return zero_or_failure([&] { locked_hold(bev)->limits().configure(cfg); });
}

const ev_token_bucket_cfg* bufferevent_get_token_bucket_cfg(const bufferevent* bev) {
    const auto& self = *static_cast<const Bufferevent*>(bev);
    const Bufferevent::Locked locked{self};
    return self.limits_if_any() != nullptr ? self.limits_if_any()->config : nullptr;
}

int bufferevent_set_max_single_read(bufferevent* bev, size_t size) {
    return set_single(*locked_hold(bev), EV_READ, size);
}

int bufferevent_set_max_single_write(bufferevent* bev, size_t size) {
    return set_single(*locked_hold(bev), EV_WRITE, size);
}

ev_ssize_t bufferevent_get_max_single_read(bufferevent* bev) {
    return nominal_single(*locked_hold(bev), EV_READ);
}

ev_ssize_t bufferevent_get_max_single_write(bufferevent* bev) {
    return nominal_single(*locked_hold(bev), EV_WRITE);
}

ev_ssize_t bufferevent_get_max_to_read(bufferevent* bev) {
    return nominal_allowance(*locked_hold(bev), EV_READ);
}

ev_ssize_t bufferevent_get_max_to_write(bufferevent* bev) {
    return nominal_allowance(*locked_hold(bev), EV_WRITE);
}

ev_ssize_t bufferevent_get_read_limit(bufferevent* bev) {
    return tokens_of(*locked_hold(bev), EV_READ);
}

ev_ssize_t bufferevent_get_write_limit(bufferevent* bev) {
    return tokens_of(*locked_hold(bev), EV_WRITE);
}

int bufferevent_decrement_read_limit(bufferevent* bev, ev_ssize_t decr) {
    return take_tokens(*locked_hold(bev), EV_READ, decr);
}

int bufferevent_decrement_write_limit(bufferevent* bev, ev_ssize_t decr) {
    return take_tokens(*locked_hold(bev), EV_WRITE, decr);
}
