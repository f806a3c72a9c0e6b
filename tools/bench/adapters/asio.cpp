// Asio takes part in one workload only.

#include "worker/async_workloads.hpp"

// Boost 1.74's Asio uses std::exchange without including this.
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

namespace bench {
namespace {

namespace asio = boost::asio;

struct Asio {
    struct Loop {
        explicit Loop(const std::string&) {}

        void run() {
            context.restart();
            context.run();
        }
        void stop() { context.stop(); }

        // The hint says that one thread runs it, which is Asio's fastest setting that still takes
        // posts from others.
        asio::io_context context{1};
    };

    struct Poster {
        explicit Poster(Loop& loop) : guard{loop.context.get_executor()} {}

        void post(auto function) { asio::post(guard.get_executor(), function); }

        asio::executor_work_guard<asio::io_context::executor_type> guard;
    };
};

void run(const Job& job) {
    if (job.workload != "post") {
        throw Unavailable{"no such operation"};
    }
    post_from_thread<Asio>(job);
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run);
}
