#pragma once

#include "worker/harness.hpp"

#include <thread>

namespace bench {

/// One send among many async watchers, and the iteration that delivers it. The loop's own thread
/// sends, since waking another core costs the same for every library and would drown the rest.
template <typename Library>
void async_send(const Job& job) {
    constexpr std::size_t batch = 100;
    constexpr std::size_t stride = 7919;
    Tally fired;
    typename Library::Loop loop{job.backend};
    Array<typename Library::Async> watchers{job.size, loop, fired.callback()};
    std::size_t next = 0;
    measure(job, [&] {
        for (std::size_t done = 0; done < batch; ++done) {
            next = (next + stride) % job.size;
            watchers[next].send(loop);
            await_events(loop, fired.count, 1);
        }
        return batch;
    });
}

/// Another thread posts small functions as fast as it can, and the loop calls them.
template <typename Library>
void post_from_thread(const Job& job) {
    typename Library::Loop loop{job.backend};
    typename Library::Poster poster{loop};
    // By itself in a cache line, or each call would take the sender's data away from it.
    struct alignas(64) {
        std::size_t count;
    } called{};
    measure(job, [&] {
        called.count = 0;
        const std::jthread sender{[&] {
            for (std::size_t posted = 0; posted < job.size; ++posted) {
                poster.post([&called] { ++called.count; });
            }
            poster.post([&loop] { loop.stop(); });
        }};
        loop.run();
        require(called.count == job.size, "every function is called once");
        return job.size;
    });
}

} // namespace bench
