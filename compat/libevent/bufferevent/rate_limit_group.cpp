// Rate limits that several bufferevents share.

#include "compat/libevent/bufferevent/rate_limits.hpp"
#include "compat/libevent/common/log.hpp"

#include <algorithm>
#include <mutex>
#include <vector>

using namespace evloom::libevent;

/// Its lock guards all of it, and comes after those of the members. So it only ever tries a
/// member's: one that it misses pauses itself when it asks for its share, and is resumed a tick
/// later.
struct bufferevent_rate_limit_group final : Hooked {
    bufferevent_rate_limit_group(event_base* base, const ev_token_bucket_cfg& config) {
        lock.enable();
        buckets.configure(config, base, false);
        const auto callback = [](int, short, void* self) {
            static_cast<bufferevent_rate_limit_group*>(self)->on_tick();
        };
        if (event_assign(&ticker, base, -1, EV_PERSIST, callback, this) != 0 ||
            event_add(&ticker, &config.tick) != 0) {
            throw std::runtime_error{"cannot start the timer of a rate limit group"};
        }
    }

    ev_ssize_t tokens(short direction) const noexcept {
        const std::scoped_lock locked{lock};
        return buckets.tokens[index_of(direction)];
    }

    /// What one member may move at a time; 0 while the direction is paused.
    ev_ssize_t share(short direction) const noexcept {
        const std::scoped_lock locked{lock};
        const std::size_t i = index_of(direction);
        return paused[i] ? 0 : std::max(buckets.tokens[i] / std::ssize(members), least_share());
    }

    // No more than a tick brings, or the group would never be resumed.
    ev_ssize_t least_share() const noexcept {
        const auto [reading, writing] = buckets.config.rate;
        return std::max<ev_ssize_t>(std::min({wanted_least_share, reading, writing}), 1);
    }

    void take(short direction, ev_ssize_t count) {
        const std::scoped_lock locked{lock};
        const std::size_t i = index_of(direction);
        buckets.take(direction, count);
        if (const bool empty = buckets.tokens[i] <= 0; empty != paused[i]) {
            set_paused(direction, empty);
        }
    }

    void on_tick() {
        const std::scoped_lock locked{lock};
        buckets.refill(event_get_base(&ticker));
        ++turn;
        for (const short direction : each_direction) {
            const std::size_t i = index_of(direction);
            if (paused[i] ? buckets.tokens[i] >= least_share() : missed[i]) {
                set_paused(direction, false);
            }
        }
    }

    void set_paused(short direction, bool pauses) {
        paused[index_of(direction)] = pauses;
        missed[index_of(direction)] = false;
        // By index, since resuming a pair runs the callbacks of its buffers.
        for (std::size_t i = 0; i < members.size(); ++i) {
            Bufferevent& member = members[(turn + i) % members.size()]->owner;
            std::unique_lock<const Lock> tried;
            if (member.lock() != nullptr) {
                tried = {*member.lock(), std::try_to_lock};
                if (!tried) {
                    missed[index_of(direction)] = true;
                    continue;
                }
            }
            locked_hold(&member)->set_paused(direction, Pause::group_limit, pauses);
        }
    }

    Lock lock;
    Buckets buckets;
    event ticker{};
    std::pmr::vector<RateLimits*> members{hooked_memory()};
    /// Who is resumed first. It goes round, since the first may use up a whole tick.
    std::size_t turn = 0;
    ev_ssize_t wanted_least_share = 64;
    std::array<ev_uint64_t, 2> totals{};
    std::array<bool, 2> paused{};
    /// A member was busy when the direction was resumed.
    std::array<bool, 2> missed{};
};

void RateLimits::join(bufferevent_rate_limit_group* joined) {
    if (joined == group) {
        return;
    }
    leave_group();
    if (joined != nullptr) {
        const std::scoped_lock locked{joined->lock};
        place = joined->members.size();
        joined->members.push_back(this);
        group = joined;
    }
    for (const short direction : each_direction) {
        owner.set_paused(direction, Pause::group_limit,
                         group != nullptr && group->share(direction) == 0);
    }
}

void RateLimits::leave_group() noexcept {
    if (bufferevent_rate_limit_group* left = std::exchange(group, nullptr)) {
        const std::scoped_lock locked{left->lock};
        left->members.back()->place = place;
        left->members[place] = left->members.back();
        left->members.pop_back();
    }
}

ev_ssize_t RateLimits::group_share(short direction) {
    const ev_ssize_t share = group->share(direction);
    if (share == 0) {
        owner.pause(direction, Pause::group_limit);
    }
    return share;
}

void RateLimits::charge_group(short direction, std::size_t bytes) const {
    const std::scoped_lock locked{group->lock};
    group->totals[index_of(direction)] += bytes;
    group->take(direction, static_cast<ev_ssize_t>(bytes));
}

bufferevent_rate_limit_group* bufferevent_rate_limit_group_new(event_base* base,
                                                               const ev_token_bucket_cfg* cfg) {
    return cfg != nullptr ? new_or_null<bufferevent_rate_limit_group>(base, *cfg) : nullptr;
}

void bufferevent_rate_limit_group_free(bufferevent_rate_limit_group* group) {
    if (group == nullptr) {
        return;
    }
    event_del_block(&group->ticker);
    if (!group->members.empty()) {
        log(EVENT_LOG_WARN, "a rate limit group is freed before its members");
    }
    while (!group->members.empty()) {
        bufferevent_remove_from_rate_limit_group(&group->members.back()->owner);
    }
    delete group;
}

int bufferevent_rate_limit_group_set_cfg(bufferevent_rate_limit_group* group,
                                         const ev_token_bucket_cfg* cfg) {
    if (group == nullptr || cfg == nullptr) {
        return -1;
    }
    const std::scoped_lock locked{group->lock};
    const bool same_tick = cfg->tick_milliseconds == group->buckets.config.tick_milliseconds;
    group->buckets.configure(*cfg, event_get_base(&group->ticker), true);
    if (!same_tick) {
        event_add(&group->ticker, &cfg->tick);
    }
    return 0;
}

int bufferevent_rate_limit_group_set_min_share(bufferevent_rate_limit_group* group, size_t share) {
    if (share > EV_SSIZE_MAX) {
        return -1;
    }
    const std::scoped_lock locked{group->lock};
    group->wanted_least_share = static_cast<ev_ssize_t>(share);
    return 0;
}

int bufferevent_add_to_rate_limit_group(bufferevent* bev, bufferevent_rate_limit_group* g) {
    return zero_or_failure([&] { locked_hold(bev)->limits().join(g); });
}

int bufferevent_remove_from_rate_limit_group(bufferevent* bev) {
    const Bufferevent::LockedHold held{bev};
    if (RateLimits* limits = held->limits_if_any()) {
        limits->join(nullptr);
    }
    return 0;
}

ev_ssize_t bufferevent_rate_limit_group_get_read_limit(bufferevent_rate_limit_group* group) {
    return group->tokens(EV_READ);
}

ev_ssize_t bufferevent_rate_limit_group_get_write_limit(bufferevent_rate_limit_group* group) {
    return group->tokens(EV_WRITE);
}

int bufferevent_rate_limit_group_decrement_read(bufferevent_rate_limit_group* group,
                                                ev_ssize_t count) {
    group->take(EV_READ, count);
    return 0;
}

int bufferevent_rate_limit_group_decrement_write(bufferevent_rate_limit_group* group,
                                                 ev_ssize_t count) {
    group->take(EV_WRITE, count);
    return 0;
}

void bufferevent_rate_limit_group_get_totals(bufferevent_rate_limit_group* grp,
                                             ev_uint64_t* total_read_out,
                                             ev_uint64_t* total_written_out) {
    const std::scoped_lock locked{grp->lock};
    store_if_wanted(total_read_out, grp->totals[index_of(EV_READ)]);
    store_if_wanted(total_written_out, grp->totals[index_of(EV_WRITE)]);
}

void bufferevent_rate_limit_group_reset_totals(bufferevent_rate_limit_group* grp) {
    const std::scoped_lock locked{grp->lock};
    grp->totals = {};
}
