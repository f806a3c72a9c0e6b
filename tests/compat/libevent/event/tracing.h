/* What the scenes about events share. */
#ifndef TRACING_H
#define TRACING_H

#include "scenes.h"

#include <event2/event_struct.h>

#define MILLISECONDS(count) (&(const struct timeval){(count) / 1000, (count) % 1000 * 1000L})
#define AT_ONCE MILLISECONDS(0)
#define IN_AN_HOUR MILLISECONDS(3600000)
#define ALL_KINDS (EV_TIMEOUT | EV_READ | EV_WRITE | EV_SIGNAL | EV_CLOSED)

/* Callbacks that print their argument, which is a name, and the flags. */
static inline void trace(int fd, short what, void* name) {
    (void)fd;
    printf("%s got %#x\n", (const char*)name, (unsigned)what);
}

static inline void trace_and_read(int fd, short what, void* name) {
    char byte = 0;
    trace(fd, what, name);
    MUST(!(what & EV_READ) || read(fd, &byte, 1) == 1);
}

/* Counts its calls in the int that it is given. */
static inline void count_call(int fd, short what, void* calls) {
    (void)fd;
    (void)what;
    ++*(int*)calls;
}

static inline void put_byte(int fd) {
    MUST(write(fd, "x", 1) == 1);
}

static inline int step(struct event_base* base) {
    return event_base_loop(base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
}

static inline void show_state(const char* name, const struct event* ev) {
    printf("%s: pending %#x, flags %#x\n", name, (unsigned)event_pending(ev, ALL_KINDS, NULL),
           (unsigned)ev->ev_evcallback.evcb_flags);
}

static inline void trace_log(int severity, const char* message) {
    printf("logged with severity %d, empty %d\n", severity, *message == '\0');
}

static inline int on_method(struct event_base* base, const char* method) {
    return strcmp(event_base_get_method(base), method) == 0;
}

#endif
