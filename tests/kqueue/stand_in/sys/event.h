/* The <sys/event.h> of the kqueue stand-in. It has FreeBSD's types and numbers, or with
 * STAND_IN_OLD_NETBSD those of NetBSD before version 10. Neither has EVFILT_USER. */
#ifndef EVLOOM_STAND_IN_SYS_EVENT_H
#define EVLOOM_STAND_IN_SYS_EVENT_H

#include <stdint.h>
#include <time.h>

#ifdef STAND_IN_OLD_NETBSD

struct kevent {
    uintptr_t ident;
    uint32_t filter;
    uint32_t flags;
    uint32_t fflags;
    int64_t data;
    intptr_t udata;
};

#define EVFILT_READ 0U
#define EVFILT_WRITE 1U
#define EVFILT_TIMER 6U

#else

struct kevent {
    uintptr_t ident;
    short filter;
    unsigned short flags;
    unsigned int fflags;
    int64_t data;
    void* udata;
    uint64_t ext[4];
};

#define EVFILT_READ (-1)
#define EVFILT_WRITE (-2)
#define EVFILT_TIMER (-7)
#define NOTE_USECONDS 0x0004

#endif

#define EV_ADD 0x0001
#define EV_DELETE 0x0002
#define EV_ENABLE 0x0004
#define EV_DISABLE 0x0008
#define EV_ONESHOT 0x0010
#define EV_CLEAR 0x0020
#define EV_RECEIPT 0x0040
#define EV_ERROR 0x4000
#define EV_EOF 0x8000

/* macOS has this in <fcntl.h>. */
#define F_GETPATH 50

/* The function shares its name with the structure. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
extern "C" {
int kqueue(void);
int kevent(int kq, const struct kevent* changes, int change_count, struct kevent* events, int room,
           const struct timespec* timeout);
}
#pragma GCC diagnostic pop

#endif
