/* The log, fatal and memory hooks, and the debug modes. */
#include "tracing.h"

#include <event2/thread.h>

#include <signal.h>

static long blocks;
static long allocations_left = -1;

static void* counting_malloc(size_t size) {
    if (allocations_left == 0) {
        return NULL;
    }
    --allocations_left;
    ++blocks;
    return malloc(size);
}

static void* counting_realloc(void* block, size_t size) {
    blocks += block == NULL;
    return realloc(block, size);
}

static void counting_free(void* block) {
    blocks -= block != NULL;
    free(block);
}

static void ignore_log(int severity, const char* message) {
    (void)severity;
    (void)message;
}

/* Returns whether every step worked. Whatever was accepted must happen. */
static int use_a_base(int fd) {
    struct event_base* base = event_base_new();
    if (base == NULL) {
        return 0;
    }
    int calls = 0;
    int expected = 0;
    struct event events[100];
    const int divided = event_base_priority_init(base, 9) == 0;
    for (int index = 0; index < 100; ++index) {
        const short kinds[] = {0, 0, EV_WRITE, EV_SIGNAL};
        const short kind = kinds[index % 4];
        event_assign(&events[index], base, kind == EV_SIGNAL ? SIGUSR1 : fd, kind, count_call,
                     &calls);
        if (index % 4 == 0) {
            event_active(&events[index], EV_READ, 0);
        } else if (event_add(&events[index], AT_ONCE) != 0) {
            MUST(!event_pending(&events[index], ALL_KINDS, NULL));
            continue;
        }
        ++expected;
    }
    expected += event_base_once(base, -1, EV_TIMEOUT, count_call, &calls, NULL) == 0;
    MUST(event_base_dispatch(base) == 1 && calls == expected);
    event_base_free(base);
    return divided && expected == 101;
}

SCENE(memory_comes_from_the_hooks) {
    event_set_mem_functions(counting_malloc, counting_realloc, counting_free);
    int ends[2];
    make_sockets(ends);
    SHOW(use_a_base(ends[0]));
    SHOW(allocations_left < -3);
    SHOW(blocks);
}

OURS(each_allocation_may_fail) {
    event_set_mem_functions(counting_malloc, counting_realloc, counting_free);
    event_set_log_callback(ignore_log);
    int ends[2];
    make_sockets(ends);
    long allowed = 0;
    do {
        MUST(blocks == 0);
        allocations_left = allowed++;
    } while (!use_a_base(ends[0]));
    MUST(allowed > 3);
}

static int fatal_calls;

static void count_fatal(int error) {
    (void)error;
    ++fatal_calls;
}

SCENE(debug_modes_let_a_right_program_be) {
    event_enable_debug_mode();
    evthread_use_pthreads();
    evthread_enable_lock_debuging();
    event_set_log_callback(ignore_log);
    event_enable_debug_logging(EVENT_DBG_ALL);
    event_set_fatal_callback(count_fatal);
    int ends[2];
    make_sockets(ends);
    SHOW(use_a_base(ends[0]));
    SHOW(use_a_base(ends[0]));
    struct event never_assigned = {0};
    SHOW(event_del(&never_assigned));
    SHOW(fatal_calls);
    libevent_global_shutdown();
}

OURS(debug_modes_report_and_carry_on) {
    event_enable_debug_mode();
    event_set_fatal_callback(count_fatal);
    struct event_base* base = event_base_new();
    struct event ev;
    evtimer_assign(&ev, base, trace, "timer");
    event_add(&ev, AT_ONCE);
    MUST(evtimer_assign(&ev, base, trace, "again") == -1 && fatal_calls == 1);
    event_debug_unassign(&ev);
    MUST(fatal_calls == 2 && event_base_dispatch(base) == 1);
    event_debug_unassign(&ev);
    MUST(event_add(&ev, AT_ONCE) == -1 && fatal_calls == 3);
    event_base_free(base);
    libevent_global_shutdown();
}
