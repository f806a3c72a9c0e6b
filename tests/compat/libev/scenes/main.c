/* Usage: libev_scenes SCENE | random FIRST_SEED COUNT | list */
#include "scenes.h"

#include <sys/socket.h>
#include <time.h>

static int calls;

void give_up(const char* what) {
    perror(what);
    exit(2);
}

void trace(EV_P_ ev_watcher* watcher, int revents) {
    ++calls;
    printf("%s got %#x, active %d, pending %d, depth %u\n", (const char*)watcher->data,
           (unsigned)revents, !!ev_is_active(watcher), !!ev_is_pending(watcher), ev_depth(EV_A));
}

void trace_unordered(EV_P_ ev_watcher* watcher, int revents) {
    printf("~%u/%d ", ev_iteration(EV_A), ev_priority(watcher));
    trace(EV_A_ watcher, revents);
}

void make_sockets(int ends[2]) {
    MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
}

void put_byte(int fd) {
    MUST(write(fd, "x", 1) == 1);
}

void take_byte(int fd) {
    char byte = 0;
    MUST(read(fd, &byte, 1) == 1);
}

double steady_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void run_for_calls(EV_P_ int count) {
    for (const int wanted = calls + count; calls < wanted;) {
        ev_run(EV_A_ EVRUN_ONCE);
    }
}

#define ENTRY(name) {#name, scene_##name},

static const struct {
    const char* name;
    void (*play)(EV_P);
} scenes[] = {SCENES(ENTRY)};

int main(int argc, char** argv) {
    /* Nothing may wait in the buffer when a scene forks. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc == 4 && strcmp(argv[1], "random") == 0) {
        for (int index = 0; index < atoi(argv[3]); ++index) {
            scene_random((unsigned)(atoi(argv[2]) + index));
        }
        return 0;
    }
    MUST(argc == 2);
    const int list = strcmp(argv[1], "list") == 0;
    for (size_t index = 0; index < sizeof scenes / sizeof *scenes; ++index) {
        if (list) {
            puts(scenes[index].name);
        } else if (strcmp(argv[1], scenes[index].name) == 0) {
            MUST(EV_DEFAULT != NULL);
            scenes[index].play(EV_DEFAULT_UC);
            ev_verify(EV_DEFAULT_UC);
            ev_loop_destroy(EV_DEFAULT_UC);
            return 0;
        }
    }
    return !list;
}
