// Callbacks that throw, or meet a cancellation, where nothing can unwind.

extern "C" {
#include "scenes.h"
}

#include <event2/buffer.h>

#include <new>

#include <pthread.h>
#include <sys/mman.h>

namespace {

int calls = 0;

template <typename... Arguments>
void count_and_throw(Arguments...) {
    ++calls;
    throw std::bad_alloc{};
}

void* drain_while_cancelled(void* buffer) {
    pthread_cancel(pthread_self());
    evbuffer_drain(static_cast<evbuffer*>(buffer), 1);
    ++calls;
    pthread_testcancel();
    return nullptr;
}

} // namespace

// NOLINTBEGIN(misc-use-anonymous-namespace): the macro is for C too
OURS(exceptions_from_cleanups_and_hooks_are_contained) {
    event_enable_debug_mode();
    event_set_log_callback([](int, const char*) { ++calls; });
    evbuffer* buffer = evbuffer_new();
    MUST(evbuffer_add_reference(buffer, "a", 1, count_and_throw, nullptr) == 0);
    evbuffer_file_segment* segment =
        evbuffer_file_segment_new(memfd_create("empty", 0), 0, 0, EVBUF_FS_CLOSE_ON_FREE);
    evbuffer_file_segment_add_cleanup_cb(segment, count_and_throw, nullptr);
    evbuffer_file_segment_free(segment);
    // Each is called, and warned of.
    MUST(evbuffer_drain(buffer, 1) == 0 && evbuffer_get_length(buffer) == 0 && calls == 4);
    evbuffer_free(buffer);

    event_base* base = event_base_new();
    event* timer = evtimer_new(base, count_and_throw, nullptr);
    const timeval later{60, 0};
    event_add(timer, &later);
    event_set_log_callback(count_and_throw);
    event_set_fatal_callback(count_and_throw);
    MUST(evtimer_assign(timer, base, count_and_throw, nullptr) == -1 && calls == 7);
    event_free(timer);
    event_base_free(base);
    libevent_global_shutdown();

    event_set_mem_functions([](size_t) -> void* { throw std::bad_alloc{}; }, realloc, free);
    MUST(evbuffer_new() == nullptr);
}

OURS(a_cancellation_waits_for_the_end_of_a_cleanup) {
    evbuffer* buffer = evbuffer_new();
    const auto cleanup = [](const void*, size_t, void*) { pthread_testcancel(); };
    MUST(evbuffer_add_reference(buffer, "a", 1, cleanup, nullptr) == 0);
    pthread_t thread{};
    void* result = nullptr;
    MUST(pthread_create(&thread, nullptr, drain_while_cancelled, buffer) == 0);
    MUST(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && calls == 1);
    evbuffer_free(buffer);
}
// NOLINTEND(misc-use-anonymous-namespace)
