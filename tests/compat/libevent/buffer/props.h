/* What the scenes of evbuffer share. */
#ifndef BUFFER_PROPS_H
#define BUFFER_PROPS_H

#include "scenes.h"

#include <event2/buffer.h>
#include <event2/buffer_compat.h>

#include <sys/mman.h>

static inline struct evbuffer* buffer_of(const char* text) {
    struct evbuffer* buffer = evbuffer_new();
    MUST(buffer != NULL && evbuffer_add(buffer, text, strlen(text)) == 0);
    return buffer;
}

static inline void show_buffer(struct evbuffer* buffer) {
    char text[200];
    const int count = (int)evbuffer_copyout(buffer, text, sizeof text);
    printf("%zu bytes: \"%.*s\"\n", evbuffer_get_length(buffer), count < 0 ? 0 : count, text);
}

/* A callback, whose argument is its name. */
static inline void tell_change(struct evbuffer* buffer, const struct evbuffer_cb_info* info,
                               void* name) {
    printf("%s: %zu + %zu - %zu, now %zu\n", (const char*)name, info->orig_size, info->n_added,
           info->n_deleted, evbuffer_get_length(buffer));
}

static inline void tell_cleanup(const void* data, size_t length, void* name) {
    printf("%s: cleanup of \"%.*s\"\n", (const char*)name, (int)length, (const char*)data);
}

static inline int file_of(const char* bytes, size_t length) {
    const int fd = memfd_create("scene", 0);
    MUST(write(fd, bytes, length) == (ssize_t)length);
    return fd;
}

#endif
