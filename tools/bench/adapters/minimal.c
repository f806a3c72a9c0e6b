// The least that a C program does with libev or libevent: it makes a loop, and fires a timer. Given
// an argument, it then prints what the kernel says of its memory.

#include <stdio.h>

#ifdef MINIMAL_LIBEV
#include <ev.h>

static void note(struct ev_loop* loop, ev_timer* timer, int events) {
    (void)loop;
    *(int*)timer->data = events;
}

static void fire(void* fired) {
    struct ev_loop* loop = ev_default_loop(0);
    ev_timer timer = {.at = -1, .cb = note, .data = fired}; // Due at once.
    ev_timer_start(loop, &timer);
    ev_run(loop, 0);
    ev_loop_destroy(loop);
}
#else
#include <event2/event.h>

static void note(int fd, short events, void* fired) {
    (void)fd;
    *(int*)fired = events;
}

static void fire(void* fired) {
    struct event_base* base = event_base_new();
    event_base_once(base, -1, EV_TIMEOUT, note, fired, NULL);
    event_base_dispatch(base);
    event_base_free(base);
}
#endif

int main(int argc, char** argv) {
    (void)argv;
    int fired = 0;
    fire(&fired);
    FILE* totals = argc > 1 ? fopen("/proc/self/smaps_rollup", "r") : NULL;
    for (char line[200]; totals != NULL && fgets(line, sizeof line, totals) != NULL;) {
        fputs(line, stdout);
    }
    return fired == 0;
}
