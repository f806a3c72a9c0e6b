// Asio has no watchers, so it takes part only in posting and in the stream workloads.

#include "worker/async_workloads.hpp"
#include "worker/stream_workloads.hpp"

// Boost 1.74's Asio uses std::exchange without including this.
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>

namespace bench {
namespace {

namespace asio = boost::asio;

struct Asio {
    struct Loop {
        explicit Loop(const std::string& backend) {
            if (backend != "epoll") {
                throw Unavailable{"cannot use " + backend};
            }
        }

        void run() {
            context.restart();
            context.run();
        }
        void run_nowait() { context.poll(); }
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

    // As in Asio's own example, with a buffer that holds the largest message.
    struct Echo {
        Echo(Loop& loop, int fd) : socket{loop.context, asio::ip::tcp::v4(), fd} { read(); }

        void read() {
            socket.async_read_some(asio::buffer(bytes), [this](auto error, std::size_t count) {
                if (!error) {
                    write(count);
                }
            });
        }

        void write(std::size_t count) {
            asio::async_write(socket, asio::buffer(bytes, count), [this](auto error, std::size_t) {
                if (!error) {
                    read();
                }
            });
        }

        asio::basic_stream_socket<asio::ip::tcp, asio::io_context::executor_type> socket;
        char bytes[16 * 1024];
    };
};

void run(const Job& job) {
    if (job.workload == "post") {
        post_from_thread<Asio>(job);
    } else if (!run_stream_workload<Asio>(job)) {
        throw Unavailable{no_such_operation};
    }
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run);
}
