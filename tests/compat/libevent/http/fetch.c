/* Usage: fetch PORT [CERTIFICATE]
 *
 * Makes a series of requests of the tests' nginx on 127.0.0.1, and prints the outcomes. With a
 * certificate to trust, it speaks TLS. */
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <event2/http.h>

#include <openssl/ssl.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct Step {
    enum evhttp_cmd_type type;
    const char* target;
    size_t size;
} steps[] = {
    {EVHTTP_REQ_GET, "/hello", 0},        {EVHTTP_REQ_PUT, "/file", 3000000},
    {EVHTTP_REQ_HEAD, "/file", 0},        {EVHTTP_REQ_GET, "/file", 0},
    {EVHTTP_REQ_GET, "/chunked/file", 0}, {EVHTTP_REQ_DELETE, "/file", 0},
    {EVHTTP_REQ_POST, "/request?q", 1},   {EVHTTP_REQ_GET, "/connection", 0},
};
static const struct Step* const last_step = &steps[sizeof steps / sizeof *steps - 1];
static struct event_base* base;

static unsigned char pattern_at(size_t offset) {
    return (unsigned char)('a' + offset % 23);
}

static void show_reply(struct evhttp_request* request, void* step) {
    if (step == last_step) {
        event_base_loopbreak(base);
    }
    if (request == NULL) {
        puts("failed");
        return;
    }
    struct evbuffer* body = evhttp_request_get_input_buffer(request);
    const size_t size = evbuffer_get_length(body);
    const unsigned char* bytes = evbuffer_pullup(body, -1);
    size_t matching = 0;
    while (matching < size && bytes[matching] == pattern_at(matching)) {
        ++matching;
    }
    printf("%d ", evhttp_request_get_response_code(request));
    if (matching == size) {
        printf("%zu\n", size);
    } else {
        printf("%.*s\n", (int)(bytes[size - 1] == '\n' ? size - 1 : size), bytes);
    }
}

static struct bufferevent* tls_stream(const char* certificate) {
    SSL_CTX* context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_load_verify_locations(context, certificate, NULL);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL* session = SSL_new(context);
    SSL_CTX_free(context);
    return bufferevent_openssl_socket_new(base, -1, session, BUFFEREVENT_SSL_CONNECTING,
                                          BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS);
}

int main(int argc, char** argv) {
    signal(SIGPIPE, SIG_IGN);
    base = event_base_new();
    struct evhttp_connection* connection = evhttp_connection_base_bufferevent_new(
        base, NULL, argc > 2 ? tls_stream(argv[2]) : NULL, "127.0.0.1", (ev_uint16_t)atoi(argv[1]));
    for (const struct Step* step = steps; step <= last_step; ++step) {
        struct evhttp_request* request = evhttp_request_new(show_reply, (void*)step);
        evhttp_add_header(evhttp_request_get_output_headers(request), "Host", "localhost");
        evhttp_add_header(evhttp_request_get_output_headers(request), "X-Test", "x");
        unsigned char* body = malloc(step->size + 1);
        for (size_t offset = 0; offset < step->size; ++offset) {
            body[offset] = pattern_at(offset);
        }
        evbuffer_add(evhttp_request_get_output_buffer(request), body, step->size);
        free(body);
        evhttp_make_request(connection, request, step->type, step->target);
    }
    event_base_dispatch(base);
    evhttp_connection_free(connection);
    event_base_free(base);
    return 0;
}
