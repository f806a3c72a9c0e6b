/* Seeded random calls on several evbuffers. Nothing is printed that depends on how bytes are
 * divided into chunks. */
#include "props.h"

#ifndef SEEDS
#define SEEDS 12
#endif

enum { buffer_count = 3, steps = 400, longest = 1 << 17 };

static char source[2 * longest];
static char scratch[2 * longest];
static unsigned size_bits;
static int lent;

static size_t any_size(void) {
    return random_below(1U << random_below(size_bits + 1));
}

static const char* any_bytes(void) {
    return source + random_below(1U << size_bits);
}

static unsigned hash_of(const void* bytes, ev_ssize_t length) {
    unsigned hash = 0;
    for (ev_ssize_t i = 0; i < length; ++i) {
        hash = hash * 31 + ((const unsigned char*)bytes)[i];
    }
    return hash;
}

static struct evbuffer_ptr any_place(struct evbuffer* buffer) {
    struct evbuffer_ptr place;
    const size_t position = random_below((unsigned)evbuffer_get_length(buffer) + 1);
    MUST(evbuffer_ptr_set(buffer, &place, position / 2, EVBUFFER_PTR_SET) == 0);
    MUST(evbuffer_ptr_set(buffer, &place, position - position / 2, EVBUFFER_PTR_ADD) == 0);
    return place;
}

static void count_return(const void* data, size_t length, void* counter) {
    MUST((const char*)data + length <= source + sizeof source);
    --*(int*)counter;
}

static int write_directly(struct evbuffer* buffer, const char* bytes, size_t size) {
    struct evbuffer_iovec extents[2];
    const size_t wanted = size + any_size() + 1;
    const int count =
        evbuffer_reserve_space(buffer, (ev_ssize_t)wanted, extents, 1 + (int)random_below(2));
    for (int i = 0; i < count; ++i) {
        extents[i].iov_len = extents[i].iov_len < size ? extents[i].iov_len : size;
        memcpy(extents[i].iov_base, bytes, extents[i].iov_len);
        bytes += extents[i].iov_len;
        size -= extents[i].iov_len;
    }
    return count < 0 ? count : evbuffer_commit_space(buffer, extents, count);
}

static int add_shared(struct evbuffer* buffer, const char* bytes, size_t size) {
    struct evbuffer* original = evbuffer_new();
    evbuffer_add(original, bytes, size);
    const int result = evbuffer_add_buffer_reference(buffer, original);
    evbuffer_free(original);
    return result;
}

static long add_somehow(struct evbuffer* buffer) {
    const char* bytes = any_bytes();
    const size_t size = any_size();
    struct evbuffer_iovec halves[] = {{(void*)bytes, size / 2}, {source, size / 3}};
    switch (random_below(10)) {
    case 0:
        return evbuffer_prepend(buffer, bytes, size);
    case 1:
        return evbuffer_add_printf(buffer, "%*s\r\n", (int)size, "printed");
    case 2:
        return write_directly(buffer, bytes, size);
    case 3: {
        const int result = evbuffer_add_reference(buffer, bytes, size + 1, count_return, &lent);
        lent += result == 0;
        return result;
    }
    case 4:
        return (long)evbuffer_add_iovec(buffer, halves, 2);
    case 5:
        return evbuffer_expand(buffer, size);
    case 6:
        return evbuffer_add_file(buffer, file_of(bytes, size + 2), 1, (ev_off_t)size + 1);
    case 7:
        return add_shared(buffer, bytes, size);
    default:
        return evbuffer_add(buffer, bytes, size);
    }
}

static long remove_somehow(struct evbuffer* buffer, struct evbuffer* other) {
    size_t size = any_size();
    switch (random_below(8)) {
    case 0:
        return evbuffer_add_buffer(other, buffer);
    case 1:
        return evbuffer_prepend_buffer(other, buffer);
    case 2:
    case 3:
        return evbuffer_remove_buffer(buffer, other, size);
    case 4:
        return evbuffer_drain(buffer, 4 * size);
    case 5:
        return hash_of(scratch, evbuffer_remove(buffer, scratch, size));
    default: {
        char* line = evbuffer_readln(buffer, &size, (enum evbuffer_eol_style)random_below(5));
        const long result = line == NULL ? -1 - (long)size : hash_of(line, (ev_ssize_t)size + 1);
        free(line);
        return result;
    }
    }
}

static long peek_at(struct evbuffer* buffer, struct evbuffer_ptr* start, ev_ssize_t size) {
    const int count = evbuffer_peek(buffer, size, start, NULL, 0);
    struct evbuffer_iovec* extents = calloc((size_t)count + 1, sizeof *extents);
    MUST(evbuffer_peek(buffer, size, start, extents, count + 1) == count);
    size_t seen = 0;
    for (int i = 0; i < count; ++i) {
        const size_t left = (size_t)size - seen;
        const size_t part = extents[i].iov_len < left ? extents[i].iov_len : left;
        memcpy(scratch + seen, extents[i].iov_base, part);
        seen += part;
    }
    free(extents);
    return hash_of(scratch, (ev_ssize_t)seen);
}

static long look_somehow(struct evbuffer* buffer) {
    struct evbuffer_ptr start = any_place(buffer);
    const struct evbuffer_ptr end = any_place(buffer);
    size_t size = any_size();
    switch (random_below(5)) {
    case 0:
        return hash_of(scratch, evbuffer_copyout_from(buffer, &start, scratch, size));
    case 1: {
        const unsigned char* front = evbuffer_pullup(buffer, (ev_ssize_t)size);
        return front == NULL ? -1 : (long)hash_of(front, (ev_ssize_t)size);
    }
    case 2:
        return peek_at(buffer, &start, (ev_ssize_t)size);
    case 3: {
        const enum evbuffer_eol_style style = (enum evbuffer_eol_style)random_below(5);
        const ev_ssize_t found = evbuffer_search_eol(buffer, &start, &size, style).pos;
        return found * 1000 + (long)size;
    }
    default: {
        const ev_ssize_t length = evbuffer_copyout_from(buffer, &end, scratch, 1 + size % 20);
        const struct evbuffer_ptr limit = any_place(buffer);
        return evbuffer_search_range(buffer, scratch, length > 0 ? (size_t)length : 0, &start,
                                     size % 3 == 0 ? &limit : NULL)
            .pos;
    }
    }
}

static void note_change(struct evbuffer* buffer, const struct evbuffer_cb_info* info, void* name) {
    printf("[%s %zu+%zu-%zu] ", (const char*)name, info->orig_size, info->n_added, info->n_deleted);
    if (random_below(10) == 0) {
        evbuffer_drain(buffer, any_size());
    }
}

static void take_a_step(struct evbuffer** buffers) {
    struct evbuffer* buffer = buffers[random_below(buffer_count)];
    struct evbuffer* other = buffers[random_below(buffer_count)];
    const unsigned kind = random_below(10);
    if (kind < 4) {
        printf("add %ld\n", add_somehow(buffer));
    } else if (kind < 7) {
        printf("remove %ld\n", remove_somehow(buffer, other));
    } else if (kind < 9) {
        printf("look %ld\n", look_somehow(buffer));
    } else {
        const int at_front = (int)random_below(2);
        (random_below(8) == 0 ? evbuffer_freeze : evbuffer_unfreeze)(buffer, at_front);
    }
}

BASELESS_SCENE(random_calls) {
    static char names[buffer_count][2] = {"a", "b", "c"};
    for (unsigned seed = 0; seed < SEEDS; ++seed) {
        seed_random(seed);
        size_bits = 17 - seed % 12;
        for (size_t i = 0; i < 2U << size_bits; ++i) {
            source[i] = "\r\n\r\n\0ab"[random_below(seed % 2 ? 8 : 200) < 5 ? random_below(5)
                                                                            : 5 + random_below(2)];
        }
        struct evbuffer* buffers[buffer_count];
        for (int i = 0; i < buffer_count; ++i) {
            buffers[i] = evbuffer_new();
            MUST(i == 0 || evbuffer_add_cb(buffers[i], note_change, names[i]) != NULL);
        }
        for (int step = 0; step < steps; ++step) {
            take_a_step(buffers);
        }
        for (int i = 0; i < buffer_count; ++i) {
            const ev_ssize_t length = (ev_ssize_t)evbuffer_get_length(buffers[i]);
            printf("seed %u: %zd, %u\n", seed, length, hash_of(EVBUFFER_DATA(buffers[i]), length));
            evbuffer_free(buffers[i]);
        }
        MUST(lent == 0);
    }
}
