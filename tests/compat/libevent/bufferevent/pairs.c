#include "stage.h"

static struct bufferevent* pair[2];

static void make_pair(void) {
    MUST(bufferevent_pair_new(base, 0, pair) == 0);
    telling(pair[0], "left");
    telling(pair[1], "right");
}

static void free_pair_and_base(void) {
    bufferevent_free(pair[0]);
    bufferevent_free(pair[1]);
    event_base_free(base);
}

SCENE(a_pair_passes_data_and_flushes) {
    base = event_base_new();
    SHOW(bufferevent_pair_new(base, BEV_OPT_THREADSAFE, pair));
    make_pair();
    SHOW(bufferevent_pair_get_partner(pair[0]) == pair[1]);
    SHOW(bufferevent_getfd(pair[0]));
    SHOW(bufferevent_setfd(pair[0], 0));
    SHOW(bufferevent_priority_set(pair[0], 0));
    SHOW(bufferevent_get_priority(pair[0]));
    SHOW(bufferevent_base_set(base, pair[0]));
    say(pair[0], "waits");
    SHOW(evbuffer_drain(pair[0]->output, 1));
    settle();
    bufferevent_enable(pair[1], EV_READ);
    SHOW(input_length(pair[1]));
    say(pair[0], " and more");
    SHOW(event_base_dispatch(base));

    puts("watermarks");
    bufferevent_setwatermark(pair[1], EV_READ, 3, 4);
    say(pair[0], "0123456789");
    settle();
    pair[1]->readcb = NULL;
    say(pair[0], "abcdefgh");
    SHOW(bufferevent_flush(pair[0], EV_WRITE, BEV_NORMAL));
    SHOW(input_length(pair[1]));
    SHOW(bufferevent_flush(pair[0], EV_WRITE, BEV_FLUSH));
    pair[1]->readcb = tell_read;
    tell_read(pair[1], "right");
    settle();

    say(pair[1], "unwanted");
    SHOW(bufferevent_flush(pair[0], EV_READ, BEV_FINISHED));
    settle();
    SHOW(bufferevent_flush(pair[0], EV_WRITE, BEV_FINISHED));
    settle();
    bufferevent_free(pair[0]);
    SHOW(bufferevent_pair_get_partner(pair[1]) == NULL);
    SHOW(bufferevent_flush(pair[1], EV_WRITE, BEV_FLUSH));
    say(pair[1], "to nobody");
    settle();
    SHOW(output_length(pair[1]));
    bufferevent_free(pair[1]);
    event_base_free(base);
}

SCENE(a_pair_times_out) {
    base = event_base_new();
    const struct timeval brief = {0, 2000};
    make_pair();
    bufferevent_set_timeouts(pair[0], &brief, &brief);
    SHOW(event_base_dispatch(base));
    bufferevent_enable(pair[0], EV_READ);
    SHOW(event_base_dispatch(base));
    say(pair[0], "stuck");
    bufferevent_enable(pair[0], EV_WRITE);
    SHOW(event_base_dispatch(base));
    free_pair_and_base();
}

static void bounce(struct bufferevent* bev, void* count) {
    ++*(int*)count;
    bufferevent_write_buffer(bev, bufferevent_get_input(bev));
}

SCENE(an_endless_exchange_starves_no_timer) {
    base = event_base_new();
    int count = 0;
    make_pair();
    for (int i = 0; i < 2; ++i) {
        bufferevent_setcb(pair[i], bounce, NULL, NULL, &count);
        bufferevent_enable(pair[i], EV_READ);
    }
    say(pair[0], "ball");
    run_for(2);
    SHOW(count > 10);
    free_pair_and_base();
}

OURS(the_end_of_a_pair_does_not_overtake_its_data) {
    base = event_base_new();
    make_pair();
    bufferevent_setwatermark(pair[1], EV_READ, 0, 4);
    say(pair[0], "0123456789");
    bufferevent_flush(pair[0], EV_WRITE, BEV_FINISHED);
    MUST(input_length(pair[1]) == 10);
    free_pair_and_base();
}
