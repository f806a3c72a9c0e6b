/* Prints all that a compiled program takes from <ev.h>. It is built against both headers. */
#include <ev.h>

#include <stddef.h>
#include <stdio.h>

/* clang-format off */
#define VALUE(name) printf("%s = %lld\n", #name, (long long)(name));
#define FLAG(name) printf("%s = %d\n", #name, !!(name));
#define FIELD(type, name) VALUE(offsetof(type, name)) VALUE(sizeof(((type*)0)->name))
#define WATCHER(type) \
    VALUE(sizeof(type)) VALUE(__alignof__(struct type)) FIELD(type, active) FIELD(type, pending) \
    FIELD(type, priority) FIELD(type, data) FIELD(type, cb)

/* NOLINTBEGIN(bugprone-sizeof-expression) */
int main(void) {
    WATCHER(ev_watcher) WATCHER(ev_idle) WATCHER(ev_prepare) WATCHER(ev_check) WATCHER(ev_fork)
    WATCHER(ev_cleanup)
    WATCHER(ev_watcher_list) FIELD(ev_watcher_list, next)
    WATCHER(ev_watcher_time) FIELD(ev_watcher_time, at)
    WATCHER(ev_io) FIELD(ev_io, next) FIELD(ev_io, fd) FIELD(ev_io, events)
    WATCHER(ev_timer) FIELD(ev_timer, at) FIELD(ev_timer, repeat)
    WATCHER(ev_periodic) FIELD(ev_periodic, at) FIELD(ev_periodic, offset)
    FIELD(ev_periodic, interval) FIELD(ev_periodic, reschedule_cb)
    WATCHER(ev_signal) FIELD(ev_signal, next) FIELD(ev_signal, signum)
    WATCHER(ev_child) FIELD(ev_child, next) FIELD(ev_child, flags) FIELD(ev_child, pid)
    FIELD(ev_child, rpid) FIELD(ev_child, rstatus)
    WATCHER(ev_stat) FIELD(ev_stat, next) FIELD(ev_stat, timer) FIELD(ev_stat, interval)
    FIELD(ev_stat, path) FIELD(ev_stat, prev) FIELD(ev_stat, attr) FIELD(ev_stat, wd)
    WATCHER(ev_embed) FIELD(ev_embed, other) FIELD(ev_embed, io) FIELD(ev_embed, prepare)
    FIELD(ev_embed, check) FIELD(ev_embed, timer) FIELD(ev_embed, periodic) FIELD(ev_embed, idle)
    FIELD(ev_embed, fork) FIELD(ev_embed, cleanup)
    WATCHER(ev_async) FIELD(ev_async, sent)
    VALUE(sizeof(union ev_any_watcher)) VALUE(sizeof(ev_tstamp)) VALUE(sizeof(ev_statdata))

    VALUE(EV_UNDEF) VALUE(EV_NONE) VALUE(EV_READ) VALUE(EV_WRITE) VALUE(EV__IOFDSET) VALUE(EV_IO)
    VALUE(EV_TIMER) VALUE(EV_TIMEOUT) VALUE(EV_PERIODIC) VALUE(EV_SIGNAL) VALUE(EV_CHILD)
    VALUE(EV_STAT) VALUE(EV_IDLE) VALUE(EV_PREPARE) VALUE(EV_CHECK) VALUE(EV_EMBED) VALUE(EV_FORK)
    VALUE(EV_CLEANUP) VALUE(EV_ASYNC) VALUE(EV_CUSTOM) VALUE(EV_ERROR)
    VALUE(EVFLAG_AUTO) VALUE(EVFLAG_NOENV) VALUE(EVFLAG_FORKCHECK) VALUE(EVFLAG_NOINOTIFY)
    VALUE(EVFLAG_NOSIGFD) VALUE(EVFLAG_SIGNALFD) VALUE(EVFLAG_NOSIGMASK) VALUE(EVFLAG_NOTIMERFD)
    VALUE(EVBACKEND_SELECT) VALUE(EVBACKEND_POLL) VALUE(EVBACKEND_EPOLL) VALUE(EVBACKEND_KQUEUE)
    VALUE(EVBACKEND_DEVPOLL) VALUE(EVBACKEND_PORT) VALUE(EVBACKEND_LINUXAIO)
    VALUE(EVBACKEND_IOURING) VALUE(EVBACKEND_ALL) VALUE(EVBACKEND_MASK)
    VALUE(EVRUN_NOWAIT) VALUE(EVRUN_ONCE) VALUE(EVBREAK_CANCEL) VALUE(EVBREAK_ONE)
    VALUE(EVBREAK_ALL) VALUE(EVLOOP_NONBLOCK) VALUE(EVLOOP_ONESHOT) VALUE(EVUNLOOP_CANCEL)
    VALUE(EVUNLOOP_ONE) VALUE(EVUNLOOP_ALL)
    VALUE(EV_VERSION_MAJOR) VALUE(EV_VERSION_MINOR) VALUE(EV_MINPRI) VALUE(EV_MAXPRI)

    FLAG(EV_COMPAT3) FLAG(EV_MULTIPLICITY) FLAG(EV_PROTOTYPES) FLAG(EV_FEATURE_API)
    FLAG(EV_FEATURE_CONFIG) FLAG(EV_FEATURE_WATCHERS) FLAG(EV_ASYNC_ENABLE) FLAG(EV_CHECK_ENABLE)
    FLAG(EV_CHILD_ENABLE) FLAG(EV_CLEANUP_ENABLE) FLAG(EV_EMBED_ENABLE) FLAG(EV_FORK_ENABLE)
    FLAG(EV_IDLE_ENABLE) FLAG(EV_PERIODIC_ENABLE) FLAG(EV_PREPARE_ENABLE) FLAG(EV_SIGNAL_ENABLE)
    FLAG(EV_STAT_ENABLE) FLAG(EV_WALK_ENABLE)

    ev_io io;
    ev_io_init(&io, 0, 5, EV_READ);
    ev_io_modify(&io, EV_WRITE);
    VALUE(io.fd) VALUE(io.events) VALUE(ev_is_active(&io)) VALUE(ev_priority(&io))
    ev_child child;
    ev_child_init(&child, 0, 9, 4);
    VALUE(child.pid) VALUE(child.flags)
    ev_stat path;
    ev_stat_init(&path, 0, "path", 3);
    VALUE(path.interval) VALUE(path.wd)
    return 0;
}
/* NOLINTEND(bugprone-sizeof-expression) */
