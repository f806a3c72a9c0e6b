/* Insists on epoll, and prints the backend that it got and its arguments. */
#include <ev.h>

#include <stdio.h>

int main(int argc, char** argv) {
    printf("%u", ev_backend(ev_default_loop(EVBACKEND_EPOLL | EVFLAG_NOENV)));
    for (int index = 1; index < argc; ++index) {
        printf(" [%s]", argv[index]);
    }
    return 0;
}
