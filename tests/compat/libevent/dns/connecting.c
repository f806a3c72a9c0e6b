/* bufferevent_socket_connect_hostname() with a resolver. */
#include "stage.h"

#include <event2/bufferevent.h>

static void show_connection(struct bufferevent* bev, short what, void* unused) {
    (void)unused;
    printf("event %#x, DNS error %d\n", what, bufferevent_socket_get_dns_error(bev));
    ++results;
}

static struct bufferevent* connecting_to(struct evdns_base* dns, const char* host, int port) {
    struct bufferevent* bev = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    bufferevent_setcb(bev, NULL, NULL, show_connection, NULL);
    bufferevent_write(bev, "early", 5);
    SHOW(bufferevent_socket_connect_hostname(bev, dns, AF_INET, host, port));
    return bev;
}

SCENE(a_bufferevent_connects_by_name) {
    open_stage();
    shows_questions = 0;
    struct evdns_base* dns = new_resolver();
    const int listener = listen_on_loopback();
    static const char* const hosts[] = {"a.test", "127.0.0.1", "rc3"};
    for (int index = 0; index < 3; ++index) {
        struct bufferevent* bev = connecting_to(dns, hosts[index], port_of(listener));
        await(&results, index + 1);
        if (index < 2) {
            char text[8] = "";
            SHOW(read(accept(listener, NULL, NULL), text, 5));
        }
        bufferevent_free(bev);
    }

    puts("a new descriptor cancels the look-up");
    struct bufferevent* bev = connecting_to(dns, "drop", port_of(listener));
    SHOW(bufferevent_setfd(bev, -1));
    settle();
    SHOW(bufferevent_socket_get_dns_error(bev));
    bufferevent_free(bev);

    puts("freed while it waits");
    bufferevent_free(connecting_to(dns, "drop", port_of(listener)));
    evdns_base_free(dns, 1);
    settle();
    close_stage();
}

OURS(a_look_up_does_not_keep_a_freed_bufferevent) {
    enum { resolver_first, resolver_last, resolver_after_base, given_up_before, ways };
    for (int way = 0; way < ways; ++way) {
        open_stage();
        struct evdns_base* dns = new_resolver();
        int ends[2];
        make_sockets(ends);
        struct bufferevent* bev = bufferevent_socket_new(base, ends[0], BEV_OPT_CLOSE_ON_FREE);
        bufferevent_setcb(bev, NULL, NULL, show_connection, NULL);
        MUST(bufferevent_socket_connect_hostname(bev, dns, AF_INET, "drop", 80) == 0);
        await(&questions, way + 1);
        if (way == resolver_first) {
            evdns_base_free(dns, 0);
        } else if (way == given_up_before) {
            MUST(bufferevent_setfd(bev, ends[0]) == 0);
        }
        bufferevent_free(bev);
        if (way == resolver_last || way == given_up_before) {
            evdns_base_free(dns, 0);
        }
        close_stage();
        if (way == resolver_after_base) {
            evdns_base_free(dns, 1);
        }
        char byte;
        MUST(results == 0 && read(ends[1], &byte, 1) == 0);
        close(ends[1]);
    }
}

OURS(a_bufferevent_outlasts_the_base_of_its_resolver) {
    for (int resolver_first = 0; resolver_first < 2; ++resolver_first) {
        open_stage();
        struct event_base* own_base = event_base_new();
        struct evdns_base* dns = new_resolver();
        struct bufferevent* bev = bufferevent_socket_new(own_base, -1, BEV_OPT_CLOSE_ON_FREE);
        bufferevent_setcb(bev, NULL, NULL, show_connection, NULL);
        MUST(bufferevent_socket_connect_hostname(bev, dns, AF_INET, "drop", 80) == 0);
        await(&questions, resolver_first + 1);
        if (resolver_first) {
            evdns_base_free(dns, 0);
        }
        close_stage();
        bufferevent_free(bev);
        if (!resolver_first) {
            evdns_base_free(dns, 0);
        }
        event_base_free(own_base);
        MUST(results == 0);
    }
}
