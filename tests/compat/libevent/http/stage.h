/* What the scenes of evhttp share. */
#ifndef HTTP_STAGE_H
#define HTTP_STAGE_H

#include "scenes.h"

#include <sys/queue.h>

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/http_struct.h>
#include <event2/keyvalq_struct.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define GET(target) "GET " target " HTTP/1.1\r\nHost: h\r\n\r\n"
#define POST(fields) "POST / HTTP/1.1\r\nHost: h\r\n" fields "\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"

typedef void Handler(struct evhttp_request*, void*);

extern struct event_base* base;
extern struct evhttp* server;

/* Makes `base`, and `server` on a Unix socket, whose bytes arrive at once. Stock libevent needs
 * SIGPIPE ignored. */
void open_stage(Handler* handler);
void close_stage(void);
/* Makes `server` listen on 127.0.0.1 too, and returns the port. */
int serve_on_loopback(void);

/* Runs the loop until it has nothing to do. */
void settle(void);
void run_until(const int* count, int wanted);

/* A client of `server`. */
int call(void);
void say(int client, const char* text);
/* Settles, and returns all that has arrived, with "<end>" for the end. Dates are crossed out. The
 * text lasts until the next call. */
const char* hear(int client);
void hang_up(int client);
/* call(), say(), hear() and hang_up(). */
const char* ask(const char* request);
/* Prints the request, and what ask() returns. */
void show_exchange(const char* request);

/* On one line. */
void show_bytes(const char* what, const char* bytes, size_t size);
void show_escaped(const char* what, const char* text);
void show_headers(const char* what, const struct evkeyvalq* headers);
void show_buffer(const char* what, struct evbuffer* buffer);
void show_uri(const struct evhttp_uri* uri);

void reply_with(struct evhttp_request* request, int status, const char* body);
/* Handlers. The first replies with its argument, or else with the request's body. */
Handler answer;
Handler hold;
extern struct evhttp_request* held;
/* Prints "closed", and counts. */
void note_close(struct evhttp_connection* evcon, void* unused);
extern int closes;

#endif
