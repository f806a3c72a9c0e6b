/* A plugin that passes its probe, but crashes on high descriptors and hangs once its own are lost.
 * With TREACHEROUS_ENTRY set, it crashes as it is loaded. */

#include <evloom/backend.h>

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

const struct evloom_backend* sound_backend(void);

static int apply(void* instance, struct evloom_change* changes, size_t count) {
    if (changes[count - 1].fd >= 1000) {
        abort();
    }
    return sound_backend()->apply(instance, changes, count);
}

static void destroy(void* instance, uint32_t circumstances) {
    if (circumstances & EVLOOM_DESCRIPTORS_LOST) {
        sigset_t all;
        sigfillset(&all);
        sigsuspend(&all);
    }
    sound_backend()->destroy(instance, circumstances);
}

const struct evloom_backend* evloom_backend_v1(void) {
    static struct evloom_backend table;
    if (getenv("TREACHEROUS_ENTRY") != NULL) {
        abort();
    }
    table = *sound_backend();
    table.name = "treacherous";
    table.apply = apply;
    table.destroy = destroy;
    return &table;
}
