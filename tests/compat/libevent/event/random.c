/* Seeded sequences of add, del and active. */
#include "tracing.h"

enum { event_count = 12, pair_count = 4, seeds = 150, steps = 120 };

static struct event pool[event_count];
static int pairs[pair_count][2];
static int budget;

static void show_all(struct event_base* base) {
    for (int index = 0; index < event_count; ++index) {
        printf("%x ", (unsigned)event_pending(&pool[index], ALL_KINDS, NULL));
    }
    printf("active %d, added %d\n", event_base_get_num_events(base, EVENT_BASE_COUNT_ACTIVE),
           event_base_get_num_events(base, EVENT_BASE_COUNT_ADDED));
}

static void change_one(void) {
    struct event* ev = &pool[random_below(event_count)];
    const short results[] = {EV_READ, EV_WRITE, EV_TIMEOUT, EV_READ | EV_WRITE, 0};
    switch (random_below(8)) {
    case 0:
        SHOW(event_add(ev, NULL));
        break;
    case 1:
    case 2:
        SHOW(event_add(ev, IN_AN_HOUR));
        break;
    case 3:
        SHOW(event_del(ev));
        break;
    case 4:
        SHOW(event_remove_timer(ev));
        break;
    case 5:
        SHOW(event_priority_set(ev, (int)random_below(3)));
        break;
    default:
        event_active(ev, results[random_below(5)], 1);
    }
}

static void meddle(int fd, short what, void* argument) {
    (void)fd;
    struct event* ev = argument;
    printf("%ld got %#x\n", (long)(ev - pool), (unsigned)what);
    for (unsigned count = random_below(4); count > 0 && budget > 0; --count, --budget) {
        change_one();
    }
    if (random_below(16) == 0) {
        event_base_loopbreak(event_get_base(ev));
    }
    show_all(event_get_base(ev));
}

static struct event_base* fresh_base(unsigned seed, event_callback_fn callback) {
    printf("seed %u\n", seed);
    seed_random(seed);
    struct event_base* base = event_base_new();
    event_base_priority_init(base, 3);
    for (int index = 0; index < event_count; ++index) {
        const short kinds[] = {0, EV_PERSIST, EV_READ, EV_READ | EV_PERSIST};
        const short kind = kinds[random_below(4)];
        const int fd = kind & EV_READ ? pairs[random_below(pair_count)][0] : -1;
        event_assign(&pool[index], base, fd, kind, callback, &pool[index]);
    }
    return base;
}

static void make_pairs(void) {
    setvbuf(stdout, NULL, _IOFBF, 0);
    for (int index = 0; index < pair_count; ++index) {
        make_sockets(pairs[index]);
    }
}

/* Nothing comes from the kernel, so the order is exact, and callbacks make changes too. */
SCENE(random_activations) {
    make_pairs();
    for (unsigned seed = 1; seed <= seeds / 3; ++seed) {
        struct event_base* base = fresh_base(seed, meddle);
        for (int count = 0; count < steps; ++count) {
            budget = 30;
            random_below(5) == 0 ? (void)SHOW(step(base)) : change_one();
            show_all(base);
        }
        event_base_free(base);
    }
}

static void report(int fd, short what, void* argument) {
    (void)fd;
    const struct event* ev = argument;
    printf("~called %ld got %#x\n", (long)(ev - pool), (unsigned)what);
}

/* Descriptors become ready and timeouts expire, in no promised order. */
SCENE(random_readiness) {
    make_pairs();
    for (unsigned seed = 1; seed <= seeds; ++seed) {
        struct event_base* base = fresh_base(seed, report);
        for (int count = 0; count < steps / 3; ++count) {
            struct event* ev = &pool[random_below(event_count)];
            const int* pair = pairs[random_below(pair_count)];
            char bytes[steps];
            switch (random_below(7)) {
            case 0:
                put_byte(pair[1]);
                break;
            case 1:
                SHOW(read(pair[0], bytes, sizeof bytes) > 0);
                break;
            case 2:
                event_del(ev);
                break;
            case 3:
            case 4:
                event_add(ev,
                          (const struct timeval*[]){NULL, AT_ONCE, IN_AN_HOUR}[random_below(3)]);
                break;
            default:
                SHOW(step(base));
                show_all(base);
            }
        }
        event_base_free(base);
    }
}
