#pragma once

#include <evloom/descriptor.hpp>

#include <evloom/evloom.hpp>

#include <boost/crc.hpp>

#include <cstdint>
#include <random>

namespace soak {

using evloom::Descriptor;

/// The step of all timers. What is sent on it is in flight when the backend is switched.
inline constexpr std::chrono::milliseconds beat{100};

/// A socket that listens on the loopback interface.
Descriptor listen_on_loopback();

/// Both ends of a TCP connection. The client sends messages of random bytes at random beats, the
/// server echoes them, and the client compares checksums. Any fault throws from a callback.
class Connection {
public:
    Connection(evloom::Loop& loop, const Descriptor& listener, unsigned seed);

    /// Sends a message about once in `pause`, on the beats that follow `origin`.
    void start(evloom::TimePoint origin, evloom::Duration pause);
    /// Begins no further message.
    void wind_down() noexcept { timer_.stop(); }

    /// Every byte has come back.
    bool settled() const noexcept { return echoed_ == wanted_; }
    std::uint64_t bytes_echoed() const noexcept { return echoed_; }

private:
    void schedule();
    void begin_message();
    void send_more();
    void echo(evloom::Events ready);
    void receive();

    Descriptor client_;
    Descriptor server_;
    evloom::Timer timer_;
    evloom::Io sender_;
    evloom::Io echoer_;
    evloom::Io receiver_;

    std::minstd_rand random_;
    evloom::TimePoint due_;
    std::int64_t beats_in_pause_ = 1;
    std::uint64_t wanted_ = 0;
    std::uint64_t sent_ = 0;
    std::uint64_t echoed_ = 0;
    boost::crc_32_type sent_sum_;
    boost::crc_32_type echoed_sum_;
};

} // namespace soak
