// The floor for socket I/O: epoll_wait and an indirect call, with no loop around them.

#include "worker/workloads.hpp"

#include <sys/epoll.h>

#include <array>

namespace bench {
namespace {

struct RawEpoll {
    static constexpr bool shares_descriptors = false;

    struct Target {
        void (*call)(void*);
        void* object;
    };

    struct Loop {
        explicit Loop(const std::string& backend) {
            if (backend != "epoll") {
                throw Unavailable{"cannot use " + backend};
            }
        }

        void run_once() { dispatch(-1); }
        void run_nowait() { dispatch(0); }

        void dispatch(int timeout) {
            const int count = epoll_wait(epoll.get(), ready.data(), capacity, timeout);
            for (int index = 0; index < count; ++index) {
                const auto* target = static_cast<Target*>(ready[index].data.ptr);
                target->call(target->object);
            }
        }

        static constexpr int capacity = 1024;
        Descriptor epoll{epoll_create1(0), "epoll_create1"};
        std::array<epoll_event, capacity> ready{};
    };

    struct Io {
        template <typename Callback>
        Io(Loop&, Callback callback) : target{Callback::call, callback.object} {}

        void open(Loop& loop, int fd, Interest interest) {
            epoll_event event{interest == Interest::read ? EPOLLIN : EPOLLOUT, {.ptr = &target}};
            require(epoll_ctl(loop.epoll.get(), EPOLL_CTL_ADD, fd, &event) == 0,
                    "epoll takes the descriptor");
        }

        Target target;
    };
};

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    bench::serve(argc, argv, bench::run_workload<bench::RawEpoll>);
}
