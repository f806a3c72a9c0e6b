#include "stage.h"

static struct bufferevent* ends[2];

static void make_pair(void) {
    MUST(bufferevent_pair_new(base, 0, ends) == 0);
    telling(ends[0], "left");
    telling(ends[1], "right");
}

static void free_pair_and_base(void) {
    bufferevent_free(ends[0]);
    bufferevent_free(ends[1]);
    event_base_free(base);
}

SCENE(a_pair_passes_data_and_flushes) {
    base = event_base_new();
    SHOW(bufferevent_pair_new(base, BEV_OPT_THREADSAFE, ends));
    make_pair();
    SHOW(bufferevent_pair_get_partner(ends[0]) == ends[1]);
    SHOW(bufferevent_getfd(ends[0]));
    SHOW(bufferevent_setfd(ends[0], 0));
    SHOW(bufferevent_priority_set(ends[0], 0));
    SHOW(bufferevent_get_priority(ends[0]));
    SHOW(bufferevent_base_set(base, ends[0]));
    say(ends[0], "waits");
    SHOW(evbuffer_drain(ends[0]->output, 1));
    settle();
    bufferevent_enable(ends[1], EV_READ);
    SHOW(input_length(ends[1]));
    say(ends[0], " and more");
    SHOW(event_base_dispatch(base));

    puts("watermarks");
    bufferevent_setwatermark(ends[1], EV_READ, 3, 4);
    say(ends[0], "0123456789");
    settle();
    ends[1]->readcb = NULL;
    say(ends[0], "abcdefgh");
    SHOW(bufferevent_flush(ends[0], EV_WRITE, BEV_NORMAL));
    SHOW(input_length(ends[1]));
    SHOW(bufferevent_flush(ends[0], EV_WRITE, BEV_FLUSH));
    ends[1]->readcb = tell_read;
    tell_read(ends[1], "right");
    settle();

    say(ends[1], "unwanted");
    SHOW(bufferevent_flush(ends[0], EV_READ, BEV_FINISHED));
    settle();
    SHOW(bufferevent_flush(ends[0], EV_WRITE, BEV_FINISHED));
    settle();
    bufferevent_free(ends[0]);
    SHOW(bufferevent_pair_get_partner(ends[1]) == NULL);
    SHOW(bufferevent_flush(ends[1], EV_WRITE, BEV_FLUSH));
    say(ends[1], "to nobody");
    settle();
    SHOW(output_length(ends[1]));
    bufferevent_free(ends[1]);
    event_base_free(base);
}

SCENE(a_pair_times_out) {
    base = event_base_new();
    const struct timeval brief = {0, 2000};
    make_pair();
    bufferevent_set_timeouts(ends[0], &brief, &brief);
    SHOW(event_base_dispatch(base));
    bufferevent_enable(ends[0], EV_READ);
    SHOW(event_base_dispatch(base));
    say(ends[0], "stuck");
    bufferevent_enable(ends[0], EV_WRITE);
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
        bufferevent_setcb(ends[i], bounce, NULL, NULL, &count);
        bufferevent_enable(ends[i], EV_READ);
    }
    say(ends[0], "ball");
    run_for(2);
    SHOW(count > 10);
    free_pair_and_base();
}

OURS(the_end_of_a_pair_does_not_overtake_its_data) {
    base = event_base_new();
    make_pair();
    bufferevent_setwatermark(ends[1], EV_READ, 0, 4);
    say(ends[0], "0123456789");
    bufferevent_flush(ends[0], EV_WRITE, BEV_FINISHED);
    MUST(input_length(ends[1]) == 10);
    free_pair_and_base();
}
