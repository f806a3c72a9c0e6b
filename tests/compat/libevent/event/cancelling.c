/* Threads that are cancelled inside the library. */
#include "tracing.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/thread.h>

#include <pthread.h>

static void expect_cancelled(pthread_t thread) {
    void* result = NULL;
    MUST(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
}

static void run_until_cancelled(void* (*body)(void*), void* argument) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, body, argument) == 0);
    expect_cancelled(thread);
}

static void* dispatch(void* base) {
    event_base_loop(base, EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

OURS(a_waiting_loop_can_be_cancelled) {
    evthread_use_pthreads();
    struct event_base* base = event_base_new();
    struct event* far = evtimer_new(base, trace, "never");
    for (int timed = 0; timed < 2; ++timed) {
        pthread_t thread;
        MUST(pthread_create(&thread, NULL, dispatch, base) == 0);
        usleep(3000);
        pthread_cancel(thread);
        expect_cancelled(thread);
        event_add(far, IN_AN_HOUR);
    }
    event_add(far, AT_ONCE);
    MUST(event_base_dispatch(base) == 1);
    event_free(far);
    event_base_free(base);
}

static int cancelled_ends[2];

static void* write_out(void* buffer) {
    pthread_cancel(pthread_self());
    evbuffer_write(buffer, cancelled_ends[1]);
    pthread_testcancel();
    return NULL;
}

static void* pull_up(void* buffer) {
    pthread_cancel(pthread_self());
    evbuffer_pullup(buffer, -1);
    pthread_testcancel();
    return NULL;
}

static void* drain_and_warn(void* buffer) {
    pthread_cancel(pthread_self());
    evbuffer_drain(buffer, evbuffer_get_length(buffer));
    evutil_make_socket_nonblocking(-1);
    pthread_testcancel();
    return NULL;
}

static void write_and_cancel(int fd, short what, void* stream) {
    (void)fd;
    (void)what;
    bufferevent_write(stream, "x", 1);
    pthread_cancel(pthread_self());
}

OURS(cancelling_never_ends_the_process) {
    evthread_use_pthreads();
    struct evbuffer* buffer = evbuffer_new();
    evbuffer_enable_locking(buffer, NULL);
    evbuffer_add(buffer, "x", 1);
    MUST(pipe(cancelled_ends) == 0);
    run_until_cancelled(write_out, buffer);
    make_sockets(cancelled_ends);
    run_until_cancelled(write_out, buffer);

    FILE* file = tmpfile();
    MUST(write(fileno(file), "bytes", 5) == 5);
    MUST(evbuffer_add_file(buffer, dup(fileno(file)), 0, 5) == 0);
    fclose(file);
    run_until_cancelled(pull_up, buffer);
    run_until_cancelled(drain_and_warn, buffer);
    MUST(evbuffer_get_length(buffer) == 0);
    evbuffer_free(buffer);

    struct event_base* base = event_base_new();
    struct bufferevent* stream = bufferevent_socket_new(base, cancelled_ends[1], 0);
    event_base_once(base, -1, EV_TIMEOUT, write_and_cancel, stream, NULL);
    run_until_cancelled(dispatch, base);
    bufferevent_free(stream);
    event_base_free(base);
}
