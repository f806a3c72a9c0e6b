/* Bufferevents over descriptors, and what all kinds have in common. */
#include "stage.h"

#include <event2/bufferevent_compat.h>
#include <event2/event_compat.h>

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

static void show_pending(struct bufferevent* bev) {
    printf("pending: %d %d\n", event_pending(&bev->ev_read, EV_READ | EV_TIMEOUT, NULL),
           event_pending(&bev->ev_write, EV_WRITE, NULL));
}

SCENE(a_new_bufferevent_and_its_fields) {
    base = event_base_new();
    event_base_priority_init(base, 5);
    SHOW(bufferevent_socket_new(base, -1, BEV_OPT_UNLOCK_CALLBACKS) == NULL);
    SHOW(bufferevent_socket_new(base, -1, BEV_OPT_THREADSAFE) == NULL);
    int peer;
    struct bufferevent* bev = telling(with_peer(&peer, 0), "bev");
    const int fd = bufferevent_getfd(bev);
    SHOW(bev->enabled);
    SHOW(bufferevent_get_base(bev) == base && bev->ev_base == base);
    SHOW(bev->input == bufferevent_get_input(bev) && bev->output == bufferevent_get_output(bev));
    SHOW(event_get_fd(&bev->ev_read) == fd && event_get_fd(&bev->ev_write) == fd);
    SHOW(event_get_events(&bev->ev_read));
    SHOW(event_get_events(&bev->ev_write));
    SHOW(bufferevent_get_underlying(bev) == NULL && bufferevent_pair_get_partner(bev) == NULL);
    SHOW(bufferevent_flush(bev, EV_READ | EV_WRITE, BEV_FINISHED));
    SHOW(evbuffer_add(bev->input, "x", 1));
    show_pending(bev);
    SHOW(event_base_dispatch(base));

    bufferevent_data_cb on_read;
    bufferevent_event_cb on_event;
    void* argument;
    bufferevent_getcb(bev, &on_read, NULL, &on_event, &argument);
    SHOW(on_read == tell_read && on_event == tell_event && argument == bev->cbarg);

    size_t low = 9;
    size_t high = 9;
    bufferevent_setwatermark(bev, EV_WRITE, 3, 7);
    SHOW(bufferevent_getwatermark(bev, EV_READ | EV_WRITE, &low, &high));
    SHOW(bufferevent_getwatermark(bev, EV_WRITE, &low, NULL));
    SHOW(bufferevent_getwatermark(bev, EV_READ, NULL, &high));
    printf("%zu %zu %zu\n", low, high, bev->wm_write.high);

    say(bev, "kept");
    show_pending(bev);
    SHOW(evbuffer_drain(bev->output, 1));
    SHOW(bufferevent_get_priority(bev));
    SHOW(bufferevent_priority_set(bev, 5));
    SHOW(bufferevent_priority_set(bev, 1));
    SHOW(bufferevent_get_priority(bev));
    settle();
    show_arrived(peer);
    SHOW(bufferevent_setfd(bev, fd));
    SHOW(bufferevent_get_priority(bev));
    bufferevent_free(bev);
    event_base_free(base);
}

SCENE(reads_writes_and_outlives_the_end) {
    signal(SIGPIPE, SIG_IGN);
    base = event_base_new();
    int peer;
    struct bufferevent* bev = telling(with_peer(&peer, 0), "bev");
    send_text(peer, "unread");
    say(bev, "one ");
    struct evbuffer* more = evbuffer_new();
    evbuffer_add(more, "two", 3);
    SHOW(bufferevent_write_buffer(bev, more));
    show_arrived(peer);
    settle();
    show_arrived(peer);
    show_pending(bev);

    puts("enabling asks for the write callback");
    SHOW(bufferevent_enable(bev, EV_WRITE));
    settle();
    SHOW(bufferevent_enable(bev, EV_READ));
    settle();
    say(bev, "held");
    SHOW(bufferevent_disable(bev, EV_WRITE));
    settle();
    show_arrived(peer);

    bev->readcb = tell_length;
    send_text(peer, "last");
    shutdown(peer, SHUT_WR);
    settle();
    SHOW(bufferevent_read_buffer(bev, more));
    SHOW(evbuffer_get_length(more));
    bufferevent_enable(bev, EV_READ);
    settle();
    bufferevent_enable(bev, EV_WRITE);
    settle();
    show_arrived(peer);
    close(peer);
    say(bev, "too late");
    settle();
    SHOW(output_length(bev));

    puts("another socket");
    int ends[2];
    make_sockets(ends);
    close(bufferevent_getfd(bev));
    SHOW(bufferevent_setfd(bev, ends[0]));
    SHOW(evbuffer_drain(bev->output, 4));
    bufferevent_enable(bev, EV_READ | EV_WRITE);
    settle();
    SHOW(bufferevent_setfd(bev, -1));
    show_pending(bev);
    SHOW(bufferevent_setfd(bev, ends[0]));
    settle();
    puts("the peer leaves data unread");
    close(ends[1]);
    settle();
    evbuffer_free(more);
    bufferevent_free(bev);
    event_base_free(base);
}

SCENE(watermarks) {
    base = event_base_new();
    int peer;
    struct bufferevent* bev = with_peer(&peer, 0);
    bufferevent_setcb(bev, tell_length, tell_write, tell_event, "bev");
    bufferevent_setwatermark(bev, EV_READ, 4, 0);
    bufferevent_enable(bev, EV_READ);
    send_text(peer, "abc");
    settle();
    send_text(peer, "de");
    settle();

    bev->readcb = NULL;
    bufferevent_setwatermark(bev, EV_READ, 0, 8);
    send_text(peer, "fghijklmnopqrstuvwxyz");
    settle();
    tell_length(bev, "bev");
    show_pending(bev);
    SHOW(bufferevent_get_enabled(bev));
    evbuffer_drain(bev->input, 3);
    show_pending(bev);
    bev->readcb = tell_read;
    settle();

    bufferevent_set_max_single_write(bev, 4);
    bufferevent_setwatermark(bev, EV_WRITE, 5, 0);
    say(bev, "0123456789abc");
    settle();
    show_arrived(peer);
    bufferevent_free(bev);
    event_base_free(base);
}

static void read_at_third_call(struct bufferevent* bev, void* calls) {
    if (++*(int*)calls % 3 == 0) {
        tell_read(bev, "bev");
    }
}

SCENE(a_full_input_is_offered_again) {
    base = event_base_new();
    for (int options = 0; options <= BEV_OPT_DEFER_CALLBACKS; options += BEV_OPT_DEFER_CALLBACKS) {
        int peer;
        int calls = 0;
        struct bufferevent* bev = with_peer(&peer, options);
        bufferevent_setcb(bev, read_at_third_call, NULL, NULL, &calls);
        bufferevent_setwatermark(bev, EV_READ, 0, 4);
        bufferevent_enable(bev, EV_READ);
        send_text(peer, "abcdefgh");
        RUN_UNTIL(calls == 6)
        settle();
        SHOW(calls);
        bufferevent_free(bev);
    }
    event_base_free(base);
}

static void count_call(struct bufferevent* bev, void* calls) {
    (void)bev;
    ++*(int*)calls;
}

OURS(a_full_input_does_not_spin) {
    base = event_base_new();
    int peer;
    int calls = 0;
    struct bufferevent* bev = with_peer(&peer, 0);
    bufferevent_setcb(bev, count_call, NULL, NULL, &calls);
    bufferevent_setwatermark(bev, EV_READ, 0, 4);
    bufferevent_enable(bev, EV_READ);
    send_text(peer, "abcdefgh");
    const double start = steady_time();
    run_for(25);
    MUST(calls >= 1 && calls <= 2 + (steady_time() - start) * 200);
    bufferevent_free(bev);
    event_base_free(base);
}

SCENE(timeouts) {
    base = event_base_new();
    const struct timeval brief = {0, 2000};
    const struct timeval hour = {3600, 0};
    int peer;
    struct bufferevent* bev = with_peer(&peer, 0);
    bufferevent_setcb(bev, tell_read, NULL, tell_event, "bev");
    SHOW(bufferevent_set_timeouts(bev, &brief, &brief));
    puts("none runs while there is nothing to do");
    SHOW(event_base_dispatch(base));
    bufferevent_enable(bev, EV_READ);
    SHOW(event_base_dispatch(base));

    bufferevent_set_timeouts(bev, &hour, NULL);
    bufferevent_enable(bev, EV_READ);
    show_pending(bev);
    bufferevent_set_timeouts(bev, NULL, NULL);
    show_pending(bev);
    bufferevent_set_timeouts(bev, &brief, NULL);
    SHOW(event_base_dispatch(base));

    puts("a peer that does not read");
    add_pattern(bev->output, 0, 2 << 20);
    bufferevent_set_timeouts(bev, NULL, &brief);
    SHOW(event_base_dispatch(base));
    SHOW(output_length(bev) > 0);

    puts("no descriptor");
    struct bufferevent* bare = telling(bufferevent_socket_new(base, -1, 0), "bare");
    bufferevent_set_timeouts(bare, NULL, &brief);
    say(bare, "x");
    SHOW(event_base_dispatch(base));
    bufferevent_free(bare);
    bufferevent_free(bev);
    event_base_free(base);
}

SCENE(triggers_and_deferred_callbacks) {
    base = event_base_new();
    for (int options = 0; options <= BEV_OPT_DEFER_CALLBACKS; options += BEV_OPT_DEFER_CALLBACKS) {
        int peer;
        struct bufferevent* bev = telling(with_peer(&peer, options), "bev");
        bufferevent_setwatermark(bev, EV_READ, 1, 0);
        bufferevent_trigger(bev, EV_READ | EV_WRITE, 0);
        puts("triggered");
        settle();
        errno = EIO;
        bufferevent_trigger_event(bev, BEV_EVENT_ERROR, BEV_TRIG_DEFER_CALLBACKS);
        bufferevent_trigger(bev, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
        bufferevent_trigger(bev, EV_READ, BEV_TRIG_DEFER_CALLBACKS | BEV_TRIG_IGNORE_WATERMARKS);
        errno = EPERM;
        bufferevent_trigger_event(bev, BEV_EVENT_CONNECTED | BEV_EVENT_EOF,
                                  BEV_TRIG_DEFER_CALLBACKS);
        bufferevent_trigger_event(bev, BEV_EVENT_TIMEOUT, 0);
        puts("triggered");
        errno = 0;
        settle();
        bufferevent_enable(bev, EV_READ);
        send_text(peer, "data");
        close(peer);
        settle();
        bufferevent_trigger(bev, EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
        bufferevent_free(bev);
        settle();
    }
    event_base_free(base);
}

static void free_and_look(struct bufferevent* bev, void* name) {
    bufferevent_free(bev);
    tell_length(bev, name);
    SHOW(bev->readcb == NULL && is_open(bufferevent_getfd(bev)));
}

static void tell_cleanup(const void* data, size_t size, void* argument) {
    (void)argument;
    printf("released %.*s\n", (int)size, (const char*)data);
}

SCENE(references_and_freeing) {
    base = event_base_new();
    int peer;
    struct bufferevent* bev = with_peer(&peer, 0);
    bufferevent_setcb(bev, free_and_look, NULL, NULL, "bev");
    bufferevent_enable(bev, EV_READ);
    send_text(peer, "data");
    SHOW(event_base_dispatch(base));
    show_arrived(peer);

    puts("a reference keeps it writing");
    bev = telling(with_peer(&peer, 0), "bev");
    bufferevent_incref(bev);
    bufferevent_incref(bev);
    say(bev, "still");
    bufferevent_free(bev);
    settle();
    show_arrived(peer);
    SHOW(bufferevent_decref(bev));
    bufferevent_lock(bev);
    bufferevent_unlock(bev);
    say(bev, "dropped");
    SHOW(bufferevent_decref(bev));
    show_arrived(peer);
    settle();
    show_arrived(peer);

    puts("the base finishes what is freed before it");
    bev = with_peer(&peer, 0);
    struct bufferevent* borrower = bufferevent_socket_new(base, peer, 0);
    evbuffer_add_reference(bev->output, "text", 4, tell_cleanup, NULL);
    bufferevent_free(bev);
    bufferevent_free(borrower);
    puts("freed");
    event_base_free(base);
    show_arrived(peer);
}

OURS(a_deferred_callback_does_not_keep_it_past_its_base) {
    base = event_base_new();
    int peer;
    struct bufferevent* bev = telling(with_peer(&peer, BEV_OPT_DEFER_CALLBACKS), "bev");
    const int fd = bufferevent_getfd(bev);
    bufferevent_trigger(bev, EV_WRITE, 0);
    bufferevent_free(bev);
    event_base_free(base);
    MUST(!is_open(fd));
    bufferevent_free(bufferevent_new(peer, NULL, NULL, NULL, NULL));
}

SCENE(the_calls_of_libevent_1) {
    struct event_base* first = event_init();
    base = event_base_new();
    int ends[2];
    MUST(pipe(ends) == 0);
    struct bufferevent* reader = bufferevent_new(ends[0], tell_read, NULL, tell_event, "reader");
    struct bufferevent* writer = bufferevent_new(ends[1], NULL, NULL, tell_event, "writer");
    SHOW(bufferevent_get_base(reader) == NULL);
    SHOW(event_get_base(&reader->ev_read) == first);
    SHOW(bufferevent_base_set(base, reader));
    SHOW(bufferevent_get_base(reader) == base);
    bufferevent_settimeout(reader, 3600, 0);
    SHOW(reader->timeout_read.tv_sec);
    bufferevent_enable(reader, EV_READ);
    show_pending(reader);
    say(writer, "through a pipe");
    SHOW(event_dispatch());
    bufferevent_free(writer);
    close(ends[1]);
    SHOW(event_base_dispatch(base));
    bufferevent_free(reader);
    event_base_free(base);
    event_base_free(first);
}

static void tell_change(struct evbuffer* buffer, const struct evbuffer_cb_info* info, void* name) {
    (void)buffer;
    printf("%s: %zu +%zu -%zu\n", (const char*)name, info->orig_size, info->n_added,
           info->n_deleted);
}

SCENE(callbacks_of_its_buffers_and_files) {
    base = event_base_new();
    int peer;
    struct bufferevent* bev = telling(with_peer(&peer, 0), "bev");
    evbuffer_add_cb(bev->input, tell_change, "input");
    evbuffer_add_cb(bev->output, tell_change, "output");
    bufferevent_enable(bev, EV_READ);
    send_text(peer, "question");
    settle();
    FILE* file = tmpfile();
    send_text(fileno(file), "from a file");
    SHOW(evbuffer_add_file(bev->output, dup(fileno(file)), 0, 11));
    fclose(file);
    settle();
    show_arrived(peer);
    bufferevent_free(bev);
    event_base_free(base);
}

enum { bulk = 1 << 20 };

static void refill(struct bufferevent* bev, void* position) {
    size_t* next = position;
    if (*next < bulk) {
        const size_t count = 1 + random_below(40000);
        add_pattern(bev->output, *next, count);
        *next += count;
    }
}

/* A write that did not wait for the kernel, or was too large, would block for good. */
SCENE(bulk_data_even_through_blocking_sockets) {
    base = event_base_new();
    for (int blocking = 0; blocking < 2; ++blocking) {
        int peer;
        size_t sent = bulk / 2;
        size_t received = 0;
        struct bufferevent* writer = with_peer(&peer, 0);
        struct bufferevent* reader = bufferevent_socket_new(base, peer, BEV_OPT_CLOSE_ON_FREE);
        if (blocking) {
            fcntl(peer, F_SETFL, 0);
            fcntl(bufferevent_getfd(writer), F_SETFL, 0);
        }
        bufferevent_setcb(writer, NULL, refill, NULL, &sent);
        bufferevent_setcb(reader, check_pattern, NULL, NULL, &received);
        bufferevent_enable(reader, EV_READ);
        add_pattern(writer->output, 0, sent);
        RUN_UNTIL(sent >= bulk && received == sent)
        SHOW(received);
        bufferevent_free(writer);
        bufferevent_free(reader);
    }
    event_base_free(base);
}

static void write_again(struct bufferevent* bev, void* calls) {
    MUST(++*(int*)calls < 10);
    say(bev, "x");
}

SCENE(a_write_callback_that_refills_is_called_once_an_iteration) {
    base = event_base_new();
    int peer;
    int calls = 0;
    struct bufferevent* bev = with_peer(&peer, 0);
    bufferevent_setcb(bev, NULL, write_again, NULL, &calls);
    say(bev, "x");
    for (int i = 0; i < 3; ++i) {
        event_base_loop(base, EVLOOP_ONCE);
        SHOW(calls);
    }
    bufferevent_free(bev);
    event_base_free(base);
}

static void expect_broken_pipe(struct bufferevent* bev, short what, void* count) {
    MUST(errno == EPIPE && what == (BEV_EVENT_WRITING | BEV_EVENT_ERROR));
    ++*(int*)count;
    bufferevent_free(bev);
}

OURS(no_write_raises_sigpipe) {
    signal(SIGPIPE, SIG_DFL);
    base = event_base_new();
    int broken = 0;
    for (int kind = 0; kind < 3; ++kind) {
        int ends[2];
        kind == 0 ? MUST(pipe(ends) == 0) : make_sockets(ends);
        close(ends[0]);
        struct bufferevent* bev = bufferevent_socket_new(base, ends[1], BEV_OPT_CLOSE_ON_FREE);
        bufferevent_setcb(bev, NULL, NULL, expect_broken_pipe, &broken);
        if (kind == 2) {
            MUST(evbuffer_add_file(bev->output, open("/proc/self/exe", O_RDONLY), 0, 9000) == 0);
        }
        say(bev, "to nobody");
        event_base_dispatch(base);
    }
    MUST(broken == 3);
    event_base_free(base);
}
