/* bufferevent_socket_connect() and bufferevent_socket_connect_hostname(). */
#include "stage.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>

static int connect_to_port(struct bufferevent* bev, int port) {
    const struct sockaddr_in address = loopback_at(port);
    return bufferevent_socket_connect(bev, (const struct sockaddr*)&address, sizeof address);
}

static struct bufferevent* unconnected(const char* name, int options) {
    return telling(bufferevent_socket_new(base, -1, options | BEV_OPT_CLOSE_ON_FREE), name);
}

static void await_event(void) {
    events_told = 0;
    RUN_UNTIL(events_told > 0)
    settle();
}

SCENE(connects_over_tcp) {
    base = event_base_new();
    const int listener = listen_on_loopback();
    for (int options = 0; options <= BEV_OPT_DEFER_CALLBACKS; options += BEV_OPT_DEFER_CALLBACKS) {
        struct bufferevent* bev = unconnected("early writer", options);
        say(bev, "early");
        SHOW(bufferevent_socket_connect(bev, NULL, 0));
        SHOW(connect_to_port(bev, port_of(listener)));
        SHOW(fcntl(bufferevent_getfd(bev), F_GETFL) & O_NONBLOCK);
        SHOW(fcntl(bufferevent_getfd(bev), F_GETFD));
        await_event();
        show_arrived(accept(listener, NULL, NULL));
        bufferevent_free(bev);
    }

    struct bufferevent* bev = unconnected("silent", 0);
    SHOW(connect_to_port(bev, port_of(listener)));
    await_event();
    bufferevent_free(bev);

    bev = unconnected("disabled", 0);
    say(bev, "held");
    SHOW(connect_to_port(bev, port_of(listener)));
    bufferevent_disable(bev, EV_READ | EV_WRITE);
    await_event();
    SHOW(output_length(bev));
    bufferevent_free(bev);

    bev = unconnected("connected by the program", 0);
    bufferevent_setfd(bev, connect_to_loopback(port_of(listener)));
    SHOW(bufferevent_socket_connect(bev, NULL, 0));
    await_event();
    bufferevent_free(bev);
    event_base_free(base);
}

SCENE(is_refused_and_tries_again) {
    base = event_base_new();
    const int refusing = refusing_socket();
    struct bufferevent* bev = unconnected("bev", 0);
    say(bev, "patient");
    bufferevent_enable(bev, EV_READ);
    SHOW(connect_to_port(bev, port_of(refusing)));
    await_event();
    SHOW(event_base_dispatch(base));

    MUST(listen(refusing, 1) == 0);
    close(bufferevent_getfd(bev));
    bufferevent_setfd(bev, -1);
    SHOW(connect_to_port(bev, port_of(refusing)));
    await_event();
    show_arrived(accept(refusing, NULL, NULL));
    bufferevent_free(bev);
    event_base_free(base);
}

static int connect_to_path(struct bufferevent* bev, const struct sockaddr_un* address) {
    const int result =
        bufferevent_socket_connect(bev, (const struct sockaddr*)address, sizeof *address);
    printf("connecting gives %d (%s), and %s socket\n", result, result < 0 ? strerror(errno) : "-",
           bufferevent_getfd(bev) < 0 ? "no" : "a");
    return result;
}

/* There the result is known at once. */
SCENE(connects_to_a_unix_socket) {
    base = event_base_new();
    char folder[] = "/tmp/evloom-XXXXXX";
    MUST(mkdtemp(folder) != NULL);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder);
    struct bufferevent* bev = unconnected("refused", 0);
    connect_to_path(bev, &address);
    settle();

    const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    MUST(bind(listener, (const struct sockaddr*)&address, sizeof address) == 0);
    connect_to_path(bev, &address);
    settle();
    bufferevent_free(bev);

    MUST(listen(listener, 4) == 0);
    bev = unconnected("accepted", 0);
    bev->writecb = NULL;
    say(bev, "hello");
    connect_to_path(bev, &address);
    settle();
    show_arrived(accept(listener, NULL, NULL));
    unlink(address.sun_path);
    rmdir(folder);
    bufferevent_free(bev);
    event_base_free(base);
}

SCENE(connects_to_a_host_without_a_resolver) {
    base = event_base_new();
    const int listener = listen_on_loopback();
    const int port = port_of(listener);
    struct bufferevent* bev = unconnected("bev", 0);
    SHOW(bufferevent_socket_connect_hostname(bev, NULL, AF_UNIX, "127.0.0.1", port));
    SHOW(bufferevent_socket_connect_hostname(bev, NULL, AF_INET, "127.0.0.1", 0));
    SHOW(bufferevent_socket_connect_hostname(bev, NULL, AF_INET, "127.0.0.1", 65536));
    /* An address of the wrong family fails without a question to any server. */
    bev->errorcb = NULL;
    SHOW(bufferevent_socket_connect_hostname(bev, NULL, AF_INET, "::1", port));
    SHOW(bufferevent_socket_get_dns_error(bev) != 0);
    telling(bev, "bev");
    say(bev, "by name");
    SHOW(bufferevent_socket_connect_hostname(bev, NULL, AF_UNSPEC, "127.0.0.1", port));
    SHOW(bufferevent_socket_get_dns_error(bev));
    await_event();
    show_arrived(accept(listener, NULL, NULL));
    bufferevent_free(bev);
    event_base_free(base);
}

static void note_event(struct bufferevent* bev, short what, void* seen) {
    (void)bev;
    *(int*)seen |= what;
}

OURS(a_filter_connects_too_and_to_an_address_in_brackets) {
    base = event_base_new();
    const int listener = listen_on_loopback();
    int seen = 0;
    struct bufferevent* filter = bufferevent_filter_new(unconnected("below", 0), NULL, NULL,
                                                        BEV_OPT_CLOSE_ON_FREE, NULL, NULL);
    bufferevent_setcb(filter, NULL, NULL, note_event, &seen);
    MUST(bufferevent_socket_connect_hostname(filter, NULL, AF_INET, "[127.0.0.1]",
                                             port_of(listener)) == 0);
    RUN_UNTIL(seen != 0)
    MUST(seen == BEV_EVENT_CONNECTED);
    bufferevent_free(filter);
    event_base_free(base);
}
