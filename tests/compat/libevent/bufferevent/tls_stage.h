/* What the scenes with TLS share. */
#ifndef TLS_STAGE_H
#define TLS_STAGE_H

#include "stage.h"

#include <event2/bufferevent_ssl.h>

#include <openssl/ssl.h>

enum Kind { over_socket, over_bufferevent };

/* It has a certificate, from set_up() to tear_down(). Those make and free the base too. */
extern SSL_CTX* context;

void set_up(void);
void set_up_for(const SSL_METHOD* method);
void tear_down(void);
struct bufferevent* secure(enum Kind kind, int fd, SSL* ssl, enum bufferevent_ssl_state state,
                           int options);
void count_connected(struct bufferevent* bev, short what, void* unused);

#endif
