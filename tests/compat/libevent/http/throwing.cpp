// A callback that throws where nothing can unwind.

extern "C" {
#include "stage.h"
}

#include <new>

#include <unistd.h>

// NOLINTBEGIN(misc-use-anonymous-namespace): the macro is for C too
OURS(an_exception_from_a_close_callback_is_contained) {
    static int warnings = 0;
    event_set_log_callback([](int, const char*) { ++warnings; });
    open_stage([](evhttp_request* request, void*) {
        evhttp_connection_set_closecb(
            evhttp_request_get_connection(request),
            [](evhttp_connection*, void*) { throw std::bad_alloc{}; }, nullptr);
        evhttp_send_reply(request, HTTP_OK, "OK", nullptr);
    });
    const int client = call();
    say(client, GET("/"));
    hear(client);
    close_stage();
    MUST(warnings == 1);
    close(client);
}
// NOLINTEND(misc-use-anonymous-namespace)
