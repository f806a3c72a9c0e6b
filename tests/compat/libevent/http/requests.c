/* What a server makes of requests. */
#include "stage.h"

#include <event2/event_compat.h>
#include <event2/http_compat.h>
#include <event2/listener.h>

#include <fcntl.h>
#include <netinet/in.h>

static void describe(struct evhttp_request* request, void* unused) {
    (void)unused;
    printf("  type %d, HTTP/%d.%d, kind %d, flags %d, sizes %zu %zu, chunked %d, code %d\n",
           evhttp_request_get_command(request), request->major, request->minor, request->kind,
           request->flags, request->headers_size, request->body_size, request->chunked,
           evhttp_request_get_response_code(request));
    show_escaped("  uri", evhttp_request_get_uri(request));
    show_uri(evhttp_request_get_evhttp_uri(request));
    show_escaped("  host", evhttp_request_get_host(request));
    show_headers("  headers", evhttp_request_get_input_headers(request));
    show_buffer("  body", evhttp_request_get_input_buffer(request));
    answer(request, NULL);
}

static const char* const usual_requests[] = {
    GET("/a/b?c=d#e"),
    GET("/a b c"),
    GET("/\xc3\xa4?[x]={y}"),
    GET("//a/b"),
    GET("a"),
    GET("http://other:81/p"),
    "GET http://other/ HTTP/1.1\r\nProxy-Connection: keep-alive\r\n\r\n",
    GET("ftp://other/p"),
    "OPTIONS * HTTP/1.1\r\nHost: [::1]:80\r\n\r\n",
    "HEAD / HTTP/1.1\r\nhost: Name:80\r\n\r\n",
    "TRACE / HTTP/1.1\r\nHost: [::1]\r\n\r\n",
    "DELETE / HTTP/1.1\r\nHost: h:\r\nContent-Length: 1\r\n\r\nx",
    "PATCH / HTTP/1.1\r\nHost: 123\r\nContent-Length: 0\r\n\r\n",
    "PUT / HTTP/1.1\r\n\r\n",
    "CONNECT name:443 HTTP/1.1\r\n\r\n",
    "CONNECT [::1]:443 HTTP/1.0\r\n\r\n",
    "GET / HTTP/1.0\r\n\r\n",
    "GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n",
    "GET / HTTP/1.0\r\nConnection: close\r\n\r\n",
    "GET / HTTP/1.1\r\nConnection: Close\r\n\r\n",
    "GET / HTTP/1.1\nHost: h\n\n",
    "GET / HTTP/1.1\r\nA: 1\r\n 2\r\nB: \r\nA: 3\r\n\r\n",
    GET("/a\1b\tc\177?d=\33"),
    POST("A: \1b\tc\177\r\nB: d\r\n \v\f\r\nContent-Length: 1\r\n") "a" GET("/\2"),
    POST(CHUNKED) "0\r\nTrailer: \1\r\n\r\n",
    POST("Connection: keep alive\r\nProxy-Connection: \"a\"; b=c\r\n") GET("/second"),
    POST("Connection: close\1\r\n") GET("/second"),
    POST("Content-Length: 5\r\n") "hello",
    POST(CHUNKED) "2\r\nhe\r\nA\r\n0123456789\r\n0\r\nTrailer: t\r\n\r\n",
    POST("Content-Length: 1\r\n") "a" GET("/second") POST(CHUNKED) "1\r\nb\r\n0\r\n\r\n",
};

SCENE(requests_are_read) {
    open_stage(describe);
    evhttp_set_allowed_methods(server, 0x1ff);
    for (size_t index = 0; index < COUNT(usual_requests); ++index) {
        show_exchange(usual_requests[index]);
    }
    close_stage();
}

static void mirror(struct evhttp_request* request, void* unused) {
    (void)unused;
    struct evbuffer* body = evhttp_request_get_output_buffer(request);
    const struct evkeyval* header = NULL;
    evbuffer_add_printf(body, "%d %s ", request->type, request->uri);
    TAILQ_FOREACH(header, request->input_headers, next) {
        evbuffer_add_printf(body, "[%s=%s]", header->key, header->value);
    }
    answer(request, NULL);
}

/* The first piece has `first` bytes, and the others `step`. */
static void expect_in_pieces(const char* request, size_t first, size_t step, const char* reply) {
    const int client = call();
    const size_t size = strlen(request);
    for (size_t at = 0, count = first; at < size; at += count, count = step) {
        send(client, request + at, count < size - at ? count : size - at, 0);
        event_base_loop(base, EVLOOP_NONBLOCK);
        event_base_loop(base, EVLOOP_NONBLOCK);
    }
    MUST(strcmp(hear(client), reply) == 0);
    close(client);
}

BASELESS_SCENE(requests_may_be_split_anywhere) {
    open_stage(mirror);
    evhttp_set_allowed_methods(server, 0x1ff);
    for (size_t index = 0; index < COUNT(usual_requests); ++index) {
        const char* request = usual_requests[index];
        char* whole = strdup(ask(request));
        MUST(strstr(whole, " 200 OK\r\n") != NULL);
        show_bytes("<", whole, strcspn(whole, "\r"));
        expect_in_pieces(request, 1, 1, whole);
        for (size_t first = 1; first < strlen(request); ++first) {
            expect_in_pieces(request, first, strlen(request), whole);
        }
        free(whole);
    }
    close_stage();
}

SCENE(requests_are_refused) {
    static const char* const requests[] = {
        GET("/<missing>&"),
        "GET / HTTP/1.0\r\n\r\n",
        "OPTIONS / HTTP/1.1\r\n\r\n",
        "BREW / HTTP/1.1\r\n\r\n",
        "get / HTTP/1.1\r\n\r\n",
        "nonsense\r\n",
        "GET /\r\n\r\n",
        "GET / HTTP/2.0\r\n\r\n",
        GET("http://[/"),
        GET(":"),
        "GET / HTTP/1.1\r\nno colon\r\n\r\n",
        POST("Content-Length: x\r\n"),
        POST("Content-Length: -1\r\n"),
        POST("Content-Length: 1\r\nExpect: more\r\n"),
        "GET / HTTP/1.1\r\nExpect: more\r\n\r\n",
    };
    open_stage(NULL);
    for (size_t index = 0; index < COUNT(requests); ++index) {
        show_exchange(requests[index]);
    }
    close_stage();
}

SCENE(sizes_are_limited) {
    open_stage(answer);
    evhttp_set_max_headers_size(server, 21);
    show_exchange(GET("/"));
    show_exchange(GET("/a"));
    show_exchange(GET("/a-first-line-that-is-too-long-all-by-itself"));
    evhttp_set_max_headers_size(server, -1);

    evhttp_set_max_body_size(server, 4);
    show_exchange(POST("Content-Length: 4\r\n") "four");
    show_exchange(POST("Content-Length: 5\r\n"));
    show_exchange(POST(CHUNKED) "3\r\nabc\r\n2\r\nde\r\n0\r\n\r\n");
    show_exchange(POST("Content-Length: 5\r\nExpect: 100-continue\r\n"));
    int client = call();
    say(client, POST("Content-Length: 4\r\nExpect: 100-Continue\r\n"));
    show_escaped("invited", hear(client));
    say(client, "four");
    show_escaped("answered", hear(client));
    hang_up(client);

    SHOW(evhttp_set_flags(server, 2));
    SHOW(evhttp_set_flags(server, EVHTTP_SERVER_LINGERING_CLOSE));
    client = call();
    say(client, POST("Content-Length: 10\r\n") "123456");
    show_escaped("lingering", hear(client));
    say(client, "7890");
    show_escaped("refused", hear(client));
    hang_up(client);
    show_exchange(POST("Content-Length: 5\r\nExpect: 100-continue\r\n"));
    show_exchange(POST(CHUNKED) "5\r\nabcde\r\n");

    evhttp_set_max_body_size(server, -1);
    show_exchange(POST("Content-Length: 5\r\n") "fives");
    close_stage();
}

static void show_route(const char* host, const char* target) {
    char request[256];
    snprintf(request, sizeof request, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", target, host);
    const char* reply = ask(request);
    printf("%s %s: %.12s", host, target, reply);
    show_escaped("", strstr(reply, "Content-Type"));
}

static struct evhttp* make_host(char* name) {
    struct evhttp* host = evhttp_new(base);
    evhttp_set_gencb(host, answer, name);
    evhttp_set_default_content_type(host, "unused");
    return host;
}

SCENE(requests_are_routed) {
    open_stage(NULL);
    evhttp_set_gencb(server, answer, "other");
    SHOW(evhttp_set_cb(server, "/a b", answer, "first"));
    SHOW(evhttp_set_cb(server, "/a b", answer, "again"));
    SHOW(evhttp_set_cb(server, "/c", answer, "second"));
    SHOW(evhttp_set_cb(server, "", answer, "empty"));
    static const char* const targets[] = {"/a%20b?q", "/a+b", "/c", "/C",
                                          "/c/",      "%2fc", "?q", "http://h/c"};
    for (size_t index = 0; index < COUNT(targets); ++index) {
        show_route("h", targets[index]);
    }
    SHOW(evhttp_del_cb(server, "/c"));
    SHOW(evhttp_del_cb(server, "/c"));
    show_route("h", "/c");

    struct evhttp* wide = make_host("wide");
    struct evhttp* narrow = make_host("narrow");
    struct evhttp* bound = make_host("bound");
    SHOW(evhttp_bind_socket(bound, "127.0.0.1", 0));
    SHOW(evhttp_add_virtual_host(server, "bound", bound));
    SHOW(evhttp_add_virtual_host(server, "*.example", wide));
    SHOW(evhttp_add_virtual_host(server, "twice", wide));
    SHOW(evhttp_add_virtual_host(wide, "a*z.example", narrow));
    SHOW(evhttp_add_server_alias(narrow, "Alias"));
    SHOW(evhttp_add_server_alias(server, "main.example"));
    static const char* const hosts[] = {"x.example",   "X.EXAMPLE:80", ".example", "example",
                                        "a-z.example", "az.example",   "alias",    "main.example"};
    for (size_t index = 0; index < COUNT(hosts); ++index) {
        show_route(hosts[index], "/");
    }
    show_route("h", "http://alias/");
    show_route("h", "http://x.example/");
    SHOW(evhttp_remove_server_alias(narrow, "ALIAS"));
    SHOW(evhttp_remove_server_alias(narrow, "alias"));
    show_route("alias", "/");
    SHOW(evhttp_remove_virtual_host(wide, narrow));
    SHOW(evhttp_remove_virtual_host(wide, narrow));
    show_route("az.example", "/");
    evhttp_free(narrow);
    evhttp_free(bound);
    close_stage();
}

static int served;

static void show_peer(struct evhttp_request* request, void* client) {
    struct evhttp_connection* evcon = evhttp_request_get_connection(request);
    char* address = NULL;
    ev_uint16_t port = 0;
    evhttp_connection_get_peer(evcon, &address, &port);
    SHOW_TEXT(address);
    SHOW_TEXT(request->remote_host);
    if (client != NULL) {
        const struct sockaddr_in* remote = (const void*)evhttp_connection_get_addr(evcon);
        SHOW(port == port_of(*(int*)client) && port == request->remote_port);
        SHOW(remote->sin_family == AF_INET && ntohs(remote->sin_port) == port);
    }
    SHOW(evhttp_connection_get_server(evcon) == server);
    SHOW(evhttp_connection_get_base(evcon) == base);
    answer(request, "");
    ++served;
}

static void visit_on(int fd) {
    int client = connect_to_loopback(port_of(fd));
    evhttp_set_gencb(server, show_peer, &client);
    say(client, GET("/"));
    run_until(&served, served + 1);
    hang_up(client);
}

static void count_socket(struct evhttp_bound_socket* bound, void* count) {
    *(int*)count += evhttp_bound_socket_get_fd(bound) >= 0;
}

SCENE(servers_listen) {
    open_stage(show_peer);
    ask(GET("/"));

    struct evhttp_bound_socket* named = evhttp_bind_socket_with_handle(server, "127.0.0.1", 0);
    const int fd = evhttp_bound_socket_get_fd(named);
    SHOW(evconnlistener_get_fd(evhttp_bound_socket_get_listener(named)) == fd);
    SHOW(fcntl(fd, F_GETFD));
    SHOW((fcntl(fd, F_GETFL) & O_NONBLOCK) != 0);
    static const int options[] = {SO_REUSEADDR, SO_KEEPALIVE};
    for (size_t index = 0; index < COUNT(options); ++index) {
        int on = 0;
        socklen_t size = sizeof on;
        getsockopt(fd, SOL_SOCKET, options[index], &on, &size);
        SHOW(on);
    }
    visit_on(fd);
    SHOW(evhttp_bind_socket(server, "127.0.0.1", (ev_uint16_t)port_of(fd)));
    SHOW(errno == EADDRINUSE);

    const int given = listen_on_loopback();
    evutil_make_socket_nonblocking(given);
    struct evhttp_bound_socket* taken = evhttp_accept_socket_with_handle(server, given);
    visit_on(given);

    const int listening = listen_on_loopback();
    evutil_make_socket_nonblocking(listening);
    evhttp_bind_listener(server,
                         evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE, 0, listening));
    visit_on(listening);

    evhttp_del_accept_socket(server, taken);
    SHOW(fcntl(given, F_GETFD));
    int count = 0;
    evhttp_foreach_bound_socket(server, count_socket, &count);
    SHOW(count);
    close_stage();
    SHOW(fcntl(listening, F_GETFD));
}

static void leave_loop(struct evhttp_request* request, void* unused) {
    (void)unused;
    SHOW(evhttp_request_get_response_code(request));
    event_loopbreak();
}

static void note_port(struct evhttp_bound_socket* bound, void* port) {
    *(int*)port = port_of(evhttp_bound_socket_get_fd(bound));
}

SCENE(the_current_base_serves) {
    base = event_init();
    server = evhttp_start("127.0.0.1", 0);
    int port = 0;
    evhttp_foreach_bound_socket(server, note_port, &port);
    SHOW(evhttp_start("127.0.0.1", (ev_uint16_t)port) == NULL);
    for (int round = 0; round < 2; ++round) {
        struct evhttp_connection* client = evhttp_connection_new("127.0.0.1", (ev_uint16_t)port);
        if (round == 1) {
            evhttp_connection_set_base(client, base);
        }
        SHOW(evhttp_connection_get_base(client) == base);
        evhttp_make_request(client, evhttp_request_new(leave_loop, NULL), EVHTTP_REQ_GET, "/");
        event_dispatch();
        evhttp_connection_free(client);
    }
    close_stage();
}
