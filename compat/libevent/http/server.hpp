#pragma once

#include "compat/libevent/http/connection.hpp"

#include <list>
#include <map>
#include <unordered_set>

struct evhttp_bound_socket {
    evconnlistener* listener;
};

/// A server, or a virtual host of one. Of a virtual host only the routes and names count.
struct evhttp final : evloom::libevent::Hooked {
    using Text = evloom::libevent::http::Text;

    struct Handler {
        void (*function)(evhttp_request*, void*) = nullptr;
        void* argument = nullptr;
    };

    explicit evhttp(event_base* on) : base{on} {}
    evhttp(const evhttp&) = delete;
    evhttp& operator=(const evhttp&) = delete;
    ~evhttp();

    /// The one that has this name as an alias or by its pattern; null if none has.
    evhttp* find_host(const char* name);
    /// It has no function if nothing matches. Throws std::bad_alloc.
    Handler find_handler(evhttp_request& request);

    event_base* base;
    std::pmr::list<evhttp_bound_socket> sockets{evloom::libevent::hooked_memory()};
    std::pmr::unordered_set<evhttp_connection*> connections{evloom::libevent::hooked_memory()};

    /// By the decoded path.
    std::pmr::map<std::pmr::string, Handler, std::less<>> routes{evloom::libevent::hooked_memory()};
    Handler fallback;
    std::pmr::vector<Text> aliases{evloom::libevent::hooked_memory()};
    std::pmr::vector<evhttp*> hosts{evloom::libevent::hooked_memory()};
    /// These two are set while it is a virtual host.
    evhttp* parent = nullptr;
    Text pattern;

    bufferevent* (*make_stream)(event_base*, void*) = nullptr;
    void* make_stream_argument = nullptr;
    /// A weak pointer to this tells whether a callback has freed the server.
    std::shared_ptr<void> lifetime = std::allocate_shared<char>(
        std::pmr::polymorphic_allocator<>{evloom::libevent::hooked_memory()});
    /// The program's, or null.
    const char* default_content_type = "text/html; charset=ISO-8859-1";
    evloom::libevent::http::SizeLimits limits;
    timeval timeout{};
    unsigned allowed_methods =
        EVHTTP_REQ_GET | EVHTTP_REQ_POST | EVHTTP_REQ_HEAD | EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE;
    bool lingers = false;
};
