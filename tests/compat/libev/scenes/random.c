/* Random starts, stops, feeds and runs, on watchers whose callbacks do more of the same.
 *
 * The order within a priority is open, so nothing may depend on it: a callback acts only on its own
 * watcher and on one of a lower priority, and what is done to that one does not depend on who does
 * it. Nor may anything depend on time: each timer is long overdue or far off. */
#include "scenes.h"

enum Kind { IO, TIMER, PERIODIC, PREPARE, CHECK, IDLE, ASYNC, SIGNAL };
enum { ACTORS = 32, SOCKETS = 4, STEPS = 400, LEVELS = EV_MAXPRI - EV_MINPRI + 1 };

static struct Actor {
    union ev_any_watcher as;
    enum Kind kind;
    struct Actor* victim;
} actors[ACTORS];

static int sockets[SOCKETS][2];
static int bytes_waiting[SOCKETS];
static unsigned state;
static unsigned step;
static int order_is_promised;
/* For each priority, a digest of the order in which its timers fired. */
static unsigned timer_order[LEVELS];

static unsigned mix(unsigned value) {
    value = (value ^ value >> 16) * 0x45d9f3bU;
    value = (value ^ value >> 16) * 0x45d9f3bU;
    return value ^ value >> 16;
}

static int below(int limit) {
    return (int)(mix(++state) % (unsigned)limit);
}

static int number_of(const struct Actor* actor) {
    return (int)(actor - actors);
}

#define FOR_KIND(actor, verb)                                                                      \
    switch ((actor)->kind) {                                                                       \
        CASE(actor, verb, IO, io);                                                                 \
        CASE(actor, verb, TIMER, timer);                                                           \
        CASE(actor, verb, PERIODIC, periodic);                                                     \
        CASE(actor, verb, PREPARE, prepare);                                                       \
        CASE(actor, verb, CHECK, check);                                                           \
        CASE(actor, verb, IDLE, idle);                                                             \
        CASE(actor, verb, ASYNC, async);                                                           \
        CASE(actor, verb, SIGNAL, signal);                                                         \
    }
#define CASE(actor, verb, kind, name)                                                              \
    case kind:                                                                                     \
        ev_##name##_##verb(loop, &(actor)->as.name);                                               \
        break

static void stop(EV_P_ struct Actor* actor) {
    FOR_KIND(actor, stop)
}

static void start(EV_P_ struct Actor* actor, unsigned luck) {
    /* No two actors share a deadline. */
    const ev_tstamp delay = (luck & 3 ? -1000.0 : 1000.0) * (number_of(actor) + 1);
    if (!ev_is_active(&actor->as)) {
        if (actor->kind == IO && luck & 0x100) {
            ev_io_set(&actor->as.io, sockets[luck / 4 % SOCKETS][0], (int)(luck & 3));
        } else if (actor->kind == TIMER) {
            ev_timer_set(&actor->as.timer, delay, luck & 4 ? 1e6 : 0);
        } else if (actor->kind == PERIODIC) {
            ev_periodic_set(&actor->as.periodic, ev_now(loop) + delay, 0, NULL);
        }
    }
    FOR_KIND(actor, start)
}

static void act(EV_P_ ev_watcher* watcher, int revents) {
    struct Actor* actor = (struct Actor*)watcher;
    if (!order_is_promised) {
        printf("~%u/%d ", ev_iteration(loop), ev_priority(watcher));
    }
    printf("actor %d of kind %d got %#x, active %d\n", number_of(actor), actor->kind,
           (unsigned)revents, !!ev_is_active(watcher));
    if (revents == EV_TIMER) {
        unsigned* digest = &timer_order[ev_priority(watcher) - EV_MINPRI];
        *digest = mix(*digest + (unsigned)number_of(actor) + 1);
    }

    const unsigned luck = mix(step * 997 + (unsigned)number_of(actor));
    if (luck >> 29 < 3) {
        stop(loop, actor);
    }
    if (luck >> 29 == 0) {
        start(loop, actor, luck);
    }
    if (actor->victim != NULL) {
        const unsigned fate = mix(step * 991 + (unsigned)number_of(actor->victim));
        if (fate >> 29 == 0) {
            stop(loop, actor->victim);
        } else if (fate >> 29 == 1) {
            start(loop, actor->victim, fate);
        } else if (fate >> 29 == 2) {
            ev_feed_event(loop, &actor->victim->as, EV_CUSTOM);
        }
    }
}

/* In libev a wake-up for an async watcher or a signal locks out idle watchers of every priority,
 * which its manual does not promise. So a cast has one or the other. */
static void cast(int with_idle) {
    for (struct Actor* actor = actors; actor != actors + ACTORS; ++actor) {
        memset(actor, 0xff, sizeof *actor);
        ev_init(&actor->as.w, act);
        ev_set_priority(&actor->as, EV_MINPRI + below(LEVELS));
        actor->kind = (enum Kind)(below(2) ? below(2) : below(SIGNAL + 1));
        if (actor->kind >= IDLE) {
            actor->kind = with_idle ? IDLE : (enum Kind)(ASYNC + below(2));
        }
        if (actor->kind == IO) {
            ev_io_set(&actor->as.io, sockets[0][0], EV_READ);
        } else if (actor->kind == SIGNAL) {
            ev_signal_set(&actor->as.signal, SIGUSR1);
        }
    }
    /* libev looks at those two only after the other callbacks of the top priority. */
    for (struct Actor* actor = actors; actor != actors + ACTORS; ++actor) {
        struct Actor* victim = &actors[below(ACTORS)];
        const int lower = ev_priority(&victim->as) < ev_priority(&actor->as);
        actor->victim = lower && victim->kind < ASYNC ? victim : NULL;
    }
}

static void invoke_in_order(EV_P) {
    order_is_promised = 1;
    ev_invoke_pending(loop);
    order_is_promised = 0;
}

static void iterate(EV_P) {
    invoke_in_order(loop);
    if (below(4) == 0) {
        ev_feed_signal(SIGUSR1);
    }
    printf("alive %d, timers", !!ev_run(loop, EVRUN_NOWAIT));
    for (int level = 0; level < LEVELS; ++level) {
        printf(" %x", timer_order[level]);
    }
    putchar('\n');
    ev_verify(loop);
}

static void take_step(EV_P) {
    struct Actor* actor = &actors[below(ACTORS)];
    const int socket = below(SOCKETS);
    const int choice = below(20);
    if (choice < 7) {
        start(loop, actor, mix(++state));
    } else if (choice < 9) {
        stop(loop, actor);
    } else if (choice < 12) {
        ev_feed_event(loop, &actor->as, EV_CUSTOM << below(2));
    } else if (choice == 12) {
        SHOW(ev_clear_pending(loop, &actor->as));
    } else if (choice == 13) {
        invoke_in_order(loop);
        ev_feed_fd_event(loop, sockets[socket][0], 1 + below(3));
        ev_invoke_pending(loop);
        puts("fed");
    } else if (choice < 16) {
        bytes_waiting[socket] ? take_byte(sockets[socket][0]) : put_byte(sockets[socket][1]);
        bytes_waiting[socket] ^= 1;
    } else if (actor->kind == ASYNC && ev_is_active(&actor->as)) {
        ev_async_send(loop, &actor->as.async);
    } else if (choice == 16 && actor->kind == TIMER && ev_is_active(&actor->as)) {
        ev_timer_again(loop, &actor->as.timer);
    } else {
        iterate(loop);
    }
}

void scene_random(unsigned seed) {
    printf("seed %u\n", seed);
    state = mix(seed);
    struct ev_loop* loop = ev_loop_new(0);
    MUST(loop != NULL);
    for (int index = 0; index < SOCKETS; ++index) {
        make_sockets(sockets[index]);
        bytes_waiting[index] = 0;
    }
    cast(seed % 2 != 0);
    for (step = 0; step < STEPS; ++step) {
        take_step(loop);
    }
    for (int index = 0; index < ACTORS; ++index) {
        stop(loop, &actors[index]);
    }
    SHOW(ev_run(loop, 0));
    ev_loop_destroy(loop);
    for (int index = 0; index < SOCKETS; ++index) {
        close(sockets[index][0]);
        close(sockets[index][1]);
    }
}
