#include "worker/memory.hpp"

#include <malloc.h>
#include <sys/prctl.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

namespace bench {
namespace {

// Only those of the thread that measures.
thread_local std::size_t allocations = 0;

} // namespace

bool counts_allocations() {
#ifdef EVBENCH_COUNTS_ALLOCATIONS
    return true;
#else
    return false;
#endif
}

std::size_t allocation_count() {
    return allocations;
}

double resident_bytes() {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    malloc_trim(0);
    // Unlike statm, this file is exact: the kernel walks the page tables for it.
    std::ifstream totals{"/proc/self/smaps_rollup"};
    for (std::string word; totals >> word;) {
        if (double kibibytes = 0; word == "Anonymous:" && totals >> kibibytes) {
            return kibibytes * 1024;
        }
    }
    throw std::runtime_error{"cannot read /proc/self/smaps_rollup"};
}

} // namespace bench

#ifdef EVBENCH_COUNTS_ALLOCATIONS
#pragma GCC visibility push(default)
extern "C" {

void* glibc_malloc(std::size_t) __asm__("__libc_malloc");
void* glibc_calloc(std::size_t, std::size_t) __asm__("__libc_calloc");
void* glibc_realloc(void*, std::size_t) __asm__("__libc_realloc");

void* malloc(std::size_t size) noexcept {
    ++bench::allocations;
    return glibc_malloc(size);
}

void* calloc(std::size_t nmemb, std::size_t size) noexcept {
    ++bench::allocations;
    return glibc_calloc(nmemb, size);
}

void* realloc(void* ptr, std::size_t size) noexcept {
    ++bench::allocations;
    return glibc_realloc(ptr, size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
    ++bench::allocations;
    return memalign(alignment, size);
}
}
#pragma GCC visibility pop
#endif
