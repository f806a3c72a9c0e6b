#pragma once

// Token buckets, for one bufferevent and for a group.

#include "compat/libevent/bufferevent/bufferevent.hpp"

struct ev_token_bucket_cfg final : evloom::libevent::Hooked {
    /// By the index of the direction.
    std::array<ev_ssize_t, 2> rate;
    std::array<ev_ssize_t, 2> burst;
    timeval tick;
    std::uint64_t tick_milliseconds;
};

namespace evloom::libevent {

/// The tokens of both directions. Ticks are counted from the epoch, so that all buckets of one
/// configuration fill together.
struct Buckets {
    /// Keeps the tokens as far as the new bursts allow, or else starts with one tick's worth.
    void configure(const ev_token_bucket_cfg& given, event_base* base, bool keeps_tokens) noexcept;
    void refill(event_base* base) noexcept;
    void take(short direction, ev_ssize_t count) noexcept;

    ev_token_bucket_cfg config{};
    /// By the index of the direction.
    std::array<ev_ssize_t, 2> tokens{};
    std::uint64_t tick = 0;
};

/// What limits one bufferevent. It is used under that one's LockedHold.
struct RateLimits final : Hooked {
    /// libevent's limit for one read or write.
    static constexpr std::size_t default_single = 16 * 1024;

    explicit RateLimits(Bufferevent& limited) noexcept : owner{limited} {}
    RateLimits(const RateLimits&) = delete;
    RateLimits& operator=(const RateLimits&) = delete;
    ~RateLimits();

    // Its own buckets. tokens() and take() need them configured.

    void configure(const ev_token_bucket_cfg* given);
    ev_ssize_t tokens(short direction) noexcept;
    void take(short direction, ev_ssize_t count);
    /// Pauses the directions that have no tokens until the next tick, and resumes the others.
    void apply();

    // Its group. These are in rate_limit_group.cpp.

    /// Null for none. Throws std::bad_alloc.
    void join(bufferevent_rate_limit_group* joined);
    void leave_group() noexcept;
    /// What the group lets it move at a time. If that is 0, this pauses the direction.
    ev_ssize_t group_share(short direction);
    void charge_group(short direction, std::size_t bytes) const;

    Bufferevent& owner;
    /// By the index of the direction; 0 unless the program has set it.
    std::array<std::size_t, 2> single{};
    /// Never read: the program may free it in a callback that has freed the bufferevent.
    const ev_token_bucket_cfg* config = nullptr;
    Buckets buckets;
    event next_tick{};
    bufferevent_rate_limit_group* group = nullptr;
    /// Among the group's members, and guarded by its lock.
    std::size_t place = 0;
};

} // namespace evloom::libevent
