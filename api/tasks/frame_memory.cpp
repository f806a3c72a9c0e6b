#include <evloom/detail/frame_memory.hpp>

#include <memory>
#include <utility>

#include <dlfcn.h>
#include <pthread.h>

namespace evloom::coro {
namespace {

constexpr std::size_t most_bytes_kept = 1024 * 1024;

// These stand in for a thread's lists before it has any, and after its end. Neither has room.
constinit FreeLists lists_to_come;
constinit FreeLists lists_gone;

/// Frees blocks until `wanted` bytes may be kept, or none is left.
void make_room(FreeLists& lists, std::size_t wanted) noexcept {
    for (std::size_t bytes = 0; FreeLists::Block * &block : lists.first) {
        bytes += FreeLists::size_step;
        for (; block != nullptr && lists.room < wanted; lists.room += bytes) {
            ::operator delete(std::exchange(block, block->next));
        }
    }
}

void close_lists(void*) noexcept {
    const std::unique_ptr<FreeLists> lists{std::exchange(free_lists, &lists_gone)};
    make_room(*lists, most_bytes_kept);
}

// A thread_local with a destructor would do, but glibc aborts if it has no memory to note one.
void open_lists() {
    static pthread_key_t key;
    // A sanitizer can report a use of a finished task's variables only if the frame is freed.
    static const bool recycles =
        ::dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") == nullptr &&
        ::pthread_key_create(&key, close_lists) == 0;
    auto lists =
        recycles ? std::make_unique<FreeLists>(FreeLists{.room = most_bytes_kept}) : nullptr;
    free_lists =
        lists && ::pthread_setspecific(key, lists.get()) == 0 ? lists.release() : &lists_gone;
}

} // namespace

EVLOOM_THREAD_LOCAL FreeLists* free_lists = &lists_to_come;

void* allocate_block(std::size_t bytes) {
    if (free_lists == &lists_to_come) {
        open_lists();
    }
    // Lists that are full of other sizes would keep this size out for good.
    if (free_lists->room < bytes) {
        make_room(*free_lists, bytes);
    }
    return ::operator new(bytes);
}

} // namespace evloom::coro
