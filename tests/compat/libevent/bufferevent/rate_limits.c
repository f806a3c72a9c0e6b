#include "stage.h"

/* So long that a scene all but never sees a tick end. */
static const struct timeval weeks = {2000000, 0};

static void show_limits(struct bufferevent* bev) {
    printf("buckets %zd %zd, at most %zd %zd, single %zd %zd, output %zu\n",
           bufferevent_get_read_limit(bev), bufferevent_get_write_limit(bev),
           bufferevent_get_max_to_read(bev), bufferevent_get_max_to_write(bev),
           bufferevent_get_max_single_read(bev), bufferevent_get_max_single_write(bev),
           output_length(bev));
}

static void show_group(struct bufferevent_rate_limit_group* group) {
    ev_uint64_t read = 0;
    ev_uint64_t written = 0;
    bufferevent_rate_limit_group_get_totals(group, &read, &written);
    printf("group buckets %zd %zd, totals %d %d\n",
           bufferevent_rate_limit_group_get_read_limit(group),
           bufferevent_rate_limit_group_get_write_limit(group), (int)read, (int)written);
}

SCENE(the_limits_of_one_bufferevent) {
    base = event_base_new();
    SHOW(ev_token_bucket_cfg_new(0, 1, 1, 1, NULL) == NULL);
    SHOW(ev_token_bucket_cfg_new(1, 1, 2, 1, NULL) == NULL);
    SHOW(ev_token_bucket_cfg_new(1, EV_SIZE_MAX, 1, 1, NULL) == NULL);
    int peer;
    struct bufferevent* bev = telling(with_peer(&peer, 0), "bev");
    show_limits(bev);
    SHOW(bufferevent_set_max_single_read(bev, 3));
    SHOW(bufferevent_set_max_single_write(bev, EV_SIZE_MAX));
    show_limits(bev);
    bufferevent_enable(bev, EV_READ);
    send_text(peer, "abcdefg");
    settle();
    bufferevent_set_max_single_read(bev, 0);

    struct ev_token_bucket_cfg* wide = ev_token_bucket_cfg_new(5, 50, 6, 60, &weeks);
    struct ev_token_bucket_cfg* narrow = ev_token_bucket_cfg_new(1, 2, 1, 90, &weeks);
    bev->writecb = NULL;
    SHOW(bufferevent_get_token_bucket_cfg(bev) == NULL);
    SHOW(bufferevent_set_rate_limit(bev, wide));
    SHOW(bufferevent_get_token_bucket_cfg(bev) == wide);
    show_limits(bev);
    send_text(peer, "0123456789");
    settle();
    say(bev, "abcdefghij");
    settle();
    show_limits(bev);
    SHOW(bufferevent_decrement_read_limit(bev, 2));
    SHOW(bufferevent_decrement_write_limit(bev, -30));
    settle();
    show_limits(bev);
    SHOW(bufferevent_decrement_read_limit(bev, -5));
    SHOW(bufferevent_set_rate_limit(bev, narrow));
    show_limits(bev);
    settle();
    SHOW(bufferevent_set_rate_limit(bev, NULL));
    settle();
    show_limits(bev);
    bufferevent_set_rate_limit(bev, wide);
    bufferevent_free(bev);
    ev_token_bucket_cfg_free(wide);
    ev_token_bucket_cfg_free(narrow);
    event_base_free(base);
}

SCENE(the_limits_of_a_group) {
    base = event_base_new();
    struct ev_token_bucket_cfg* config = ev_token_bucket_cfg_new(100, 900, 200, 900, &weeks);
    struct bufferevent_rate_limit_group* group = bufferevent_rate_limit_group_new(base, config);
    ev_token_bucket_cfg_free(config);
    int peers[2];
    struct bufferevent* members[2];
    for (int i = 0; i < 2; ++i) {
        members[i] = with_peer(&peers[i], 0);
        SHOW(bufferevent_add_to_rate_limit_group(members[i], group));
        show_limits(members[0]);
    }
    SHOW(bufferevent_rate_limit_group_set_min_share(group, EV_SIZE_MAX));
    SHOW(bufferevent_rate_limit_group_set_min_share(group, 150));
    show_limits(members[0]);
    SHOW(bufferevent_rate_limit_group_set_min_share(group, 30));
    add_pattern(members[0]->output, 0, 500);
    bufferevent_enable(members[1], EV_READ);
    send_text(peers[1], "0123456789");
    settle();
    show_group(group);
    show_limits(members[0]);
    show_limits(members[1]);

    SHOW(bufferevent_rate_limit_group_decrement_read(group, 95));
    SHOW(event_pending(&members[1]->ev_read, EV_READ, NULL));
    SHOW(bufferevent_rate_limit_group_decrement_write(group, -100));
    settle();
    show_group(group);
    bufferevent_rate_limit_group_reset_totals(group);
    SHOW(bufferevent_rate_limit_group_decrement_read(group, -500));
    SHOW(event_pending(&members[1]->ev_read, EV_READ, NULL));
    config = ev_token_bucket_cfg_new(10, 20, 10, 20, &weeks);
    SHOW(bufferevent_rate_limit_group_set_cfg(group, NULL));
    SHOW(bufferevent_rate_limit_group_set_cfg(group, config));
    ev_token_bucket_cfg_free(config);
    show_group(group);

    SHOW(bufferevent_remove_from_rate_limit_group(members[0]));
    settle();
    show_limits(members[0]);
    bufferevent_free(members[0]);
    bufferevent_free(members[1]);
    settle();
    bufferevent_rate_limit_group_free(group);
    SHOW(event_base_dispatch(base));
    event_base_free(base);
}

SCENE(ticks_refill_the_buckets) {
    base = event_base_new();
    struct ev_token_bucket_cfg* config =
        ev_token_bucket_cfg_new(1000, 1000, 1000, 1000, &(struct timeval){0, 4000});
    struct bufferevent_rate_limit_group* group = bufferevent_rate_limit_group_new(base, config);
    for (int way = 0; way < 4; ++way) {
        int peer;
        size_t received = 0;
        struct bufferevent* writer = with_peer(&peer, 0);
        struct bufferevent* reader = bufferevent_socket_new(base, peer, BEV_OPT_CLOSE_ON_FREE);
        struct bufferevent* limited = way % 2 == 0 ? writer : reader;
        const double start = steady_time();
        MUST((way < 2 ? bufferevent_set_rate_limit(limited, config)
                      : bufferevent_add_to_rate_limit_group(limited, group)) == 0);
        bufferevent_setcb(reader, check_pattern, NULL, NULL, &received);
        bufferevent_enable(reader, EV_READ);
        add_pattern(writer->output, 0, 6000);
        RUN_UNTIL(received == 6000)
        SHOW(steady_time() - start > 0.008);
        bufferevent_free(writer);
        bufferevent_free(reader);
    }
    settle();
    bufferevent_rate_limit_group_free(group);
    ev_token_bucket_cfg_free(config);
    event_base_free(base);
}

OURS(misused_limits_fail_without_harm) {
    base = event_base_new();
    MUST(ev_token_bucket_cfg_new(1, 1, 1, 1, &(struct timeval){0, 999}) == NULL);
    int peer;
    struct bufferevent* bev = with_peer(&peer, 0);
    MUST(bufferevent_decrement_read_limit(bev, 1) == -1);
    struct ev_token_bucket_cfg* config = ev_token_bucket_cfg_new(1, 1, 1, 1, &weeks);
    struct bufferevent_rate_limit_group* group = bufferevent_rate_limit_group_new(base, config);
    bufferevent_add_to_rate_limit_group(bev, group);
    say(bev, "more than one");
    settle();
    MUST(output_length(bev) == 12);
    bufferevent_rate_limit_group_free(group);
    settle();
    MUST(output_length(bev) == 0);
    ev_token_bucket_cfg_free(config);
    bufferevent_free(bev);
    event_base_free(base);
}

static void say_goodbye_and_free_all(struct bufferevent* bev, short what, void* limit) {
    MUST(what == BEV_EVENT_CONNECTED);
    say(bev, "bye");
    bufferevent_free(bev);
    ev_token_bucket_cfg_free(limit);
    ++events_told;
}

OURS(a_callback_frees_the_bufferevent_and_then_its_limit) {
    base = event_base_new();
    struct ev_token_bucket_cfg* limit = ev_token_bucket_cfg_new(99, 99, 99, 99, NULL);
    int peer;
    struct bufferevent* bev = with_peer(&peer, 0);
    bufferevent_set_rate_limit(bev, limit);
    bufferevent_setcb(bev, NULL, NULL, say_goodbye_and_free_all, limit);
    MUST(bufferevent_socket_connect(bev, NULL, 0) == 0);
    RUN_UNTIL(events_told == 1)
    char text[8];
    MUST(read(peer, text, sizeof text) == 3);
    event_base_free(base);
}
