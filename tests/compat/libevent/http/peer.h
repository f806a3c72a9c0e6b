/* A scripted server on 127.0.0.1, and requests that print what happens to them. */
#ifndef HTTP_PEER_H
#define HTTP_PEER_H

#include "stage.h"

#define OK(fields) "HTTP/1.1 200 OK\r\n" fields "\r\n"
#define OK_EMPTY OK("Content-Length: 0\r\n")

extern struct evhttp_connection* connection;
/* How many requests have had their callback. */
extern int outcomes;

/* Makes `base`, the peer, and `connection` to it. */
void open_peer(void);
void close_peer(void);
int peer_port(void);
/* Replaces `connection`. */
void reconnect(void);

/* These run the loop until the peer has a new connection, or has read `ending`. The second returns
 * all that it has read, until the next call. */
void peer_accepts(void);
const char* peer_reads(const char* ending);
/* Runs the loop until the client has closed. */
void peer_sees_end(void);
void peer_says(const char* text);
void peer_closes(void);
extern int peer;

/* With callbacks for the outcome and for errors. */
struct evhttp_request* new_request(char* name);
struct evhttp_request* get(char* target);
/* What the last such request ended with: a status, or -1 minus the error. */
extern int last_outcome;

#endif
