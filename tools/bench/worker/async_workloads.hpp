#pragma once

#include "worker/harness.hpp"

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

} // namespace bench
