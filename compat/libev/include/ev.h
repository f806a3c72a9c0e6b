/* The interface of libev 4.33, as evloom's libev.so.4 provides it. Valid C99 and C++.
 *
 * Names, layouts and values are those of libev in its default configuration, so a program may be
 * compiled against either header and run on either library. libev's manual, ev(3), describes the
 * interface in full; evloom's docs/libev.md lists where the two libraries differ.
 */
#ifndef EV_H_ /* libev's own guard, so that ev++.h does not bring in a second ev.h */
#define EV_H_

/* Programs count on getting these three. */
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#define EV_VERSION_MAJOR 4
#define EV_VERSION_MINOR 33

/* ---- Configuration ------------------------------------------------------------------------- */

/* Define this as 0 to drop the names of libev 3, which makes `ev_loop` a type name. */
#ifndef EV_COMPAT3
#define EV_COMPAT3 1
#endif

#if defined(EV_COMMON) || defined(EV_CB_DECLARE) || defined(EV_TSTAMP_T) ||                        \
    (defined(EV_MULTIPLICITY) && !EV_MULTIPLICITY)
#error "EV_COMMON, EV_CB_DECLARE, EV_TSTAMP_T and EV_MULTIPLICITY cannot change a shared library"
#endif

/* The rest is fixed by the library, and is here for programs that test it. */
#ifndef EV_MULTIPLICITY
#define EV_MULTIPLICITY 1
#endif
#define EV_MINPRI (-2)
#define EV_MAXPRI 2
#define EV_PROTOTYPES 1

#define EV_FEATURES 0x7f
#define EV_FEATURE_CODE 0x01
#define EV_FEATURE_DATA 0x02
#define EV_FEATURE_CONFIG 0x04
#define EV_FEATURE_API 0x08
#define EV_FEATURE_WATCHERS 0x10
#define EV_FEATURE_BACKENDS 0x20
#define EV_FEATURE_OS 0x40

#define EV_ASYNC_ENABLE 1
#define EV_CHECK_ENABLE 1
#define EV_CHILD_ENABLE 1
#define EV_CLEANUP_ENABLE 1
#define EV_EMBED_ENABLE 1
#define EV_FORK_ENABLE 1
#define EV_IDLE_ENABLE 1
#define EV_IO_ENABLE 1
#define EV_PERIODIC_ENABLE 1
#define EV_PREPARE_ENABLE 1
#define EV_SIGNAL_ENABLE 1
#define EV_STAT_ENABLE 1
#define EV_WALK_ENABLE 0

#define EV_TSTAMP_T double
#ifndef EV_ATOMIC_T
#define EV_ATOMIC_T volatile sig_atomic_t
#endif

#define EV_INLINE static __inline__
#define EV_API_DECL extern __attribute__((visibility("default")))

#ifdef __cplusplus
#define EV_CPP(text) text
#else
#define EV_CPP(text)
#endif

#ifndef EV_NOEXCEPT
#if defined(__cplusplus) && __cplusplus >= 201103L
#define EV_NOEXCEPT noexcept
#else
#define EV_NOEXCEPT
#endif
#endif
#define EV_THROW EV_NOEXCEPT

/* The loop as a parameter (P) and as an argument (A). A trailing underscore adds a comma. */
#define EV_P struct ev_loop* loop
#define EV_P_ EV_P,
#define EV_A loop
#define EV_A_ EV_A,
/* The default loop: made if need be, or unchecked (UC) and then possibly null. */
#define EV_DEFAULT ev_default_loop(0)
#define EV_DEFAULT_ EV_DEFAULT,
#define EV_DEFAULT_UC ev_default_loop_uc_()
#define EV_DEFAULT_UC_ EV_DEFAULT_UC,

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Constants ----------------------------------------------------------------------------- */

/* What a callback is told in `revents`. */
enum {
    EV_UNDEF = -1,
    EV_NONE = 0,
    EV_READ = 0x01,
    EV_WRITE = 0x02,
    EV_IO = EV_READ,
    /* Not an event: ev_io_set() notes with it that the descriptor may be another file now. */
    EV__IOFDSET = 0x80,
    EV_TIMER = 0x100,
#if EV_COMPAT3
    EV_TIMEOUT = EV_TIMER,
#endif
    EV_PERIODIC = 0x200,
    EV_SIGNAL = 0x400,
    EV_CHILD = 0x800,
    EV_STAT = 0x1000,
    EV_IDLE = 0x2000,
    EV_PREPARE = 0x4000,
    EV_CHECK = 0x8000,
    EV_EMBED = 0x10000,
    EV_FORK = 0x20000,
    EV_CLEANUP = 0x40000,
    EV_ASYNC = 0x80000,
    /* Free for ev_feed_event(). */
    EV_CUSTOM = 0x1000000,
    /* The watcher could not be started or kept, and is stopped. */
    EV_ERROR = -0x7fffffff - 1
};

/* For ev_default_loop() and ev_loop_new(), together with any of the backends below. */
enum {
    EVFLAG_AUTO = 0U,
#if EV_COMPAT3
    EVFLAG_NOSIGFD = 0U,
#endif
    EVFLAG_NOINOTIFY = 0x100000U, /* ev_stat only polls */
    EVFLAG_SIGNALFD = 0x200000U,  /* watched signals arrive even if they were blocked */
    EVFLAG_NOSIGMASK = 0x400000U, /* changes nothing: only the flag above touches the mask */
    EVFLAG_NOTIMERFD = 0x800000U, /* look for steps of the wall clock once a second */
    EVFLAG_NOENV = 0x1000000U,    /* ignore LIBEV_FLAGS */
    EVFLAG_FORKCHECK = 0x2000000U /* notice even forks that bypass the C library's handlers */
};

enum {
    EVBACKEND_SELECT = 0x01U,
    EVBACKEND_POLL = 0x02U,
    EVBACKEND_EPOLL = 0x04U,
    EVBACKEND_KQUEUE = 0x08U,
    EVBACKEND_DEVPOLL = 0x10U,
    EVBACKEND_PORT = 0x20U,
    EVBACKEND_LINUXAIO = 0x40U,
    EVBACKEND_IOURING = 0x80U,
    EVBACKEND_ALL = 0xffU,
    /* The bits of the flags that are set aside for backends. */
    EVBACKEND_MASK = 0xffffU
};

/* For ev_run(): one iteration that does not wait, or one that may. */
enum { EVRUN_NOWAIT = 1, EVRUN_ONCE = 2 };

/* For ev_break(): take a break back, leave the innermost run, or leave all. */
enum { EVBREAK_CANCEL = 0, EVBREAK_ONE = 1, EVBREAK_ALL = 2 };

/* ---- Watchers ------------------------------------------------------------------------------ */

/* Seconds: a length of time, or a time since 1970. */
typedef EV_TSTAMP_T ev_tstamp;
typedef struct stat ev_statdata;

struct ev_loop;

#define EV_COMMON void* data;
#define EV_DECL_PRIORITY int priority;
#define EV_CB_DECLARE(type) void (*cb)(EV_P_ struct type * w, int revents);
#define EV_CB_INVOKE(watcher, revents) (watcher)->cb(EV_A_(watcher), (revents))
#define EV_CB(type, name) void name(EV_P_ struct ev_##type* w, int revents)

/* How every watcher begins. `data` is the program's; the macros below reach the others. */
#define EV_WATCHER(type)                                                                           \
    int active;                                                                                    \
    int pending;                                                                                   \
    EV_DECL_PRIORITY EV_COMMON EV_CB_DECLARE(type)
/* `next` and `at` belong to the library. */
#define EV_WATCHER_LIST(type) EV_WATCHER(type) struct ev_watcher_list* next;
#define EV_WATCHER_TIME(type) EV_WATCHER(type) ev_tstamp at;

/* clang-format off */

/* A pointer to any watcher may be used as a pointer to this. */
typedef struct __attribute__((may_alias)) ev_watcher { EV_WATCHER(ev_watcher) } ev_watcher;
typedef struct ev_watcher_list { EV_WATCHER_LIST(ev_watcher_list) } ev_watcher_list;
typedef struct ev_watcher_time { EV_WATCHER_TIME(ev_watcher_time) } ev_watcher_time;

/* Called when nothing of the same or a higher priority is pending. */
typedef struct ev_idle { EV_WATCHER(ev_idle) } ev_idle;
/* Called before and after each wait. */
typedef struct ev_prepare { EV_WATCHER(ev_prepare) } ev_prepare;
typedef struct ev_check { EV_WATCHER(ev_check) } ev_check;
/* Called in a forked child, before its loop first waits. */
typedef struct ev_fork { EV_WATCHER(ev_fork) } ev_fork;
/* Called by ev_loop_destroy(). It does not keep the loop running. */
typedef struct ev_cleanup { EV_WATCHER(ev_cleanup) } ev_cleanup;

/* clang-format on */

/* Called in each iteration while a descriptor is readable or writable. */
typedef struct ev_io {
    EV_WATCHER_LIST(ev_io)
    int fd;
    int events;
} ev_io;

/* Called some time after ev_now(), whatever happens to the wall clock. */
typedef struct ev_timer {
    EV_WATCHER_TIME(ev_timer)
    ev_tstamp repeat; /* may be written at any time */
} ev_timer;

/* Called at times on the wall clock: those that `reschedule_cb` returns, or else `offset` plus any
 * multiple of `interval`, or else once at `offset`. All three may be written at any time. */
typedef struct ev_periodic {
    EV_WATCHER_TIME(ev_periodic)
    ev_tstamp offset;
    ev_tstamp interval;
    ev_tstamp (*reschedule_cb)(struct ev_periodic* w, ev_tstamp now) EV_NOEXCEPT;
} ev_periodic;

/* Called from the loop after a signal has arrived, once for any number of arrivals. */
typedef struct ev_signal {
    EV_WATCHER_LIST(ev_signal)
    int signum;
} ev_signal;

/* Called when a child process ends. It stays active afterwards. */
typedef struct ev_child {
    EV_WATCHER_LIST(ev_child)
    int flags;   /* 1 to hear of stops and continuations too */
    int pid;     /* 0 for any child */
    int rpid;    /* the child that this call is about */
    int rstatus; /* as from waitpid() */
} ev_child;

/* Called when the attributes of a path change. A missing file has st_nlink 0. */
typedef struct ev_stat {
    EV_WATCHER_LIST(ev_stat)
    ev_timer timer; /* private */
    ev_tstamp interval;
    const char* path;
    ev_statdata prev;
    ev_statdata attr;
    int wd; /* private */
} ev_stat;

/* Called when the loop `other` has work. Without a callback, that work is simply done. */
typedef struct ev_embed {
    EV_WATCHER(ev_embed)
    struct ev_loop* other;
    /* The rest is private. */
    ev_io io;
    ev_prepare prepare;
    ev_check check;
    ev_timer timer;
    ev_periodic periodic;
    ev_idle idle;
    ev_fork fork;
    ev_cleanup cleanup;
} ev_embed;

/* Called after ev_async_send(), once for any number of sends. */
typedef struct ev_async {
    EV_WATCHER(ev_async)
    EV_ATOMIC_T sent;
} ev_async;

union ev_any_watcher {
    struct ev_watcher w;
    struct ev_watcher_list wl;
    struct ev_async async;
    struct ev_check check;
    struct ev_child child;
    struct ev_cleanup cleanup;
    struct ev_embed embed;
    struct ev_fork fork;
    struct ev_idle idle;
    struct ev_io io;
    struct ev_periodic periodic;
    struct ev_prepare prepare;
    struct ev_signal signal;
    struct ev_stat stat;
    struct ev_timer timer;
};

/* ---- Reading and setting up watchers ------------------------------------------------------- */

#define EV_ANY_(w) ((ev_watcher*)(void*)(w))

#define ev_is_active(w) (+EV_ANY_(w)->active)
#define ev_is_pending(w) (+EV_ANY_(w)->pending)
#define ev_priority(w) (+EV_ANY_(w)->priority)
#define ev_cb(w) ((w)->cb)
#define ev_cb_(w) ((w)->cb)
#define ev_periodic_at(w) (+((ev_periodic*)(void*)(w))->at)
#define ev_async_pending(w) (+(w)->sent)

/* The callback may be changed at any time. The priority, and all that the macros after it set,
 * may be changed only while the watcher is stopped. */
#ifndef ev_set_cb
#define ev_set_cb(w, callback) ((w)->cb = (callback))
#endif
#define ev_set_priority(w, level) (EV_ANY_(w)->priority = (level))

/* clang-format off */
#define EV_DO_(statements) do { statements; } while (0)

#define ev_init(w, callback) \
    EV_DO_(EV_ANY_(w)->active = 0; EV_ANY_(w)->pending = 0; EV_ANY_(w)->priority = 0; \
           ev_set_cb((w), callback))

#define ev_io_set(w, descriptor, wanted) \
    EV_DO_((w)->fd = (descriptor); (w)->events = (wanted) | EV__IOFDSET)
/* For a descriptor that is still the same file. */
#define ev_io_modify(w, wanted) EV_DO_((w)->events = ((w)->events & EV__IOFDSET) | (wanted))
#define ev_timer_set(w, first, every) EV_DO_((w)->at = (first); (w)->repeat = (every))
#define ev_periodic_set(w, origin, every, schedule) \
    EV_DO_((w)->offset = (origin); (w)->interval = (every); (w)->reschedule_cb = (schedule))
#define ev_signal_set(w, number) EV_DO_((w)->signum = (number))
#define ev_child_set(w, process, trace) EV_DO_((w)->pid = (process); (w)->flags = !!(trace))
#define ev_stat_set(w, name, every) EV_DO_((w)->path = (name); (w)->interval = (every); (w)->wd = -2)
#define ev_embed_set(w, inner) EV_DO_((w)->other = (inner))
#define ev_idle_set(w)
#define ev_prepare_set(w)
#define ev_check_set(w)
#define ev_fork_set(w)
#define ev_cleanup_set(w)
#define ev_async_set(w)

/* ev_init() and the kind's ev_*_set() in one. */
#define ev_io_init(w, callback, descriptor, wanted) \
    EV_DO_(ev_init((w), (callback)); ev_io_set((w), (descriptor), (wanted)))
#define ev_timer_init(w, callback, first, every) \
    EV_DO_(ev_init((w), (callback)); ev_timer_set((w), (first), (every)))
#define ev_periodic_init(w, callback, origin, every, schedule) \
    EV_DO_(ev_init((w), (callback)); ev_periodic_set((w), (origin), (every), (schedule)))
#define ev_signal_init(w, callback, number) \
    EV_DO_(ev_init((w), (callback)); ev_signal_set((w), (number)))
#define ev_child_init(w, callback, process, trace) \
    EV_DO_(ev_init((w), (callback)); ev_child_set((w), (process), (trace)))
#define ev_stat_init(w, callback, name, every) \
    EV_DO_(ev_init((w), (callback)); ev_stat_set((w), (name), (every)))
#define ev_embed_init(w, callback, inner) EV_DO_(ev_init((w), (callback)); ev_embed_set((w), (inner)))
#define ev_idle_init(w, callback) ev_init((w), (callback))
#define ev_prepare_init(w, callback) ev_init((w), (callback))
#define ev_check_init(w, callback) ev_init((w), (callback))
#define ev_fork_init(w, callback) ev_init((w), (callback))
#define ev_cleanup_init(w, callback) ev_init((w), (callback))
#define ev_async_init(w, callback) ev_init((w), (callback))
/* clang-format on */

/* ---- The library --------------------------------------------------------------------------- */

EV_API_DECL int ev_version_major(void) EV_NOEXCEPT;
EV_API_DECL int ev_version_minor(void) EV_NOEXCEPT;

/* EVBACKEND_* bits: the plugins that are installed, those to prefer, and those for ev_embed. */
EV_API_DECL unsigned int ev_supported_backends(void) EV_NOEXCEPT;
EV_API_DECL unsigned int ev_recommended_backends(void) EV_NOEXCEPT;
EV_API_DECL unsigned int ev_embeddable_backends(void) EV_NOEXCEPT;

/* Reads the wall clock. */
EV_API_DECL ev_tstamp ev_time(void) EV_NOEXCEPT;
/* A signal ends the sleep early. */
EV_API_DECL void ev_sleep(ev_tstamp delay) EV_NOEXCEPT;

/* Loops get their memory from `cb`, which acts like realloc() and frees when `size` is 0. */
EV_API_DECL void ev_set_allocator(void* (*cb)(void* ptr, long size)EV_NOEXCEPT) EV_NOEXCEPT;
/* `cb` hears of failures that no watcher can be told of, with errno set, and may remedy them. */
EV_API_DECL void ev_set_syserr_cb(void (*cb)(const char* msg) EV_NOEXCEPT) EV_NOEXCEPT;

/* Acts as if the process had received the signal. Safe in any thread and in a signal handler. */
EV_API_DECL void ev_feed_signal(int signum) EV_NOEXCEPT;

/* ---- Loops --------------------------------------------------------------------------------- */

/* Both return null if no backend works. The default loop is made by the first call, and reaps every
 * child of the process. */
EV_API_DECL struct ev_loop* ev_default_loop(unsigned int flags EV_CPP(= 0)) EV_NOEXCEPT;
EV_API_DECL struct ev_loop* ev_loop_new(unsigned int flags EV_CPP(= 0)) EV_NOEXCEPT;
/* Calls the cleanup watchers. Other watchers are left as they are. */
EV_API_DECL void ev_loop_destroy(EV_P);
/* Tells a loop that it now lives in a forked child. */
EV_API_DECL void ev_loop_fork(EV_P) EV_NOEXCEPT;

EV_API_DECL struct ev_loop* ev_default_loop_ptr;

EV_INLINE struct ev_loop* ev_default_loop_uc_(void) EV_NOEXCEPT {
    return ev_default_loop_ptr;
}

EV_INLINE int ev_is_default_loop(EV_P) EV_NOEXCEPT {
    return loop == ev_default_loop_ptr;
}

/* Runs until ev_break(), or until no reference is left. Returns whether there still is one. */
EV_API_DECL int ev_run(EV_P_ int flags EV_CPP(= 0));
EV_API_DECL void ev_break(EV_P_ int how EV_CPP(= EVBREAK_ONE)) EV_NOEXCEPT;
/* Each active watcher holds one reference. These add and drop others. */
EV_API_DECL void ev_ref(EV_P) EV_NOEXCEPT;
EV_API_DECL void ev_unref(EV_P) EV_NOEXCEPT;

/* The wall time at which the loop last looked for events. Timers count from then. */
EV_API_DECL ev_tstamp ev_now(EV_P) EV_NOEXCEPT;
EV_API_DECL void ev_now_update(EV_P) EV_NOEXCEPT;
/* The time between these two does not count for timers. */
EV_API_DECL void ev_suspend(EV_P) EV_NOEXCEPT;
EV_API_DECL void ev_resume(EV_P) EV_NOEXCEPT;
/* The least time between two looks for I/O, and the shortest wait for a timer. */
EV_API_DECL void ev_set_io_collect_interval(EV_P_ ev_tstamp interval) EV_NOEXCEPT;
EV_API_DECL void ev_set_timeout_collect_interval(EV_P_ ev_tstamp interval) EV_NOEXCEPT;

EV_API_DECL unsigned int ev_backend(EV_P) EV_NOEXCEPT;
EV_API_DECL unsigned int ev_iteration(EV_P) EV_NOEXCEPT;
/* How many calls of ev_run() are in progress. */
EV_API_DECL unsigned int ev_depth(EV_P) EV_NOEXCEPT;
/* Checks the loop's tables, and reports damage like a failed system call. */
EV_API_DECL void ev_verify(EV_P) EV_NOEXCEPT;

EV_API_DECL void ev_set_userdata(EV_P_ void* data) EV_NOEXCEPT;
EV_API_DECL void* ev_userdata(EV_P) EV_NOEXCEPT;

typedef void (*ev_loop_callback)(EV_P);

EV_API_DECL unsigned int ev_pending_count(EV_P) EV_NOEXCEPT;
EV_API_DECL void ev_invoke_pending(EV_P);
/* ev_run() calls `invoke_pending_cb` where it would call ev_invoke_pending(). */
EV_API_DECL void ev_set_invoke_pending_cb(EV_P_ ev_loop_callback invoke_pending_cb) EV_NOEXCEPT;
/* ev_run() calls these around each wait. Between them other threads may use the loop. */
EV_API_DECL void ev_set_loop_release_cb(EV_P_ void (*release)(EV_P) EV_NOEXCEPT,
                                        void (*acquire)(EV_P) EV_NOEXCEPT) EV_NOEXCEPT;

/* ---- Events -------------------------------------------------------------------------------- */

/* Calls `cb` once, when `fd` is ready or `timeout` is over. A negative value leaves either out. */
EV_API_DECL void ev_once(EV_P_ int fd, int events, ev_tstamp timeout,
                         void (*cb)(int revents, void* arg), void* arg) EV_NOEXCEPT;

/* Make pending: any one watcher, active or not; those of a descriptor; those of a signal. */
EV_API_DECL void ev_feed_event(EV_P_ void* w, int revents) EV_NOEXCEPT;
EV_API_DECL void ev_feed_fd_event(EV_P_ int fd, int revents) EV_NOEXCEPT;
EV_API_DECL void ev_feed_signal_event(EV_P_ int signum) EV_NOEXCEPT;
/* Returns the events that the watcher would have got. */
EV_API_DECL int ev_clear_pending(EV_P_ void* w) EV_NOEXCEPT;
/* Calls the watcher's callback now. */
EV_API_DECL void ev_invoke(EV_P_ void* w, int revents);

/* Starting an active watcher does nothing. Stopping is always allowed, and drops pending events. */
#define EV_START_AND_STOP_(type)                                                                   \
    EV_API_DECL void type##_start(EV_P_ struct type* w) EV_NOEXCEPT;                               \
    EV_API_DECL void type##_stop(EV_P_ struct type* w) EV_NOEXCEPT

EV_START_AND_STOP_(ev_async);
EV_START_AND_STOP_(ev_check);
EV_START_AND_STOP_(ev_child);
EV_START_AND_STOP_(ev_cleanup);
EV_START_AND_STOP_(ev_embed);
EV_START_AND_STOP_(ev_fork);
EV_START_AND_STOP_(ev_idle);
EV_START_AND_STOP_(ev_io);
EV_START_AND_STOP_(ev_periodic);
EV_START_AND_STOP_(ev_prepare);
EV_START_AND_STOP_(ev_signal);
EV_START_AND_STOP_(ev_stat);
EV_START_AND_STOP_(ev_timer);

#undef EV_START_AND_STOP_

/* Sets the timer to `repeat` from now, or stops it if that is 0. */
EV_API_DECL void ev_timer_again(EV_P_ ev_timer* w) EV_NOEXCEPT;
/* For a stopped timer, how long it would run if it were started. */
EV_API_DECL ev_tstamp ev_timer_remaining(EV_P_ ev_timer* w) EV_NOEXCEPT;
/* Stops and starts, so that changed fields take effect. */
EV_API_DECL void ev_periodic_again(EV_P_ ev_periodic* w) EV_NOEXCEPT;
/* Brings `attr` up to date without a callback. */
EV_API_DECL void ev_stat_stat(EV_P_ ev_stat* w) EV_NOEXCEPT;
/* Runs one iteration of the embedded loop, without waiting. */
EV_API_DECL void ev_embed_sweep(EV_P_ ev_embed* w) EV_NOEXCEPT;
/* Safe in any thread and in a signal handler. */
EV_API_DECL void ev_async_send(EV_P_ ev_async* w) EV_NOEXCEPT;

/* ---- The names of libev 3 ------------------------------------------------------------------ */

#if EV_COMPAT3
#define EVLOOP_NONBLOCK EVRUN_NOWAIT
#define EVLOOP_ONESHOT EVRUN_ONCE
#define EVUNLOOP_CANCEL EVBREAK_CANCEL
#define EVUNLOOP_ONE EVBREAK_ONE
#define EVUNLOOP_ALL EVBREAK_ALL

/* clang-format off */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow" /* the function does hide the name of the struct */
EV_INLINE void ev_loop(EV_P_ int flags) { ev_run(loop, flags); }
#pragma GCC diagnostic pop
EV_INLINE void ev_unloop(EV_P_ int how) { ev_break(loop, how); }
EV_INLINE unsigned int ev_loop_count(EV_P) { return ev_iteration(loop); }
EV_INLINE unsigned int ev_loop_depth(EV_P) { return ev_depth(loop); }
EV_INLINE void ev_loop_verify(EV_P) { ev_verify(loop); }
EV_INLINE void ev_default_destroy(void) { ev_loop_destroy(ev_default_loop(0)); }
EV_INLINE void ev_default_fork(void) { ev_loop_fork(ev_default_loop(0)); }
/* clang-format on */
#else
typedef struct ev_loop ev_loop;
#endif

#ifdef __cplusplus
}
#endif

#endif
