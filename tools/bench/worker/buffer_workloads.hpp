#pragma once

// Operations on a queue of bytes. The adapter's class Buffer has the calls that are used here.
// Each workload checks that its buffers end up as they should.

#include "worker/harness.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <string>
#include <string_view>
#include <utility>

namespace bench {

template <typename Buffer>
class BufferWorkloads {
public:
    explicit BufferWorkloads(const Job& job)
        : job_{job}, bytes_(job.size, 'x'), scratch_(job.size, '\0') {}

    /// False if the job is not one of these.
    bool run() {
        using Self = BufferWorkloads;
        static constexpr std::pair<std::string_view, void (Self::*)()> workloads[] = {
            {"buffer_new", &Self::make_and_free},
            {"buffer_drain", &Self::add_and_drain},
            {"buffer_remove", &Self::add_and_remove},
            {"buffer_printf", &Self::print},
            {"buffer_prepend", &Self::prepend},
            {"buffer_move", &Self::move_all},
            {"buffer_split", &Self::move_part},
            {"buffer_pullup", &Self::pull_up},
            {"buffer_front", &Self::pull_up_again},
            {"buffer_reserve", &Self::reserve_and_commit},
            {"buffer_peek", &Self::peek},
            {"buffer_copyout", &Self::copy_out},
            {"buffer_reference", &Self::borrow},
            {"buffer_search", &Self::search},
            {"buffer_readln", &Self::read_lines},
            {"buffer_read", &Self::read_socket},
            {"buffer_send", &Self::write_socket},
            {"buffer_pipe", &Self::write_pipe},
        };
        bool found = false;
        for (const auto& [name, workload] : workloads) {
            if (name == job_.workload) {
                (this->*workload)();
                found = true;
            }
        }
        return found;
    }

private:
    /// So many operations build up a buffer before it is emptied.
    static constexpr std::size_t burst = 16;

    /// Times `work`, which counts as `operations` and returns a number that must be `expected`.
    template <typename Work>
    void time(std::size_t operations, std::size_t expected, Work work) {
        const std::size_t repeats = job_.smoke() ? 1 : 100;
        measure(job_, [&] {
            std::size_t total = 0;
            for (std::size_t i = 0; i < repeats; ++i) {
                total += work();
            }
            require(total == repeats * expected, "the buffer gives the right results");
            return repeats * operations;
        });
    }

    /// Times a burst of `add`, each of which adds the job's size, and a drain of them all.
    template <typename Add>
    void time_adding(Add add) {
        time(burst, burst * job_.size, [&] {
            for (std::size_t i = 0; i < burst; ++i) {
                add();
            }
            const std::size_t size = one_.size();
            one_.drain(size);
            return size;
        });
    }

    void make_and_free() {
        time(1, 0, [] { return Buffer{}.size(); });
    }

    /// The source moves through a cache line, since the speed of a large copy depends on how its
    /// two ends happen to be aligned.
    void add_and_drain() {
        const std::string source(job_.size + 64, 'x');
        std::size_t shift = 0;
        time(1, job_.size, [&] {
            shift = (shift + 16) % 64;
            one_.add({&source[shift], job_.size});
            const std::size_t size = one_.size();
            one_.drain(size);
            return size;
        });
    }

    void add_and_remove() {
        time(burst, burst * job_.size, [&] {
            for (std::size_t i = 0; i < burst; ++i) {
                one_.add(bytes_);
            }
            std::size_t removed = 0;
            for (std::size_t i = 0; i < burst; ++i) {
                removed += one_.remove(scratch_);
            }
            return removed;
        });
    }

    void print() {
        if constexpr (requires { one_.print("", 0); }) {
            const std::string name = bytes_.substr(std::string_view{": 12345\r\n"}.size());
            time_adding([&] { one_.print(name.c_str(), 12345); });
        } else {
            throw Unavailable{no_such_operation};
        }
    }

    void prepend() {
        time_adding([&] { one_.prepend(bytes_); });
    }

    void reserve_and_commit() {
        time_adding([&] { one_.write_directly(bytes_); });
    }

    void borrow() {
        Tally returned;
        time_adding([&] { one_.add_reference(bytes_, returned); });
        require(returned.count > 0 && returned.count % burst == 0, "references are given back");
    }

    void move_all() {
        one_.add(bytes_);
        time(2, job_.size, [&] {
            other_.take_all(one_);
            one_.take_all(other_);
            return one_.size();
        });
    }

    void move_part() {
        time_adding([&] {
            while (other_.size() <= job_.size) {
                other_.add(stock_);
            }
            one_.take(other_, job_.size);
        });
    }

    void pull_up() {
        time(1, 'x', [&] {
            add_pieces();
            const char last = one_.pull_up()[burst * job_.size - 1];
            one_.drain(burst * job_.size);
            return static_cast<std::size_t>(last);
        });
    }

    void pull_up_again() {
        one_.add(bytes_);
        time(1, 'x', [&] { return static_cast<std::size_t>(*one_.pull_up()); });
    }

    void peek() {
        add_pieces();
        time(1, burst, [&] { return one_.template peek<burst>(); });
    }

    void copy_out() {
        one_.add(bytes_);
        time(1, job_.size, [&] { return one_.copy_out(scratch_); });
    }

    /// For the end of a head whose lines have 32 bytes.
    void search() {
        for (std::size_t size = 0; size < job_.size; size += 32) {
            one_.add("Some-Header-Name: and its text\r\n");
        }
        one_.add("\r\n");
        time(1, one_.size() - 4, [&] { return one_.search("\r\n\r\n"); });
    }

    void read_lines() {
        std::string lines;
        for (std::size_t i = 0; i < burst; ++i) {
            lines += bytes_ + "\r\n";
        }
        time(burst, burst * job_.size, [&] {
            one_.add(lines);
            std::size_t total = 0;
            for (std::size_t i = 0; i < burst; ++i) {
                total += one_.read_line();
            }
            return total;
        });
    }

    static std::array<int, 2> socket_pair() {
        std::array<int, 2> ends{};
        require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "sockets can be made");
        return ends;
    }

    void read_socket() {
        const std::array<int, 2> ends = socket_pair();
        time_adding([&] {
            require(write(ends[1], bytes_.data(), bytes_.size()) > 0, "a socket takes bytes");
            one_.read_from(ends[0]);
        });
    }

    void write_socket() { time_writing(socket_pair()); }

    void write_pipe() {
        std::array<int, 2> ends{};
        require(pipe(ends.data()) == 0, "a pipe can be made");
        time_writing(ends);
    }

    void time_writing(std::array<int, 2> ends) {
        std::string received(burst * job_.size, '\0');
        time(burst, received.size(), [&] {
            for (std::size_t i = 0; i < burst; ++i) {
                one_.add(bytes_);
                one_.write_to(ends[1]);
            }
            return static_cast<std::size_t>(read(ends[0], received.data(), received.size()));
        });
    }

    void add_pieces() {
        for (std::size_t i = 0; i < burst; ++i) {
            one_.add_reference(bytes_, pieces_returned_);
        }
    }

    const Job& job_;
    const std::string bytes_;
    const std::string stock_ = std::string(16384, 'x');
    std::string scratch_;
    Tally pieces_returned_;
    Buffer one_;
    Buffer other_;
};

} // namespace bench
