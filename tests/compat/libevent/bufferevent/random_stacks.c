/* Seeded stacks of bufferevents of every kind. */
#include "tls_stage.h"

/* One end of a connection whose settings keep changing. */
struct End {
    struct bufferevent* bev;
    size_t sent;
    size_t received;
    int lazy;
};

static struct ev_token_bucket_cfg* brisk_limit;
static struct bufferevent_rate_limit_group* brisk_group;

static void meddle(struct End* end) {
    const short direction = random_below(2) ? EV_READ : EV_WRITE;
    const size_t size = 1 + random_below(random_below(4) ? 300 : 100000);
    struct bufferevent* layer = end->bev;
    while (bufferevent_get_underlying(layer) != NULL && random_below(2)) {
        layer = bufferevent_get_underlying(layer);
    }
    switch (random_below(12)) {
    case 0:
        bufferevent_disable(end->bev, direction);
        break;
    case 1:
    case 2:
        bufferevent_enable(end->bev, direction);
        break;
    case 3:
        bufferevent_setwatermark(layer, direction, 0, random_below(3) ? 2000 + size : 0);
        break;
    case 4:
        bufferevent_set_rate_limit(layer, random_below(2) ? brisk_limit : NULL);
        break;
    case 5:
        random_below(2) ? bufferevent_add_to_rate_limit_group(layer, brisk_group)
                        : bufferevent_remove_from_rate_limit_group(layer);
        break;
    case 6:
        bufferevent_set_timeouts(layer, random_below(2) ? &(struct timeval){900, 0} : NULL,
                                 random_below(2) ? &(struct timeval){900, 0} : NULL);
        break;
    case 7:
        bufferevent_priority_set(layer, (int)random_below(3));
        break;
    case 8:
        end->lazy = !end->lazy;
        check_pattern(end->bev, &end->received);
        break;
    default:
        end->sent += size;
        add_pattern(end->bev->output, end->sent - size, size);
    }
}

static int meddling;

static void read_and_meddle(struct bufferevent* bev, void* argument) {
    struct End* end = argument;
    if (!end->lazy) {
        check_pattern(bev, &end->received);
    }
    if (meddling > 0 && random_below(2)) {
        --meddling;
        meddle(end);
    }
}

static int random_options(void) {
    return BEV_OPT_CLOSE_ON_FREE | (random_below(3) ? 0 : BEV_OPT_DEFER_CALLBACKS);
}

/* Sockets, TLS on sockets or a pair, under up to two filters or TLS layers. */
static void stack_at_random(struct bufferevent* tops[2]) {
    static const enum bufferevent_ssl_state roles[] = {BUFFEREVENT_SSL_CONNECTING,
                                                       BUFFEREVENT_SSL_ACCEPTING};
    const unsigned bottom = random_below(3);
    if (bottom == 0) {
        MUST(bufferevent_pair_new(base, random_options(), tops) == 0);
    } else {
        int fds[2];
        make_sockets(fds);
        for (int i = 0; i < 2; ++i) {
            tops[i] = bottom == 1 ? bufferevent_socket_new(base, fds[i], random_options())
                                  : secure(over_socket, fds[i], SSL_new(context), roles[i],
                                           random_options());
        }
    }
    for (unsigned layers = random_below(3); layers > 0; --layers) {
        const unsigned plain = random_below(2);
        for (int i = 0; i < 2; ++i) {
            tops[i] =
                plain ? bufferevent_filter_new(tops[i], NULL, NULL, random_options(), NULL, NULL)
                      : bufferevent_openssl_filter_new(base, tops[i], SSL_new(context), roles[i],
                                                       random_options());
        }
    }
}

static void play_at_random(unsigned seed) {
    seed_random(seed);
    struct bufferevent* tops[2];
    stack_at_random(tops);
    struct End ends[2] = {{.bev = tops[0]}, {.bev = tops[1]}};
    for (int i = 0; i < 2; ++i) {
        bufferevent_setcb(tops[i], read_and_meddle, NULL, count_connected, &ends[i]);
    }
    for (meddling = 80; meddling > 0; --meddling) {
        meddle(&ends[random_below(2)]);
        if (random_below(3) == 0) {
            event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
        }
    }
    for (int i = 0; i < 2; ++i) {
        ends[i].lazy = 0;
        check_pattern(tops[i], &ends[i].received);
        bufferevent_enable(tops[i], EV_READ | EV_WRITE);
    }
    /* The group's ticks keep the loop turning. */
    const double deadline = steady_time() + 20;
    while (ends[0].received != ends[1].sent || ends[1].received != ends[0].sent) {
        if (steady_time() > deadline) {
            fprintf(stderr, "seed %u stalls\n", seed);
            _exit(2);
        }
        event_base_loop(base, EVLOOP_ONCE);
    }
    bufferevent_free(tops[0]);
    bufferevent_free(tops[1]);
}

OURS(any_stack_delivers_everything_however_its_settings_change) {
    set_up();
    event_base_priority_init(base, 3);
    brisk_limit = ev_token_bucket_cfg_new(50000, 50000, 50000, 50000, &(struct timeval){0, 1000});
    brisk_group = bufferevent_rate_limit_group_new(base, brisk_limit);
    for (unsigned seed = 0; seed < 20; ++seed) {
        play_at_random(seed);
    }
    settle();
    bufferevent_rate_limit_group_free(brisk_group);
    ev_token_bucket_cfg_free(brisk_limit);
    tear_down();
}
