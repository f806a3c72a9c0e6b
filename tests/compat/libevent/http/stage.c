#include "stage.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

struct event_base* base;
struct evhttp* server;
struct evhttp_request* held;
int closes;

static struct sockaddr_un stage_address;
static socklen_t stage_address_size = sizeof stage_address;

void open_stage(Handler* handler) {
    signal(SIGPIPE, SIG_IGN);
    base = event_base_new();
    server = evhttp_new(base);
    evhttp_set_gencb(server, handler, NULL);

    /* Without a name, the kernel picks one. */
    const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct sockaddr* address = (struct sockaddr*)&stage_address;
    stage_address.sun_family = AF_UNIX;
    MUST(bind(fd, address, sizeof(sa_family_t)) == 0 && listen(fd, 16) == 0);
    MUST(getsockname(fd, address, &stage_address_size) == 0);
    MUST(evhttp_accept_socket(server, fd) == 0);
}

void close_stage(void) {
    if (server != NULL) {
        evhttp_free(server);
    }
    settle();
    event_base_free(base);
}

int serve_on_loopback(void) {
    struct evhttp_bound_socket* bound = evhttp_bind_socket_with_handle(server, "127.0.0.1", 0);
    MUST(bound != NULL);
    return port_of(evhttp_bound_socket_get_fd(bound));
}

void settle(void) {
    for (int round = 0; round < 6; ++round) {
        event_base_loop(base, EVLOOP_NONBLOCK);
    }
}

void run_until(const int* count, int wanted) {
    while (*count < wanted) {
        MUST(event_base_loop(base, EVLOOP_ONCE) == 0);
    }
}

int call(void) {
    const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    MUST(connect(fd, (struct sockaddr*)&stage_address, stage_address_size) == 0);
    return fd;
}

void say(int client, const char* text) {
    MUST(write(client, text, strlen(text)) == (ssize_t)strlen(text));
}

static void cross_out_dates(char* text) {
    while ((text = strstr(text, " GMT")) != NULL) {
        memset(text - 25, 'x', 29);
    }
}

const char* hear(int client) {
    static char heard[64 * 1024];
    size_t size = 0;
    ssize_t count = 0;
    do {
        settle();
        count = recv(client, heard + size, sizeof heard - size - 8, MSG_DONTWAIT);
        size += count > 0 ? (size_t)count : 0;
    } while (count > 0);
    snprintf(heard + size, 8, "%s", count == 0 || errno != EAGAIN ? "<end>" : "");
    cross_out_dates(heard);
    return heard;
}

void hang_up(int client) {
    close(client);
    settle();
}

const char* ask(const char* request) {
    const int client = call();
    say(client, request);
    const char* reply = hear(client);
    hang_up(client);
    return reply;
}

void show_exchange(const char* request) {
    show_escaped(">", request);
    show_escaped("<", ask(request));
}

void show_bytes(const char* what, const char* bytes, size_t size) {
    printf("%s ", what);
    for (size_t at = 0; at < size; ++at) {
        const unsigned char byte = (unsigned char)bytes[at];
        if (byte == '\r' && at + 1 < size && bytes[at + 1] == '\n') {
            putchar('|');
            ++at;
        } else {
            printf(byte >= ' ' && byte <= '~' && byte != '|' ? "%c" : "\\%02x", byte);
        }
    }
    putchar('\n');
}

void show_escaped(const char* what, const char* text) {
    text = text != NULL ? text : "NULL";
    show_bytes(what, text, strlen(text));
}

void show_headers(const char* what, const struct evkeyvalq* headers) {
    char line[4096] = "";
    const struct evkeyval* header = NULL;
    TAILQ_FOREACH(header, headers, next) {
        const size_t used = strlen(line);
        snprintf(line + used, sizeof line - used, "[%s=%s]", header->key, header->value);
    }
    cross_out_dates(line);
    show_escaped(what, line);
}

void show_buffer(const char* what, struct evbuffer* buffer) {
    show_bytes(what, (const char*)evbuffer_pullup(buffer, -1), evbuffer_get_length(buffer));
}

void show_uri(const struct evhttp_uri* uri) {
    if (uri == NULL) {
        puts("  no URI");
        return;
    }
    const char* parts[] = {evhttp_uri_get_scheme(uri), evhttp_uri_get_userinfo(uri),
                           evhttp_uri_get_host(uri),   evhttp_uri_get_path(uri),
                           evhttp_uri_get_query(uri),  evhttp_uri_get_fragment(uri)};
    for (size_t index = 0; index < COUNT(parts); ++index) {
        printf(parts[index] != NULL ? "  <%s>" : "  -", parts[index]);
    }
    char joined[256];
    const char* text = evhttp_uri_join((struct evhttp_uri*)uri, joined, sizeof joined);
    printf("  %d  %s\n", evhttp_uri_get_port(uri), text != NULL ? text : "NULL");
}

void reply_with(struct evhttp_request* request, int status, const char* body) {
    struct evbuffer* buffer = evbuffer_new();
    evbuffer_add(buffer, body, strlen(body));
    evhttp_send_reply(request, status, NULL, buffer);
    MUST(evbuffer_get_length(buffer) == 0);
    evbuffer_free(buffer);
}

void answer(struct evhttp_request* request, void* text) {
    if (text != NULL) {
        reply_with(request, 200, text);
    } else {
        evhttp_send_reply(request, 200, "OK", evhttp_request_get_input_buffer(request));
    }
}

void note_close(struct evhttp_connection* evcon, void* unused) {
    (void)evcon, (void)unused;
    puts("closed");
    ++closes;
}

void hold(struct evhttp_request* request, void* unused) {
    (void)unused;
    held = request;
    printf("holding %s\n", evhttp_request_get_uri(request));
    evhttp_connection_set_closecb(evhttp_request_get_connection(request), note_close, NULL);
}
