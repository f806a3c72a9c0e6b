#include <evloom/net/udp.hpp>

#include "net/system.hpp"

#include <evloom/io.hpp>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include <sys/uio.h>

namespace evloom::net {
namespace {

constexpr std::size_t max_batch = 64;
constexpr std::size_t largest_datagram = 16 * 1024 * 1024;

#ifdef MSG_WAITFORONE

using Message = mmsghdr;

int receive_batch(int fd, Message* messages, unsigned count) noexcept {
    return static_cast<int>(::recvmmsg(fd, messages, count, 0, nullptr));
}

int send_batch(int fd, Message* messages, unsigned count) noexcept {
    return static_cast<int>(::sendmmsg(fd, messages, count, MSG_NOSIGNAL));
}

#else

// macOS has no calls for batches.
struct Message {
    msghdr msg_hdr;
    std::size_t msg_len;
};

template <typename Call>
int one_by_one(Message* messages, unsigned count, Call call) noexcept {
    unsigned done = 0;
    for (; done < count; ++done) {
        const ssize_t result = call(&messages[done].msg_hdr);
        if (result < 0) {
            break;
        }
        messages[done].msg_len = static_cast<std::size_t>(result);
    }
    return done == 0 ? -1 : static_cast<int>(done);
}

int receive_batch(int fd, Message* messages, unsigned count) noexcept {
    return one_by_one(messages, count, [fd](msghdr* header) { return ::recvmsg(fd, header, 0); });
}

int send_batch(int fd, Message* messages, unsigned count) noexcept {
    return one_by_one(messages, count,
                      [fd](msghdr* header) { return ::sendmsg(fd, header, MSG_NOSIGNAL); });
}

#endif

Message make_message(iovec& vector, const void* address, socklen_t address_size) noexcept {
    Message message{};
    message.msg_hdr.msg_name = address_size == 0 ? nullptr : const_cast<void*>(address);
    message.msg_hdr.msg_namelen = address_size;
    message.msg_hdr.msg_iov = &vector;
    message.msg_hdr.msg_iovlen = 1;
    return message;
}

/// One batch of received datagrams. Its memory is taken when it is first filled.
class Inbox {
public:
    explicit Inbox(const UdpOptions& options) noexcept
        : batch_{options.batch}, slot_size_{options.max_datagram} {}

    bool empty() const noexcept { return next_ == count_; }

    /// Returns an errno value, or 0.
    int fill(int fd) {
        if (!bytes_) {
            slots_.resize(batch_);
            messages_.resize(batch_);
            // Not zeroed, so that only the pages that datagrams reach are ever used.
            bytes_.reset(new char[batch_ * slot_size_]); // NOLINT(modernize-make-unique)
            count_ = batch_;
        }
        // The system has changed only the messages that it filled last time.
        for (std::size_t i = 0; i < count_; ++i) {
            slots_[i].vector = {&bytes_[i * slot_size_], slot_size_};
            messages_[i] = make_message(slots_[i].vector, &slots_[i].from, sizeof slots_[i].from);
        }
        const int result = uninterrupted(
            [&] { return receive_batch(fd, messages_.data(), static_cast<unsigned>(batch_)); });
        next_ = 0;
        count_ = static_cast<std::size_t>(std::max(result, 0));
        return result < 0 ? errno : 0;
    }

    Datagram take() {
        const Slot& slot = slots_[next_];
        const Message& message = messages_[next_++];
        return {{static_cast<const char*>(slot.vector.iov_base),
                 static_cast<std::size_t>(message.msg_len)},
                {reinterpret_cast<const sockaddr*>(&slot.from), message.msg_hdr.msg_namelen},
                (message.msg_hdr.msg_flags & MSG_TRUNC) != 0};
    }

private:
    struct Slot {
        iovec vector;
        sockaddr_storage from;
    };

    std::size_t batch_;
    std::size_t slot_size_;
    std::unique_ptr<char[]> bytes_;
    std::vector<Slot> slots_;
    std::vector<Message> messages_;
    std::size_t next_ = 0;
    std::size_t count_ = 0;
};

/// The datagrams that wait to be sent.
class Outbox {
public:
    std::size_t count() const noexcept { return entries_.size(); }
    const Address& first_address() const noexcept { return entries_.front().to; }

    std::size_t memory_with(std::string_view bytes) const noexcept {
        return bytes_.size() + bytes.size() + (count() + 1) * sizeof(Entry);
    }

    void add(std::string_view bytes, const Address& to) {
        entries_.push_back({to, bytes.size()});
        try {
            bytes_ += bytes;
        } catch (...) {
            entries_.pop_back();
            throw;
        }
    }

    void drop_first() noexcept { drop(1, entries_.front().size); }

    /// Returns the errno value with which the first of the rest was refused, or 0.
    int send(int fd) noexcept {
        std::array<iovec, max_batch> vectors;
        std::array<Message, max_batch> messages;
        std::size_t sent = 0;
        std::size_t sent_bytes = 0;
        int error = 0;
        while (sent < count() && error == 0) {
            const std::size_t batch = std::min(count() - sent, max_batch);
            char* bytes = bytes_.data() + sent_bytes;
            for (std::size_t i = 0; i < batch; ++i) {
                const Entry& entry = entries_[sent + i];
                vectors[i] = {std::exchange(bytes, bytes + entry.size), entry.size};
                messages[i] = make_message(vectors[i], entry.to.data(), entry.to.size());
            }
            const int result = uninterrupted(
                [&] { return send_batch(fd, messages.data(), static_cast<unsigned>(batch)); });
            error = result < 0 ? errno : 0;
            for (int i = 0; i < result; ++i) {
                sent_bytes += entries_[sent++].size;
            }
        }
        drop(sent, sent_bytes);
        return error;
    }

private:
    struct Entry {
        Address to;
        std::size_t size;
    };

    void drop(std::size_t count, std::size_t bytes) noexcept {
        entries_.erase(entries_.begin(), entries_.begin() + static_cast<std::ptrdiff_t>(count));
        bytes_.erase(bytes_.begin(), bytes_.begin() + static_cast<std::ptrdiff_t>(bytes));
    }

    std::vector<Entry> entries_;
    std::string bytes_;
};

} // namespace

/// Shared between the handle and the callbacks in progress.
class UdpSocket::Engine : public std::enable_shared_from_this<Engine> {
public:
    Engine(Loop& loop, Descriptor socket, const UdpOptions& options)
        : socket_{std::move(socket)}, inbox_{options}, send_limit_{options.send_limit},
          readable_{loop, [this](Events events) { receive(events); }},
          writable_{loop, [this](Events events) { flush(events); }} {
        if (options.batch < 1 || options.batch > max_batch) {
            throw std::invalid_argument{"evloom: a batch has from 1 to 64 datagrams"};
        }
        if (options.max_datagram < 1 || options.max_datagram > largest_datagram) {
            throw std::invalid_argument{"evloom: max_datagram goes from 1 byte to 16 MiB"};
        }
        make_nonblocking(fd());
        writable_.set_priority(Watcher::lowest_priority);
    }

    Handler<const Datagram&> on_datagram;
    Handler<std::error_code, const Address&> on_error;
    Handler<> on_drain;
    bool paused = false;

    int fd() const noexcept { return socket_.get(); }
    std::size_t queued() const noexcept { return outbox_.count(); }
    void stop_receiving() noexcept { readable_.stop(); }

    void update_receiving() {
        if (paused || !on_datagram) {
            readable_.stop();
        } else if (!readable_.active()) {
            readable_.start(fd(), Events::read);
            deliver_rest_later();
        }
    }

    bool send(std::string_view bytes, const Address& to) {
        if (queued() > 0 && outbox_.memory_with(bytes) > send_limit_) {
            refused_ = true;
            return false;
        }
        if (!writable_.active()) {
            writable_.feed();
        }
        outbox_.add(bytes, to);
        return true;
    }

    void close() noexcept {
        readable_.stop();
        writable_.stop();
        for (int error = outbox_.send(fd()); error != 0 && error != EAGAIN;
             error = outbox_.send(fd())) {
            if (!answers_earlier_datagram(error)) {
                outbox_.drop_first();
            }
        }
        socket_ = {};
    }

private:
    // A connected UDP socket reports an ICMP answer, once, by failing the next send.
    bool answers_earlier_datagram(int error) const noexcept {
        return error == ECONNREFUSED && Address::of_peer(fd()).port() != 0;
    }

    void deliver_rest_later() {
        if (readable_.active() && !inbox_.empty()) {
            readable_.feed();
        }
    }

    void receive(Events events) {
        const auto hold = shared_from_this();
        if (has(events, Events::error)) {
            on_error(readable_.error(), {});
            return;
        }
        if (const int error = inbox_.empty() ? inbox_.fill(fd()) : 0;
            error != 0 && error != EAGAIN) {
            on_error(system_error(error), {});
        }
        try {
            while (readable_.active() && !inbox_.empty()) {
                on_datagram(inbox_.take());
            }
        } catch (...) {
            deliver_rest_later();
            throw;
        }
    }

    // The watcher is left active for the handlers, so that what they send waits for the next
    // iteration, and they cannot keep the loop to themselves.
    void flush(Events events) {
        const auto hold = shared_from_this();
        int error = outbox_.send(fd());
        if (error == 0 && !refused_) {
            writable_.stop();
            return;
        }
        if (!writable_.active()) {
            writable_.start(fd(), Events::write);
        }
        if (error == EAGAIN && has(events, Events::error)) {
            error = writable_.error().value();
        }
        if (error == 0) {
            refused_ = false;
            on_drain();
        } else if (error != EAGAIN) {
            const Address to = outbox_.first_address();
            if (!answers_earlier_datagram(error)) {
                outbox_.drop_first();
            }
            on_error(system_error(error), to);
        }
    }

    Descriptor socket_;
    Inbox inbox_;
    Outbox outbox_;
    std::size_t send_limit_;
    Io readable_;
    Io writable_;
    bool refused_ = false;
};

UdpSocket::UdpSocket(Loop& loop, const Address& address, const UdpOptions& options)
    : UdpSocket{loop, bound_socket(address, SOCK_DGRAM, options.reuse_port, options.ipv6_only),
                options} {}

UdpSocket::UdpSocket(Loop& loop, Descriptor socket, const UdpOptions& options)
    : engine_{std::make_shared<Engine>(loop, std::move(socket), options)} {}

UdpSocket::UdpSocket(UdpSocket&& other) noexcept = default;

UdpSocket& UdpSocket::operator=(UdpSocket&& other) noexcept {
    UdpSocket former{std::move(other)};
    engine_.swap(former.engine_);
    return *this;
}

UdpSocket::~UdpSocket() {
    if (engine_) {
        engine_->close();
    }
}

void UdpSocket::on_datagram(Handler<const Datagram&> handler) {
    std::swap(engine_->on_datagram, handler);
    engine_->update_receiving();
}

void UdpSocket::on_error(Handler<std::error_code, const Address&> handler) noexcept {
    std::swap(engine_->on_error, handler);
}

void UdpSocket::on_drain(Handler<> handler) noexcept {
    std::swap(engine_->on_drain, handler);
}

void UdpSocket::pause_reading() noexcept {
    engine_->paused = true;
    engine_->stop_receiving();
}

void UdpSocket::resume_reading() {
    engine_->paused = false;
    engine_->update_receiving();
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the socket
void UdpSocket::connect(const Address& peer) {
    if (::connect(fd(), peer.data(), peer.size()) != 0) {
        const int error = errno;
        throw_error(error, "cannot connect a datagram socket to " + peer.to_string());
    }
}

bool UdpSocket::send(std::string_view bytes, const Address& to) {
    return engine_->send(bytes, to);
}

std::size_t UdpSocket::queued() const noexcept {
    return engine_->queued();
}

int UdpSocket::fd() const noexcept {
    return engine_->fd();
}

} // namespace evloom::net
