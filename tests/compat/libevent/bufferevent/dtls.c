/* libevent_openssl with DTLS, over UDP. */
#include "tls_stage.h"

#include <sys/socket.h>

/* How the SSL object reaches its peer. */
enum Way { plain_socket, connected_bio, unconnected_bio, late_bio, filter, ways };

static struct bufferevent* sides[2];
static int sockets[2];
static size_t carried;

static void give_bio(SSL* ssl, int side, enum Way way) {
    BIO* bio = BIO_new_dgram(sockets[side], BIO_NOCLOSE);
    struct sockaddr_in peer = loopback_at(port_of(sockets[1 - side]));
    if (way != unconnected_bio) {
        BIO_ctrl(bio, BIO_CTRL_DGRAM_SET_CONNECTED, 0, &peer);
    } else if (side == 0) {
        BIO_ctrl(bio, BIO_CTRL_DGRAM_SET_PEER, 0, &peer);
    }
    SSL_set_bio(ssl, bio, bio);
}

static void start_sides(enum Way way, int options) {
    const struct sockaddr_in any_port = loopback_at(0);
    for (int side = 0; side < 2; ++side) {
        sockets[side] = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
        MUST(bind(sockets[side], (const struct sockaddr*)&any_port, sizeof any_port) == 0);
    }
    for (int side = 0; side < 2; ++side) {
        const struct sockaddr_in peer = loopback_at(port_of(sockets[1 - side]));
        MUST(way == unconnected_bio ||
             connect(sockets[side], (const struct sockaddr*)&peer, sizeof peer) == 0);
        SSL* ssl = SSL_new(context);
        if (way == connected_bio || way == unconnected_bio) {
            give_bio(ssl, side, way);
        }
        sides[side] =
            secure(way == filter ? over_bufferevent : over_socket, sockets[side], ssl,
                   side == 0 ? BUFFEREVENT_SSL_CONNECTING : BUFFEREVENT_SSL_ACCEPTING, options);
        if (way == late_bio) {
            give_bio(ssl, side, way);
        }
        bufferevent_setcb(sides[side], check_pattern, NULL, count_connected, &carried);
        bufferevent_enable(sides[side], EV_READ);
    }
    events_told = 0;
}

static void carry(int side, size_t size) {
    carried = 0;
    add_pattern(bufferevent_get_output(sides[side]), 0, size);
    RUN_UNTIL(carried == size)
}

static size_t next_datagram(int side) {
    char bytes[2000];
    const ssize_t size = recv(sockets[side], bytes, sizeof bytes, 0);
    return size < 0 ? 0 : (size_t)size;
}

static void free_sides(void) {
    bufferevent_free(sides[0]);
    bufferevent_free(sides[1]);
    settle();
}

SCENE(dtls_carries_datagrams) {
    set_up_for(DTLS_method());
    for (enum Way way = plain_socket; way < ways; ++way) {
        printf("way %d\n", way);
        start_sides(way, BEV_OPT_CLOSE_ON_FREE);
        RUN_UNTIL(events_told == 2)
        carry(0, 5);
        carry(1, way == filter ? 1000 : 16000);
        carry(0, 1000);
        if (way != filter) {
            puts("each piece is a datagram");
            bufferevent_disable(sides[1], EV_READ);
            evbuffer_add_reference(bufferevent_get_output(sides[0]), "one", 3, NULL, NULL);
            evbuffer_add_reference(bufferevent_get_output(sides[0]), "three", 5, NULL, NULL);
            settle();
            const size_t first = next_datagram(1);
            SHOW(next_datagram(1) - first);
            bufferevent_enable(sides[1], EV_READ);
            struct sockaddr_in6 peer = {0};
            SHOW(BIO_dgram_get_peer(SSL_get_rbio(bufferevent_openssl_get_ssl(sides[1])), &peer));
            SHOW(ntohs(peer.sin6_port) == port_of(sockets[0]));
        }
        telling(sides[1], "server");
        SHOW(SSL_shutdown(bufferevent_openssl_get_ssl(sides[0])));
        RUN_UNTIL(events_told == 3)
        free_sides();
    }
    tear_down();
}

SCENE(dtls_divides_no_message_of_a_long_queue) {
    static const char message[1500];
    set_up_for(DTLS_method());
    start_sides(connected_bio, BEV_OPT_CLOSE_ON_FREE);
    RUN_UNTIL(events_told == 2)
    bufferevent_disable(sides[1], EV_READ);
    struct evbuffer* output = bufferevent_get_output(sides[0]);
    for (size_t single = 0; single <= 1000; single += 1000) {
        bufferevent_set_max_single_write(sides[0], single);
        for (int i = 0; i < 48; ++i) {
            evbuffer_add_reference(output, message, sizeof message, NULL, NULL);
        }
        RUN_UNTIL(evbuffer_get_length(output) == 0)
        int whole = 0;
        while (next_datagram(1) > sizeof message) {
            ++whole;
        }
        SHOW(whole);
    }
    free_sides();
    tear_down();
}

SCENE(dtls_keeps_whole_a_message_that_is_added_in_pieces) {
    static const char body[900];
    set_up_for(DTLS_method());
    start_sides(connected_bio, BEV_OPT_CLOSE_ON_FREE);
    RUN_UNTIL(events_told == 2)
    bufferevent_disable(sides[1], EV_READ);
    struct evbuffer* output = bufferevent_get_output(sides[0]);
    struct evbuffer* head = evbuffer_new();
    for (int way = 0; way < 3; ++way) {
        if (way == 0) {
            evbuffer_add(output, "head", 4);
        } else if (way == 1) {
            evbuffer_add_printf(output, "%d", way);
        } else {
            evbuffer_add(head, "head", 4);
            evbuffer_add_buffer(output, head);
        }
        evbuffer_add(output, body, sizeof body);
        RUN_UNTIL(evbuffer_get_length(output) == 0)
        SHOW(next_datagram(1) > sizeof body);
        SHOW(next_datagram(1));
    }
    evbuffer_free(head);
    free_sides();
    tear_down();
}

SCENE(dtls_renegotiates) {
    set_up_for(DTLS_method());
    SSL_CTX_set_options(context, SSL_OP_ALLOW_CLIENT_RENEGOTIATION);
    start_sides(connected_bio, BEV_OPT_CLOSE_ON_FREE);
    RUN_UNTIL(events_told == 2)
    MUST(bufferevent_ssl_renegotiate(sides[0]) == 0);
    RUN_UNTIL(events_told == 3)
    SHOW(SSL_total_renegotiations(bufferevent_openssl_get_ssl(sides[0])));
    carry(0, 100);
    carry(1, 100);
    free_sides();
    tear_down();
}

static unsigned resend_soon(SSL* ssl, unsigned former) {
    (void)ssl;
    return former == 0 ? 20000 : 60000000;
}

SCENE(the_program_has_a_lost_greeting_sent_again) {
    set_up_for(DTLS_method());
    start_sides(connected_bio, BEV_OPT_CLOSE_ON_FREE);
    SSL* ssl = bufferevent_openssl_get_ssl(sides[0]);
    DTLS_set_timer_cb(ssl, resend_soon);
    /* The greeting leaves, and is lost before the server's turn. */
    while (next_datagram(1) == 0) {
        event_base_loop(base, EVLOOP_ONCE);
    }
    /* On a busy machine OpenSSL finds the time up within the first call, and sends it itself. */
    while (events_told < 2) {
        MUST(DTLSv1_handle_timeout(ssl) >= 0);
        run_for(5);
    }
    SHOW_TEXT(SSL_get_version(ssl));
    carry(0, 100);
    free_sides();
    tear_down();
}

OURS(dtls_ignores_stray_datagrams_and_gets_its_bio_back) {
    set_up_for(DTLS_method());
    start_sides(connected_bio, 0);
    RUN_UNTIL(events_told == 2)
    MUST(send(sockets[0], "", 0, 0) == 0 && send(sockets[0], "junk", 4, 0) == 4);
    carry(0, 40000);
    SSL* client = bufferevent_openssl_get_ssl(sides[0]);
    SSL* server = bufferevent_openssl_get_ssl(sides[1]);
    free_sides();
    char text[8];
    MUST(BIO_method_type(SSL_get_rbio(server)) == BIO_TYPE_DGRAM);
    MUST(SSL_write(client, "after", 5) == 5 && SSL_read(server, text, sizeof text) == 5);
    SSL_free(client);
    SSL_free(server);
    tear_down();
}
