#pragma once

#include <evloom/net/address.hpp>
#include <evloom/net/buffer.hpp>
#include <evloom/net/error.hpp>
#include <evloom/net/handler.hpp>
#include <evloom/net/sockets.hpp>
#include <evloom/net/transport.hpp>
#include <evloom/time.hpp>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <system_error>
#include <vector>

namespace evloom::net {

/// A Delay that can be told from the default of StreamOptions::close_timeout.
class CloseTimeout : public Delay {
public:
    constexpr CloseTimeout() noexcept = default;
    template <std::convertible_to<Delay> Length>
    constexpr CloseTimeout(Length length) : Delay{length} {}

    /// 30 seconds, except that output to a pipe, a terminal or a file has no limit.
    static constexpr CloseTimeout standard() noexcept {
        CloseTimeout timeout{Duration{std::chrono::seconds{30}}};
        timeout.standard_ = true;
        return timeout;
    }
    constexpr bool is_standard() const noexcept { return standard_; }

private:
    bool standard_ = false;
};

/// A size of Buffer::npos means no limit, and so does a timeout of zero.
struct StreamOptions {
    /// on_data waits until the input holds this much.
    std::size_t read_low = 1;
    /// Reading pauses while the input holds this much, or `read_low` if that is more.
    std::size_t read_high = 1024 * 1024;
    /// on_drain is called when sending leaves no more than this in the output.
    std::size_t write_low = 0;
    /// The stream is congested from when the output exceeds this until it is down to `write_low`.
    std::size_t write_high = 256 * 1024;
    /// Adding to an output that already holds this much in memory fails the stream with
    /// Error::output_overflow. It bounds a program that ignores congestion. The bytes of writes
    /// that tasks are awaiting do not count.
    std::size_t output_limit = 64 * 1024 * 1024;

    /// For all of connecting: look-up, attempts and handshakes.
    Delay connect_timeout = std::chrono::seconds{30};
    /// For silence while the stream is reading, and for an input that on_data leaves full while the
    /// stream is neither paused nor congested.
    Delay read_timeout{};
    /// For queued output of which the peer takes nothing.
    Delay write_timeout{};
    /// The same while closing. It also limits the wait for a peer that has everything, but goes on
    /// sending.
    CloseTimeout close_timeout = CloseTimeout::standard();
};

/// A connection with an input and an output buffer, over any Transport.
///
/// It connects and reads by itself. Handlers are called from the loop, never from a call to the
/// stream. Any of them may replace handlers, close, move or destroy the stream, or throw: the
/// exception leaves run(), and the next run carries on with both buffers intact. A stream that
/// outlives its loop is closed, without a call to on_close.
///
/// Stream is a handle that can be moved. An empty one can only be tested, assigned or destroyed.
class EVLOOM_API Stream {
public:
    enum class State : std::uint8_t { connecting, open, closing, closed };

    Stream() noexcept = default;
    /// Throws std::invalid_argument if `transport` is null.
    Stream(Loop& loop, std::unique_ptr<Transport> transport, const StreamOptions& options = {});
    /// Over make_transport(loop, descriptor).
    Stream(Loop& loop, Descriptor descriptor, const StreamOptions& options = {});
    Stream(Stream&& other) noexcept;
    Stream& operator=(Stream&& other) noexcept;
    /// Drops the handlers and calls close(), which the loop finishes on its own. To drop what is
    /// queued, call abort() first. A forked child that has not used the stream only closes its
    /// copy.
    ~Stream();

    explicit operator bool() const noexcept { return machine_ != nullptr; }

    /// The transport is established. Output may be queued before that.
    void on_connect(Handler<> handler) noexcept;
    /// More has arrived in the input, which is passed. What the handler leaves there stays. It is
    /// also called for input that was waiting when it was set, or when reading was resumed.
    ///
    /// If it adds output to a stream that was congested already, reading pauses until the
    /// congestion is over. So a peer that asks without reading the answers is slowed down.
    ///
    /// A terminal is read only while this handler is set.
    void on_data(Handler<Buffer&> handler) noexcept;
    /// Sending has brought the output down to `write_low`.
    void on_drain(Handler<> handler) noexcept;
    /// The peer has ended its data; the stream can still write. Without this handler, the stream
    /// closes as soon as it has nothing left to send.
    void on_end(Handler<> handler) noexcept;
    /// The read or the write timeout has passed, and starts anew. Without this handler, the stream
    /// fails with that error.
    void on_timeout(Handler<Error> handler) noexcept;
    /// The last call, made once: the stream has failed, close() is complete, or both sides have
    /// ended their data. The transport is gone; what is left in the input can still be read.
    void on_close(Handler<std::error_code> handler) noexcept;

    /// Removing from a full input resumes reading.
    Buffer& input() const noexcept;
    /// What is added here is sent by the time this iteration's callbacks are done, in one call if
    /// it can be.
    Buffer& output() const noexcept;

    /// Adds to the output, and sends a large amount at once. Returns whether to go on writing:
    /// false if the stream is congested, so wait for on_drain; and false, with the bytes dropped,
    /// if it is not writable().
    bool write(std::string_view bytes);
    /// The same, moving all the bytes out of `from`.
    bool write(Buffer& from);
    /// These three also pass descriptors over a Unix socket, along with the first of the bytes, and
    /// close them once they are sent or dropped. Any other transport fails the stream. They throw
    /// std::invalid_argument for an empty descriptor, more than 253, or no bytes to go with them.
    bool write(std::string_view bytes, Descriptor descriptor);
    bool write(std::string_view bytes, std::vector<Descriptor> descriptors);
    bool write(Buffer& from, std::vector<Descriptor> descriptors);
    /// Sends what the transport will take now, without waiting for the end of the iteration.
    void flush();

    /// The oldest descriptor that the peer has passed, or an empty one. It is close-on-exec, and is
    /// here no later than the first byte that it was sent with. While more than 253 wait, reading
    /// pauses; if on_data leaves that many without pausing, the stream fails.
    Descriptor take_descriptor() noexcept;
    std::size_t descriptors_waiting() const noexcept;

    /// While paused, neither on_data nor on_end is called, and the read timeout does not run.
    void pause_reading() noexcept;
    void resume_reading() noexcept;
    /// While paused, output is only queued. close() ends the pause.
    void pause_writing() noexcept;
    void resume_writing() noexcept;

    /// Half-close: sends what is queued, and then the end of the data. Reading goes on.
    void shutdown() noexcept;
    /// Sends what is queued and the end of the data, and then calls on_close and no other handler.
    /// Meanwhile it discards what arrives, since closing a socket with unread input would reset the
    /// connection. It waits for the peer's end, or until the peer has everything and is silent for
    /// two seconds. A borrowed socket gets no end of the data, and there is no wait for its peer.
    void close() noexcept;
    /// Closes at once, drops the output, and calls no handler any more. If that cuts off data of
    /// which a part has left, a TCP connection is reset.
    void abort() noexcept;
    /// Like abort(), but hands the transport over, as for STARTTLS, and leaves both buffers as they
    /// are. Null if the stream is closed.
    std::unique_ptr<Transport> release_transport();

    State state() const noexcept;
    /// Not shut down, closing, closed or failed.
    bool writable() const noexcept;
    bool congested() const noexcept;
    /// The peer ended its data before any close(): the input holds all that is left.
    bool input_ended() const noexcept;
    /// Why the stream failed, if it did. Over two descriptors, std::errc::broken_pipe ends only the
    /// writing, and on_close reports it once the input has ended too.
    std::error_code error() const noexcept;

    const StreamOptions& options() const noexcept;
    /// A timeout that changes starts anew.
    void set_options(const StreamOptions& options) noexcept;

    /// Throws std::logic_error if it has been destroyed.
    Loop& loop() const;
    /// Null once the stream is closed.
    Transport* transport() const noexcept;
    /// Of Family::none unless the stream is over a connected socket.
    Address local_address() const noexcept;
    Address peer_address() const noexcept;
    /// Fails unless the stream is over a connected Unix socket.
    Result<PeerCredentials> peer_credentials() const noexcept;

private:
    friend class Connection;
    class Machine;

    Machine* machine_ = nullptr;
};

} // namespace evloom::net
