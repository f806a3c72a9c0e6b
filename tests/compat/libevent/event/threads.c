/* One base, used from several threads. */
#include "tracing.h"

#include <event2/thread.h>

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/time.h>

static struct event_base* shared_base;
static pthread_t loop_thread;
static sem_t called;
static sem_t may_return;

static void* run_loop(void* unused) {
    event_base_loop(shared_base, EVLOOP_NO_EXIT_ON_EMPTY);
    return unused;
}

static void start_loop_thread(void) {
    sem_init(&called, 0, 0);
    sem_init(&may_return, 0, 0);
    shared_base = event_base_new();
    SHOW(evthread_make_base_notifiable(shared_base));
    MUST(pthread_create(&loop_thread, NULL, run_loop, NULL) == 0);
}

static void end_loop_thread(void) {
    event_base_loopexit(shared_base, NULL);
    pthread_join(loop_thread, NULL);
    event_base_free(shared_base);
}

static void trace_and_post(int fd, short what, void* name) {
    trace_and_read(fd, what, name);
    sem_post(&called);
}

SCENE(another_thread_wakes_the_loop) {
    SHOW(evthread_use_pthreads());
    evthread_enable_lock_debugging();
    start_loop_thread();
    int ends[2];
    make_sockets(ends);
    struct event* far = evtimer_new(shared_base, trace, "never");
    struct event* ev = event_new(shared_base, ends[0], EV_READ, trace_and_post, "woken");
    event_add(far, IN_AN_HOUR);
    for (int round = 0; round < 3; ++round) {
        usleep(1000);
        event_active(ev, EV_WRITE, 0);
        sem_wait(&called);
        event_add(ev, MILLISECONDS(1));
        sem_wait(&called);
        usleep(1000);
        event_add(ev, NULL);
        put_byte(ends[1]);
        sem_wait(&called);
    }
    MUST(event_base_get_running_event(shared_base) == NULL);
    event_free(ev);
    event_free(far);
    event_base_loopbreak(shared_base);
    pthread_join(loop_thread, NULL);
    event_base_free(shared_base);
}

static void* delete_soon(void* ev) {
    usleep(2000);
    event_del(ev);
    return NULL;
}

OURS(deleting_the_last_event_ends_the_loop) {
    evthread_use_pthreads();
    struct event_base* base = event_base_new();
    struct event* ev = evtimer_new(base, trace, "never");
    event_add(ev, IN_AN_HOUR);
    pthread_t thread;
    pthread_create(&thread, NULL, delete_soon, ev);
    MUST(event_base_dispatch(base) == 1);
    pthread_join(thread, NULL);
    event_free(ev);
    event_base_free(base);
}

static void dawdle(int fd, short what, void* waits) {
    (void)fd;
    (void)what;
    sem_post(&called);
    *(int*)waits ? sem_wait(&may_return) : usleep(3000);
    puts("the callback ends");
}

SCENE(deleting_waits_for_the_callback) {
    evthread_use_pthreads();
    start_loop_thread();
    static struct {
        int (*remove)(struct event*);
        short flags;
        int returns_at_once;
    } cases[] = {{event_del, 0, 0},
                 {event_del_block, EV_FINALIZE, 0},
                 {event_del, EV_FINALIZE, 1},
                 {event_del_noblock, 0, 1}};
    for (int index = 0; index < 4; ++index) {
        struct event* ev =
            event_new(shared_base, -1, cases[index].flags, dawdle, &cases[index].returns_at_once);
        event_active(ev, EV_READ, 0);
        sem_wait(&called);
        SHOW(cases[index].remove(ev));
        if (cases[index].returns_at_once) {
            sem_post(&may_return);
        }
        event_del_block(ev);
        event_free(ev);
    }
    end_loop_thread();
}

struct Racer {
    struct event event;
    long calls;
};

static void run_again(int fd, short what, void* argument) {
    (void)fd;
    (void)what;
    struct Racer* racer = argument;
    ++racer->calls;
    event_add(&racer->event, AT_ONCE);
}

static void* race_with_callbacks(void* unused) {
    int ends[2];
    make_sockets(ends);
    for (int round = 0; round < 300; ++round) {
        struct Racer* racer = calloc(1, sizeof *racer);
        const short flags = round % 2 ? EV_WRITE | EV_PERSIST : 0;
        event_assign(&racer->event, shared_base, ends[0], flags, run_again, racer);
        round % 3 ? (void)event_add(&racer->event, AT_ONCE) : event_active(&racer->event, 0, 0);
        usleep((useconds_t)(round % 40));
        event_del(&racer->event);
        MUST(!event_pending(&racer->event, ALL_KINDS, NULL));
        /* The sanitizers notice a callback that is still running, or runs again. */
        racer->calls = 0;
        free(racer);
    }
    return unused;
}

OURS(deleting_races_with_a_callback_that_adds) {
    evthread_use_pthreads();
    start_loop_thread();
    pthread_t other;
    pthread_create(&other, NULL, race_with_callbacks, NULL);
    race_with_callbacks(NULL);
    pthread_join(other, NULL);
    end_loop_thread();
}

static int locks_made;
static int lock_depth;

static void* new_lock(unsigned type) {
    (void)type;
    ++locks_made;
    return &locks_made;
}

static void free_lock(void* lock, unsigned type) {
    (void)type;
    --*(int*)lock;
}

static int take_lock(unsigned mode, void* lock) {
    (void)mode;
    (void)lock;
    ++lock_depth;
    return 0;
}

static int release_lock(unsigned mode, void* lock) {
    (void)mode;
    (void)lock;
    --lock_depth;
    return 0;
}

static unsigned long the_only_thread(void) {
    return 1;
}

static void show_lock_depth(int fd, short what, void* name) {
    trace(fd, what, name);
    SHOW(lock_depth);
}

SCENE(locks_of_the_program) {
    event_set_log_callback(trace_log);
    struct evthread_lock_callbacks locks = {EVTHREAD_LOCK_API_VERSION,
                                            EVTHREAD_LOCKTYPE_RECURSIVE,
                                            new_lock,
                                            free_lock,
                                            take_lock,
                                            NULL};
    SHOW(evthread_set_lock_callbacks(&locks));
    locks.unlock = release_lock;
    SHOW(evthread_set_lock_callbacks(&locks));
    SHOW(evthread_set_lock_callbacks(&locks));
    locks.unlock = take_lock;
    SHOW(evthread_set_lock_callbacks(&locks));
    SHOW(evthread_set_condition_callbacks(NULL));
    evthread_set_id_callback(the_only_thread);

    const int before = locks_made;
    for (int flag = 0; flag <= EVENT_BASE_FLAG_NOLOCK; ++flag) {
        struct event_config* config = event_config_new();
        event_config_set_flag(config, flag);
        struct event_base* base = event_base_new_with_config(config);
        event_config_free(config);
        SHOW(locks_made - before);
        event_base_once(base, -1, EV_TIMEOUT, show_lock_depth, "unlocked", NULL);
        event_base_dispatch(base);
        event_base_free(base);
    }
    SHOW(lock_depth);
}

static pthread_mutex_t only_mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static int take_only_mutex(unsigned mode, void* lock) {
    (void)mode;
    (void)lock;
    return pthread_mutex_lock(&only_mutex);
}

static int release_only_mutex(unsigned mode, void* lock) {
    (void)mode;
    (void)lock;
    return pthread_mutex_unlock(&only_mutex);
}

/* The wait ends with news of the old file, and the loop gets its lock only when there is a new. */
OURS(a_number_is_reused_during_the_wait) {
    const struct evthread_lock_callbacks locks = {
        EVTHREAD_LOCK_API_VERSION, EVTHREAD_LOCKTYPE_RECURSIVE, new_lock, free_lock,
        take_only_mutex,           release_only_mutex};
    evthread_set_lock_callbacks(&locks);
    start_loop_thread();
    for (int was_ready = 0; was_ready < 2; ++was_ready) {
        int ends[2];
        int next[2];
        make_sockets(ends);
        make_sockets(next);
        struct event* ev =
            event_new(shared_base, ends[0], EV_READ | EV_PERSIST, trace_and_post, "reused");
        event_add(ev, NULL);
        usleep(3000);

        pthread_mutex_lock(&only_mutex);
        was_ready ? put_byte(ends[1]) : (void)close(ends[0]);
        event_del(ev);
        usleep(3000);
        MUST(dup2(next[0], ends[0]) == ends[0] && event_add(ev, NULL) == 0);
        pthread_mutex_unlock(&only_mutex);

        usleep(3000);
        put_byte(next[1]);
        sem_wait(&called);
        MUST(event_pending(ev, EV_READ, NULL));
        event_free(ev);
    }
    end_loop_thread();
}

static void break_from_handler(int number) {
    (void)number;
    /* NOLINTNEXTLINE(bugprone-signal-handler): programs do it, and it is safe without locks */
    event_base_loopbreak(shared_base);
}

OURS(a_signal_handler_may_break_the_loop) {
    shared_base = event_base_new();
    signal(SIGALRM, break_from_handler);
    const struct itimerval often = {{0, 2000}, {0, 2000}};
    setitimer(ITIMER_REAL, &often, NULL);
    MUST(event_base_loop(shared_base, EVLOOP_NO_EXIT_ON_EMPTY) == 0);
    signal(SIGALRM, SIG_IGN);
    event_base_free(shared_base);
}
