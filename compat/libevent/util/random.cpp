// The secure generator is the C library's, which the kernel seeds and nobody else can.

#include "compat/libevent/common/interface.hpp"

#include <cstdlib>

int evutil_secure_rng_init() {
    return 0;
}

void evutil_secure_rng_get_bytes(void* buf, size_t n) {
    ::arc4random_buf(buf, n);
}

void evutil_secure_rng_add_bytes(const char*, size_t) {}

int evutil_secure_rng_set_urandom_device_file(char*) {
    return -1;
}
