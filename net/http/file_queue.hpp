#pragma once

#include <evloom/deferred.hpp>
#include <evloom/net/http_exchange.hpp>

#include <string>
#include <vector>

namespace evloom::net::http::serving {

class ServerState;

/// Holds the requests of Routes::files() until the loop has read all that have arrived, so that
/// those for the same file share one check of its path and one read. The code is in file_reply.cpp.
class FileQueue {
public:
    struct Request {
        Exchange exchange;
        ExchangeState* state = nullptr;
        /// The arguments of FileCache::find().
        std::string path;
        std::size_t name_start = 0;
    };

    /// `on_due` must call reply_to_all().
    FileQueue(Loop& loop, std::invocable auto on_due) : deferred_{loop, on_due} {}

    void add(Request request) {
        requests_.push_back(std::move(request));
        deferred_.schedule();
    }
    void reply_to_all(ServerState& server);
    void clear() noexcept { requests_.clear(); }

private:
    std::vector<Request> requests_;
    Deferred deferred_;
};

} // namespace evloom::net::http::serving
