// A thread hands results to the loop. Sends may be merged, so the results travel in a queue, and
// the Async watcher only says "look at the queue". A Poster is such a queue, of functions.

#include <evloom/evloom.hpp>

#include <future>
#include <iostream>
#include <mutex>
#include <utility>
#include <vector>

int main() try {
    constexpr int jobs = 5;
    auto loop = evloom::open_loop();
    std::mutex mutex;
    std::vector<int> queue;
    int received = 0;

    const auto take_all = [&] {
        const std::lock_guard lock{mutex};
        return std::exchange(queue, {});
    };
    evloom::Async wake(loop, [&] {
        for (const int square : take_all()) {
            std::cout << "result " << square << '\n';
            if (++received == jobs) {
                loop.stop();
            }
        }
    });
    wake.start();

    // The future waits for its thread, and is declared last so that the watcher outlives both.
    const auto worker = std::async(std::launch::async, [&] {
        for (int job = 1; job <= jobs; ++job) {
            const std::lock_guard lock{mutex};
            queue.push_back(job * job);
            wake.send();
        }
    });
    loop.run();
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
