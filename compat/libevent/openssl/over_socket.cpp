// The TLS bufferevent over a socket.

#include "compat/libevent/bufferevent/over_descriptor.hpp"
#include "compat/libevent/openssl/tls_driver.hpp"
#include "net/buffer/transfer.hpp"

#include <sys/socket.h>

namespace evloom::libevent {
namespace {

constexpr int largest_datagram = 64 * 1024;

bool is_datagram_socket(int fd) noexcept {
    int type = 0;
    socklen_t size = sizeof type;
    return ::getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_DGRAM;
}

// These two move a datagram of DTLS, through `bio`, or if that is null the connected socket.

net::Outcome receive_datagram(int fd, BIO* bio, net::Buffer& into) {
    char* room = into.reserve(largest_datagram).data();
    const ssize_t size = net::uninterrupted([&]() -> ssize_t {
        return bio != nullptr ? BIO_read(bio, room, largest_datagram)
                              : ::recv(fd, room, largest_datagram, 0);
    });
    net::Outcome outcome = net::outcome_of_read(size);
    // Anybody can send an empty datagram.
    if (size == 0 && is_datagram_socket(fd)) {
        outcome = {net::Outcome::blocked};
    }
    into.commit(outcome.bytes);
    return outcome;
}

net::Outcome send_datagram(int fd, BIO* bio, net::Buffer& from, std::size_t size) {
    const std::string_view bytes = from.pull_up(size);
    if (bytes.empty()) {
        return {};
    }
    const ssize_t sent = net::uninterrupted([&]() -> ssize_t {
        return bio != nullptr ? BIO_write(bio, bytes.data(), static_cast<int>(bytes.size()))
                              : ::send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    });
    return net::finish_write(from, sent, bytes.size());
}

/// The descriptor of the SSL object's BIO, or -1.
int descriptor_of(const SSL* ssl) noexcept {
    BIO* bio = ssl != nullptr ? SSL_get_wbio(ssl) : nullptr;
    return bio != nullptr ? static_cast<int>(BIO_get_fd(bio, nullptr)) : -1;
}

class TlsOverSocket final : public OverDescriptor, public TlsDriver {
public:
    TlsOverSocket(event_base* base, int fd, SSL* ssl, bufferevent_ssl_state role, int options)
        : OverDescriptor{base, fd, options}, TlsDriver{*this, ssl, role} {
        if (descriptor_of(ssl) >= 0) {
            program_bios().take_from(ssl, nullptr);
        }
        begin();
        // Only writing is enabled at first.
        allow_handshake(EV_READ, false);
    }

    using TlsDriver::update;

    int fd() const noexcept override { return OverDescriptor::fd(); }

    int set_fd(int fd) override {
        if (busy()) {
            return -1;
        }
        replace_fd(fd);
        reading_ = false;
        program_bios().clear();
        const int result = or_else(-1, [&] {
            begin();
            return 0;
        });
        update();
        return result;
    }

private:
    // As a bufferevent

    int start(short direction) override {
        allow_handshake(direction, true);
        revive(direction);
        if (handshaking() && reading_) {
            // That turn finds out what the handshake waits for.
            ready_soon(EV_READ);
        }
        // Enabling starts the timeout anew.
        const bool waiting = event_pending(&event_for(direction), EV_TIMEOUT, nullptr) != 0;
        return waiting ? watch(direction) : 0;
    }

    void stop(short direction) override {
        allow_handshake(direction, false);
        update();
    }

    void output_added() override { revive(EV_WRITE); }

    void ready(short direction, bool from_kernel) override {
        if (direction == EV_WRITE) {
            connecting = false;
            writable_ = from_kernel;
            advance(Events::write);
        } else {
            if (from_kernel && holds_greeting()) {
                allow_handshake(EV_WRITE, true);
            }
            readable_ = from_kernel || bio_holds_input();
            advance(readable_ ? Events::read : Events::none);
        }
        readable_ = writable_ = false;
    }

    // Unlike the other kinds, libevent's stays enabled.
    void timed_out(short direction) override {
        trigger_event(handshaking() ? short{BEV_EVENT_TIMEOUT}
                                    : while_going(direction, BEV_EVENT_TIMEOUT));
    }

    void disowned() noexcept override {
        if (must_hand_back()) {
            net::Buffer unread = end();
            or_else(false, [&] {
                program_bios().give_back(ssl(), fd(), unread);
                return true;
            });
        }
    }

    void unlink() noexcept override { disowned(); }

    // As a transport

    void await(Events events, bool at_once) override {
        if (fd() < 0 || retired()) {
            return;
        }
        const bool was_reading = std::exchange(reading_, has(events, Events::read));
        if (!reading_ && was_reading) {
            unwatch(EV_READ);
        } else if (reading_ && (!was_reading || event_pending(&ev_read, EV_READ, nullptr) == 0)) {
            // It is not added if another thread had just activated it.
            watch(EV_READ);
        }
        if (has(events, Events::write)) {
            await_writable();
        } else if (!connecting) {
            unwatch(EV_WRITE);
        }
        if (at_once || (reading_ && bio_holds_input())) {
            ready_soon(EV_READ);
        }
    }

    net::Outcome read(net::Buffer& into, std::size_t limit) override {
        limit = handshaking() ? limit : std::min(limit, allowance(EV_READ));
        if ((busy() && !std::exchange(readable_, false)) || limit == 0) {
            return {net::Outcome::blocked};
        }
        BIO* bio = program_bios().in_use(EV_READ, fd());
        const net::Outcome outcome = is_dtls()        ? receive_datagram(fd(), bio, into)
                                     : bio != nullptr ? read_bio(bio, into, limit)
                                                      : take_in(into, limit);
        count(EV_READ, outcome.bytes);
        return outcome;
    }

    net::Outcome write(net::Buffer& from, std::size_t limit) override {
        BIO* bio = program_bios().in_use(EV_WRITE, fd());
        const net::Outcome outcome = is_dtls()        ? send_datagram(fd(), bio, from, limit)
                                     : bio != nullptr ? write_bio(bio, from, limit)
                                                      : transmit(from, limit, writable_);
        count(EV_WRITE, outcome.bytes);
        return outcome;
    }

    bool bio_holds_input() noexcept {
        BIO* bio = program_bios().in_use(EV_READ, fd());
        return bio != nullptr && BIO_pending(bio) > 0;
    }

    bool is_dtls() const noexcept { return SSL_is_dtls(ssl()) != 0; }

    /// The read event is added.
    bool reading_ = false;
    // What the kernel has just reported.
    bool readable_ = false;
    bool writable_ = false;
};

} // namespace
} // namespace evloom::libevent

bufferevent* bufferevent_openssl_socket_new(event_base* base, evutil_socket_t fd, ssl_st* ssl,
                                            bufferevent_ssl_state state, int options) {
    using namespace evloom::libevent;
    return make_or_free(ssl, options, [&]() -> bufferevent* {
        if (const int given = descriptor_of(ssl); given >= 0) {
            if (fd >= 0 && fd != given) {
                return nullptr;
            }
            fd = given;
            // Whether the socket is closed is up to the options.
            static_cast<void>(BIO_set_close(SSL_get_wbio(ssl), BIO_NOCLOSE));
        }
        auto* made = new TlsOverSocket{base, fd, ssl, state, options};
        const Bufferevent::LockedHold hold{made};
        made->update();
        return made;
    });
}
