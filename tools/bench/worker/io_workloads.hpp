#pragma once

#include "worker/harness.hpp"
#include "worker/sockets.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <vector>

namespace bench {

enum class Interest { read, write };

/// Passes a message on whenever its socket turns readable.
template <typename Library>
struct Relay {
    Relay(typename Library::Loop& loop, Tally& tally, std::size_t message_size)
        : passed{tally}, size{message_size}, input{loop, bound<&Relay::pass_on>(this)} {}

    void connect(typename Library::Loop& loop, const Descriptor& source, const Descriptor& sink) {
        from = source.get();
        to = sink.get();
        input.open(loop, from, Interest::read);
    }

    void pass_on() {
        receive_bytes(from, size);
        send_bytes(to, size);
        passed.add();
    }

    Tally& passed;
    std::size_t size;
    int from = -1;
    int to = -1;
    typename Library::Io input;
};

template <typename Loop>
void measure_relays(const Job& job, Loop& loop, Tally& passed) {
    measure(job, [&] {
        passed.count = 0;
        while (passed.count < std::max<std::size_t>(job.size, 100)) {
            loop.run_once();
        }
        return passed.count;
    });
}

/// A ring of socket pairs, a tenth of which hold a byte; in a sparse chain, ten do.
template <typename Library>
void chain(const Job& job) {
    const std::size_t spacing = job.workload == "sparse_chain" ? (job.size + 9) / 10 : 10;
    Tally passed;
    std::vector<Link> links(job.size);
    for (Link& link : links) {
        link = socket_pair();
    }
    typename Library::Loop loop{job.backend};
    Array<Relay<Library>> relays{job.size, loop, passed, std::size_t{1}};
    for (std::size_t index = 0; index < job.size; ++index) {
        relays[index].connect(loop, links[index].near, links[(index + 1) % job.size].far);
        if (index % spacing == 0) {
            send_bytes(links[index].far.get(), 1);
        }
    }
    measure_relays(job, loop, passed);
}

/// TCP connections whose two ends echo 64 bytes to each other.
template <typename Library>
void tcp_echo(const Job& job) {
    constexpr std::size_t message_size = 64;
    Tally passed;
    std::vector<Link> links(job.size);
    typename Library::Loop loop{job.backend};
    Array<Relay<Library>> relays{2 * job.size, loop, passed, message_size};
    for (std::size_t index = 0; index < job.size; ++index) {
        const Link& link = links[index] = tcp_pair();
        relays[2 * index].connect(loop, link.near, link.near);
        relays[2 * index + 1].connect(loop, link.far, link.far);
        send_bytes(link.far.get(), message_size);
    }
    measure_relays(job, loop, passed);
}

/// A socket with a write watcher that stops itself when it fires.
template <typename Library>
struct Writer {
    Writer(typename Library::Loop& owner, Tally& tally)
        : loop{owner}, fired{tally}, output{owner, bound<&Writer::writable>(this)} {
        output.open(loop, link.near.get(), Interest::write);
        output.stop(loop);
    }

    void writable() {
        output.stop(loop);
        fired.add();
    }

    typename Library::Loop& loop;
    Tally& fired;
    Link link = socket_pair();
    std::size_t unread = 0;
    typename Library::Io output;
};

/// Write interest on, fire, off, on sockets that are writable. The last iteration is where a lazy
/// loop pays for "off".
template <typename Library>
void write_toggle(const Job& job) {
    Tally fired;
    typename Library::Loop loop{job.backend};
    Array<Writer<Library>> writers{job.size, loop, fired};
    measure(job, [&] {
        for (auto& writer : writers) {
            writer.output.resume(loop);
        }
        await_events(loop, fired.count, job.size);
        loop.run_nowait();
        return job.size;
    });
}

/// The same on sockets that are full, where asking the kernel first is wasted.
template <typename Library>
void write_blocked(const Job& job) {
    Tally fired;
    typename Library::Loop loop{job.backend};
    Array<Writer<Library>> writers{job.size, loop, fired};
    for (auto& writer : writers) {
        shrink_send_buffer(writer.link.near.get());
    }
    measure(job, [&] {
        fired.count = 0;
        for (auto& writer : writers) {
            writer.unread = fill(writer.link.near.get());
            writer.output.resume(loop);
        }
        loop.run_nowait();
        require(fired.count == 0, "a full socket is not writable");
        for (auto& writer : writers) {
            drain(writer.link.far.get(), writer.unread);
        }
        await_events(loop, fired.count, job.size);
        loop.run_nowait();
        return job.size;
    });
}

/// The textbook server: read a request, start a write watcher, write the reply, stop the watcher.
template <typename Library>
class Responder {
public:
    Responder(typename Library::Loop& loop, Tally& answered)
        : loop_{loop}, answered_{answered}, input_{loop, bound<&Responder::readable>(this)},
          output_{loop, bound<&Responder::writable>(this)} {}

    void connect() {
        link_ = socket_pair();
        input_.open(loop_, link_.near.get(), Interest::read);
        fresh_ = true;
    }

    void disconnect() {
        input_.stop(loop_);
        link_ = {};
    }

    void ask() const { send_bytes(link_.far.get(), message_size); }
    void take_reply() const { receive_bytes(link_.far.get(), message_size); }

private:
    static constexpr std::size_t message_size = 64;

    void readable() {
        receive_bytes(link_.near.get(), message_size);
        if (std::exchange(fresh_, false)) {
            output_.open(loop_, link_.near.get(), Interest::write);
        } else {
            output_.resume(loop_);
        }
    }

    void writable() {
        send_bytes(link_.near.get(), message_size);
        output_.stop(loop_);
        answered_.add();
    }

    typename Library::Loop& loop_;
    Tally& answered_;
    Link link_;
    bool fresh_ = false;
    typename Library::Io input_;
    typename Library::Io output_;
};

template <typename Library>
struct Responders {
    explicit Responders(const Job& job)
        : size{job.size}, loop{job.backend}, all{job.size, loop, answered} {}

    void connect() {
        for (auto& responder : all) {
            responder.connect();
        }
    }

    /// `serve` is given the loop's own part of the work, to do or to time.
    template <typename Serve>
    void exchange(Serve serve) {
        for (auto& responder : all) {
            responder.ask();
        }
        serve([this] {
            await_events(loop, answered.count, size);
            return size;
        });
        for (auto& responder : all) {
            responder.take_reply();
        }
    }

    std::size_t size;
    Tally answered;
    typename Library::Loop loop;
    Array<Responder<Library>> all;
};

/// The clients' sending and receiving is left out.
template <typename Library>
void write_reply(const Job& job) {
    Responders<Library> responders{job};
    responders.connect();
    repeat_for(job.budget / 4, [&] { responders.exchange([](auto work) { work(); }); });
    Meter meter;
    repeat_for(job.budget, [&] { responders.exchange([&](auto work) { meter.time(work); }); });
    meter.report("time");
}

/// Connections that end after one reply.
template <typename Library>
void short_connections(const Job& job) {
    Responders<Library> responders{job};
    measure(job, [&] {
        responders.connect();
        responders.exchange([](auto work) { work(); });
        for (auto& responder : responders.all) {
            responder.disconnect();
        }
        return job.size;
    });
}

/// What the loop keeps in user space for a watched descriptor, beyond the watcher itself.
template <typename Library>
void fd_memory(const Job& job) {
    resident_bytes();
    // The loop comes first: with a high descriptor of its own, its table would be grown already.
    typename Library::Loop loop{job.backend};
    std::vector<Descriptor> quiet(job.size);
    for (Descriptor& fd : quiet) {
        fd = {eventfd(0, EFD_NONBLOCK), "eventfd"};
    }
    Tally fired;
    Array<typename Library::Io> watchers{job.size, loop, fired.callback()};
    loop.run_nowait();
    const double before = resident_bytes();
    for (std::size_t index = 0; index < job.size; ++index) {
        watchers[index].open(loop, quiet[index].get(), Interest::read);
    }
    loop.run_nowait();
    report("bytes", (resident_bytes() - before) / static_cast<double>(job.size));
    eventfd_write(quiet.back().get(), 1);
    await_events(loop, fired.count, 1);
}

/// Iterations that do not wait, on a loop that watches one quiet socket.
template <typename Library>
void empty_iteration(const Job& job) {
    constexpr std::size_t batch = 1000;
    const Link link = socket_pair();
    Tally fired;
    typename Library::Loop loop{job.backend};
    typename Library::Io input{loop, fired.callback()};
    input.open(loop, link.near.get(), Interest::read);
    measure(job, [&] {
        for (std::size_t done = 0; done < batch; ++done) {
            loop.run_nowait();
        }
        return batch;
    });
    require(fired.count == 0, "a quiet socket gives no event");
    send_bytes(link.far.get(), 1);
    await_events(loop, fired.count, 1);
}

} // namespace bench
