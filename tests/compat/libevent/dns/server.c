/* The server side, as seen on the wire. */
#include "stage.h"

#include <fcntl.h>
#include <sys/wait.h>

#define HEADER(flags, count) "ID" flags "\0" count "\0\0\0\0\0\0"
#define QUESTION "\2Ab\1c\0\0\1\0\1"
#define PLAIN HEADER("\1\0", "\1") QUESTION
#define ASK(message) ask(message, sizeof(message) - 1)

static struct evdns_server_port* port;
static int server_socket;
static int client;
/* The last request, which the scene deals with. */
static struct evdns_server_request* held;
static unsigned char reply[2048];

static void hold_request(struct evdns_server_request* request, void* argument) {
    MUST(argument == &held);
    held = request;
    ++questions;
}

static void open_port(void) {
    base = event_base_new();
    server_socket = udp_socket();
    client = udp_socket();
    struct sockaddr_in address;
    socklen_t size = sizeof address;
    MUST(getsockname(server_socket, (struct sockaddr*)&address, &size) == 0);
    MUST(connect(client, (struct sockaddr*)&address, size) == 0 && fcntl(client, F_SETFL, 0) == 0);
    port = evdns_add_server_port_with_base(base, server_socket, 0, hold_request, &held);
}

static void close_port(void) {
    evdns_close_server_port(port);
    event_base_free(base);
}

static void ask(const char* message, size_t size) {
    held = NULL;
    MUST(send(client, message, size, 0) == (ssize_t)size);
    MUST(event_base_loop(base, EVLOOP_ONCE) == 0);
    printf("request: %d questions, flags %#x\n", held ? held->nquestions : 0,
           held ? (unsigned)held->flags : 0);
    for (int index = 0; held != NULL && index < held->nquestions; ++index) {
        const struct evdns_server_question* question = held->questions[index];
        printf("'%s' %d %d\n", question->name, question->type, question->dns_question_class);
    }
}

static ssize_t respond(int code) {
    SHOW(evdns_server_request_respond(held, code));
    const ssize_t size = recv(client, reply, sizeof reply, 0);
    for (ssize_t at = 0; at < size; ++at) {
        printf("%02x%c", reply[at], at + 1 < size ? ' ' : '\n');
    }
    return size;
}

SCENE(requests_well_and_badly_formed) {
    open_port();
    ASK(HEADER("\7\xff", "\2") QUESTION "\1z\xc0\x0c\0\2\0\3");
    respond(0);
    ASK(HEADER("\x10\0", "\1") "\0\0\xff\0\1");
    respond(5);
    ASK("ID\1\0\0\1\0\0\0\0\0\1" QUESTION "\0\0\x29\x10\0\0\0\0\0\0\0");
    respond(0);
    ASK(HEADER("\x81\0", "\1") QUESTION);
    ASK(HEADER("\1\0", "\0"));
    ASK(HEADER("\1\0", "\2") QUESTION);
    ASK(HEADER("\1\0", "\1") "\xc0\x0c\0\1\0\1");
    ASK(HEADER("\1\0", "\1") "\xc0\xff\0\1\0\1");
    ASK(HEADER("\1\0", "\1") "\x20short");
    ASK(PLAIN);
    SHOW(evdns_server_request_drop(held));
    SHOW(recv(client, reply, sizeof reply, MSG_DONTWAIT));
    SHOW(evdns_add_server_port_with_base(base, server_socket, 1, hold_request, NULL) != NULL);
    close_port();
}

SCENE(replies_with_each_kind_of_record) {
    open_port();
    ASK(PLAIN);
    struct sockaddr_in sender;
    SHOW(evdns_server_request_get_requesting_addr(held, (struct sockaddr*)&sender, 4));
    SHOW(evdns_server_request_get_requesting_addr(held, (struct sockaddr*)&sender, sizeof sender));
    SHOW(ntohs(sender.sin_port) == port_of(client));
    struct in_addr address = {htonl(0x0a00c802)};
    SHOW(evdns_server_request_add_reply(held, EVDNS_ADDITIONAL_SECTION, "t.c", 16, 3, -1, 3, 0,
                                        "\2hi"));
    SHOW(evdns_server_request_add_reply(held, EVDNS_ADDITIONAL_SECTION, "c", 10, 1, 0, 0, 0, NULL));
    SHOW(evdns_server_request_add_reply(held, EVDNS_AUTHORITY_SECTION, "c", 2, 1, 1, -1, 1, "n.c"));
    SHOW(evdns_server_request_add_reply(held, 3, "c", 1, 1, 1, 0, 0, NULL));
    SHOW(evdns_server_request_add_a_reply(held, "Ab.c", 1, &address, 7));
    SHOW(evdns_server_request_add_aaaa_reply(held, "ab.c", 1, &in6addr_loopback, 70000));
    SHOW(evdns_server_request_add_cname_reply(held, "x.Ab.c", "y.x.Ab.c", 8));
    SHOW(evdns_server_request_add_ptr_reply(held, &address, NULL, "ab.c", 9));
    SHOW(evdns_server_request_add_ptr_reply(held, NULL, "1.in-addr.arpa", "other", 9));
    SHOW(evdns_server_request_add_ptr_reply(held, &address, "both", "ab.c", 9));
    SHOW(evdns_server_request_add_ptr_reply(held, NULL, NULL, "ab.c", 9));
    evdns_server_request_set_flags(held, EVDNS_FLAGS_AA);
    evdns_server_request_set_flags(held, EVDNS_FLAGS_RD);
    SHOW(evdns_server_request_respond(held, 16));
    SHOW(evdns_server_request_respond(held, -1));
    respond(3);
    close_port();
}

static void close_in_callback(struct evdns_server_request* request, void* unused) {
    (void)unused;
    evdns_close_server_port(port);
    held = request;
}

SCENE(a_closed_port_lasts_for_its_requests) {
    open_port();
    ASK(PLAIN);
    struct evdns_server_request* first = held;
    ASK(PLAIN);
    evdns_close_server_port(port);
    respond(0);
    SHOW(fcntl(server_socket, F_GETFD) >= 0);
    evdns_server_request_drop(first);
    SHOW(fcntl(server_socket, F_GETFD) >= 0);
    SHOW(event_base_dispatch(base));

    int ends[2];
    MUST(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, ends) == 0);
    port = evdns_add_server_port_with_base(base, ends[0], 0, close_in_callback, NULL);
    client = ends[1];
    ASK(PLAIN);
    respond(0);
    event_base_free(base);
}

OURS(replies_are_well_formed) {
    open_port();
    ASK("ID");
    MUST(held == NULL);
    ASK(HEADER("\1\0", "\1") "\3a\0b\0\0\1\0\1");
    MUST(held == NULL);
    ASK(HEADER("\1\0", "\1") "\3a.b\0\0\1\0\1");
    MUST(respond(0) == 21 && memcmp(reply + 12, "\3a.b", 5) == 0);

    ASK(PLAIN);
    const struct in_addr addresses[40] = {{0}};
    MUST(evdns_server_request_add_a_reply(held, "a..b", 1, addresses, 1) == -1);
    MUST(evdns_server_request_add_cname_reply(held, "a", "..", 1) == -1);
    MUST(evdns_server_request_add_reply(held, 0, "a", 1, 1, 1, -1, 0, "x") == -1);
    MUST(evdns_server_request_add_a_reply(held, "Ab.c.", 40, addresses, 1) == 0);
    /* The header, the question, and 30 records of 16 bytes, with the TC flag. */
    MUST(respond(0) == 12 + 10 + 30 * 16 && reply[7] == 30 && (reply[2] & 2) != 0);
    close_port();
}

static void respond_at_once(struct evdns_server_request* request, void* blocked) {
    ++questions;
    *(int*)blocked += evdns_server_request_respond(request, 0);
}

OURS(replies_wait_for_a_full_socket) {
    base = event_base_new();
    int ends[2];
    int blocked = 0;
    const int smallest = 1;
    MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    MUST(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &smallest, sizeof smallest) == 0);
    port = evdns_add_server_port_with_base(base, ends[0], 0, respond_at_once, &blocked);
    char message[] = PLAIN;
    int sent = 0;
    for (int extra = 3; extra > 0; extra -= blocked) {
        message[0] = (char)sent++;
        MUST(send(ends[1], message, sizeof message - 1, 0) > 0 && sent < 100);
        settle();
    }
    MUST(blocked == 1 && questions == sent - 2);
    for (int index = 0; index < sent; ++index) {
        MUST(recv(ends[1], reply, sizeof reply, MSG_DONTWAIT) > 0 && reply[0] == index);
        settle();
    }
    close_port();
}

static void end_loop(int fd, short what, void* unused) {
    (void)fd, (void)what, (void)unused;
    event_base_loopbreak(base);
}

static void expect_from_dig(const char* arguments, const char* expected) {
    char text[4096];
    snprintf(text, sizeof text, "dig -r @127.0.0.1 -p %s +time=100 +tries=1 %s 2>&1",
             strchr(server_address, ':') + 1, arguments);
    FILE* output = popen(text, "r");
    MUST(output != NULL);
    size_t size = 0;
    for (ssize_t count = 1; count > 0; size += (size_t)count) {
        event_base_once(base, fileno(output), EV_READ, end_loop, NULL, NULL);
        event_base_dispatch(base);
        count = read(fileno(output), text + size, sizeof text - 1 - size);
        MUST(count >= 0);
    }
    text[size] = '\0';
    const int status = pclose(output);
    if (WEXITSTATUS(status) == 127) {
        skip("dig is not installed (bind9-dnsutils)");
    }
    puts(text);
    MUST(status == 0 && strstr(text, expected) != NULL && strstr(text, "alformed") == NULL);
}

OURS(dig_understands_the_replies) {
    open_stage();
    unsetenv("LD_PRELOAD");
    expect_from_dig("+short alias.test two.test AAAA -x 10.0.0.1",
                    "real.test.\n127.0.0.1\n::1\n::2\nHost.test.\n");
    expect_from_dig("+ignore many.test", "flags: qr tc rd; QUERY: 1, ANSWER: 30,");
    close_stage();
}
