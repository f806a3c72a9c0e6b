/* How short pieces are divided into chunks, each of which is a datagram in DTLS. */
#include "props.h"

static const char body[2000];

static void add_piece(struct evbuffer* buffer, size_t size) {
    struct evbuffer* other = evbuffer_new();
    struct evbuffer_iovec extent = {(void*)body, size};
    switch (random_below(9)) {
    case 0:
        evbuffer_add(buffer, body, size);
        break;
    case 1:
        evbuffer_add_printf(buffer, "%*s", (int)size, "");
        break;
    case 2:
        evbuffer_add_iovec(buffer, &extent, 1);
        break;
    case 3:
        MUST(evbuffer_reserve_space(buffer, (ev_ssize_t)size, &extent, 1) == 1);
        extent.iov_len = size;
        evbuffer_commit_space(buffer, &extent, 1);
        break;
    case 4:
        evbuffer_add_reference(buffer, body, size, NULL, NULL);
        break;
    case 5:
        evbuffer_add(other, body, size);
        evbuffer_add_buffer(buffer, other);
        break;
    case 6:
        evbuffer_pullup(buffer, -1);
        break;
    default: {
        /* Part of a chunk, a whole one, or a whole one and part of the next. */
        const size_t first[] = {size + 1, size, (size + 1) / 2};
        evbuffer_add(other, body, first[random_below(3)]);
        evbuffer_add_reference(other, body, sizeof body, NULL, NULL);
        evbuffer_remove_buffer(other, buffer, size);
    }
    }
    evbuffer_free(other);
}

static void show_chunks_and_free(struct evbuffer* buffer) {
    struct evbuffer_iovec extents[8];
    const int count = evbuffer_peek(buffer, -1, NULL, extents, 8);
    MUST(count <= 8);
    for (int i = 0; i < count; ++i) {
        printf("%zu ", extents[i].iov_len);
    }
    printf("\n");
    evbuffer_free(buffer);
}

BASELESS_SCENE(short_messages_have_the_same_chunks) {
    seed_random(1);
    for (int message = 0; message < 2000; ++message) {
        struct evbuffer* buffer = evbuffer_new();
        unsigned left = 900;
        for (unsigned pieces = 2 + random_below(3); pieces > 0 && left > 0; --pieces) {
            const unsigned size = 1 + random_below(left > 8 && random_below(2) ? 8 : left);
            add_piece(buffer, size);
            left -= size;
        }
        show_chunks_and_free(buffer);
    }
}

BASELESS_SCENE(added_bytes_join_a_chunk_that_was_prepended_or_divided) {
    struct evbuffer* buffer = evbuffer_new();
    evbuffer_prepend(buffer, body, 4);
    evbuffer_add(buffer, body, 900);
    show_chunks_and_free(buffer);

    buffer = evbuffer_new();
    struct evbuffer* other = evbuffer_new();
    evbuffer_add(other, body, sizeof body);
    evbuffer_remove_buffer(other, buffer, 1400);
    evbuffer_add(buffer, body, 4);
    show_chunks_and_free(buffer);
    evbuffer_free(other);
}
