#include "peer.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

struct evhttp_connection* connection;
int outcomes;
int last_outcome;
int peer = -1;
static int peer_listener;

int peer_port(void) {
    return port_of(peer_listener);
}

static void drop_connection(void) {
    if (connection != NULL) {
        evhttp_connection_free(connection);
    }
    peer_closes();
}

void reconnect(void) {
    drop_connection();
    connection = evhttp_connection_base_new(base, NULL, "127.0.0.1", (ev_uint16_t)peer_port());
    evhttp_connection_set_closecb(connection, note_close, NULL);
}

void open_peer(void) {
    signal(SIGPIPE, SIG_IGN);
    base = event_base_new();
    peer_listener = listen_on_loopback();
    reconnect();
}

void close_peer(void) {
    drop_connection();
    close(peer_listener);
    close_stage();
}

static void run_until_readable(int fd) {
    const double deadline = steady_time() + 20;
    struct pollfd wanted = {fd, POLLIN, 0};
    for (settle(); poll(&wanted, 1, 1) == 0; settle()) {
        MUST(steady_time() < deadline);
    }
}

void peer_accepts(void) {
    peer_closes();
    run_until_readable(peer_listener);
    peer = accept(peer_listener, NULL, NULL);
}

const char* peer_reads(const char* ending) {
    static char text[4096];
    size_t size = 0;
    do {
        run_until_readable(peer);
        const ssize_t count = read(peer, text + size, sizeof text - size - 1);
        MUST(count > 0);
        size += (size_t)count;
        text[size] = '\0';
    } while (strstr(text, ending) == NULL);
    return text;
}

void peer_sees_end(void) {
    char byte = 0;
    run_until_readable(peer);
    MUST(read(peer, &byte, 1) <= 0);
}

void peer_says(const char* text) {
    say(peer, text);
}

void peer_closes(void) {
    if (peer >= 0) {
        close(peer);
    }
    peer = -1;
}

static void show_outcome(struct evhttp_request* request, void* name) {
    ++outcomes;
    if (request == NULL) {
        printf("%s failed\n", (char*)name);
        return;
    }
    last_outcome = evhttp_request_get_response_code(request);
    const char* reason = evhttp_request_get_response_code_line(request);
    printf("%s: %d %s, HTTP/%d.%d, kind %d, sizes %zu %zu, connected %d\n", (char*)name,
           last_outcome, reason != NULL ? reason : "NULL", request->major, request->minor,
           request->kind, request->headers_size, request->body_size, request->evcon != NULL);
    show_headers("  headers", request->input_headers);
    show_buffer("  body", request->input_buffer);
}

static void show_error(enum evhttp_request_error error, void* name) {
    last_outcome = -1 - (int)error;
    printf("%s: error %d\n", (char*)name, error);
}

struct evhttp_request* new_request(char* name) {
    struct evhttp_request* request = evhttp_request_new(show_outcome, name);
    evhttp_request_set_error_cb(request, show_error);
    return request;
}

struct evhttp_request* get(char* target) {
    struct evhttp_request* request = new_request(target);
    MUST(evhttp_make_request(connection, request, EVHTTP_REQ_GET, target) == 0);
    return request;
}
