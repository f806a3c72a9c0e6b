#include "net/dns/exchange.hpp"

#include "net/dns/dispatcher.hpp"
#include "net/dns/names.hpp"
#include "net/dns/wire.hpp"
#include "net/socket/system.hpp"

#include <evloom/detail/ascii.hpp>

#include <bit>
#include <climits>

#include <sys/stat.h>

namespace evloom::net::dns {
namespace {

#ifdef __linux__
/// Whether a UDP socket gives up its port when it is disconnected. It then gets a new random one
/// at a third of the cost of a new socket.
constexpr bool sockets_change_ports = true;
#else
constexpr bool sockets_change_ports = false;
#endif

/// How many ordinary answers the default buffer of a socket is trusted to hold, and how much room
/// is asked for each beyond that.
constexpr std::size_t default_capacity = 64;
constexpr std::size_t room_for_answer = 2048;

ino_t inode_of(const Descriptor& socket) noexcept {
    struct stat status {};
    return ::fstat(socket.get(), &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

std::string with_length(std::string_view message) {
    return std::string{static_cast<char>(message.size() >> 8U), static_cast<char>(message.size())}
        .append(message);
}

} // namespace

Exchange::Exchange(Dispatcher& dispatcher)
    : dispatcher_{dispatcher},
      watcher_{dispatcher.loop(), [this](Events ready) { socket_ready(ready); }} {}

std::error_code Exchange::prepare(const Route& route) noexcept {
    forget_socket_if_lost();
    const bool reuse = socket_ && !route.tcp && route.server.family() == route_.server.family() &&
                       route.source == route_.source &&
                       is_loopback(route.server) == is_loopback(route_.server);
    route_ = route;
    outbox_.clear();
    received_.clear();
    got_stray_reply_ = false;
    const int error = reuse ? 0 : open();
    error_ = error == EAFNOSUPPORT ? DnsError::unreachable : system_error(error);
    return error_;
}

int Exchange::open() noexcept {
    close();
    const Address& server = route_.server;
    Descriptor socket = above_standard_streams(
        open_socket(server, route_.tcp ? SOCK_STREAM : SOCK_DGRAM).release());
    const Address source = route_.source.with_port(0);
    const bool binds =
        source.family() == server.family() && (is_loopback(source) || !is_loopback(server));
    if (!socket || (binds && ::bind(socket.get(), source.data(), source.size()) != 0)) {
        return errno;
    }
    socket_ = std::move(socket);
    inode_ = inode_of(socket_);
    reopened_ = true;
    capacity_ = default_capacity;
    return 0;
}

bool Exchange::is_shared_with(const Address& server) noexcept {
    if (!route_.shared || server != route_.server) {
        return false;
    }
    forget_socket_if_lost();
    return has_socket();
}

void Exchange::add(Question& question) {
    batch_.reserve(std::bit_ceil(batch_.size() + 1));
    // Equal questions share one message. If each were sent, a forger could hit either identifier.
    const auto equal = std::ranges::find_if(batch_, [&](const Transmission* other) {
        return other->question.type == question.type &&
               equal_ignoring_case(other->question.name, question.name);
    });
    const bool is_new = equal == batch_.end();
    if (batch_.empty()) {
        question.timer.start(dispatcher_.settings().timeout);
    } else if (is_new && route_.tcp) {
        return;
    } else {
        // With one deadline, the questions are also tried again together.
        question.timer.postpone(batch_[0]->question.timer.remaining());
    }
    question.present = &question.transmissions.emplace_back(
        question, *this, is_new ? compose(question) : (*equal)->message);
    tries_.insert(*question.present);
    question.unlink();
    awaited_.push_back(question);
    if (is_new) {
        batch_.push_back(question.present);
    }
}

// Only its identifier ties a reply without a question to one of the exchange's.
Message Exchange::compose(const Question& question) const {
    RandomNumbers& random = dispatcher_.random;
    std::uint16_t identifier = random.next();
    for (int draws = 0; draws < 64 && tries_.find(identifier) != tries_.end(); ++draws) {
        identifier = random.next();
    }
    const ResolverOptions& options = dispatcher_.options();
    const Message::Style style{question.uses_edns(), options.randomize_case && !route_.tcp,
                               options.lenient};
    return {identifier, question.name, question.type, style, random};
}

void Exchange::fill(List<Question>& queue) noexcept try {
    // The search is bounded, or a long queue would take quadratic time.
    auto next = queue.begin();
    for (int left = 128;
         left > 0 && next != queue.end() && (route_.shared || batch_.size() < most_questions);
         --left) {
        if (Question& each = *next++;
            each.uses_tcp() == route_.tcp && each.server() == route_.server) {
            add(each);
        }
    }
} catch (const std::exception&) {
    // The question stays in the queue, for the next exchange.
}

void Exchange::start(List<Question>& queue) noexcept try {
    const bool was_running = std::exchange(running_, true);
    fill(queue);
    for (const Transmission* transmission : batch_) {
        const std::string_view message = transmission->message.bytes();
        outbox_.add(route_.tcp ? std::string_view{with_length(message)} : message, {});
    }
    batch_.clear();
    if (!socket_) {
        fail(error_);
        return;
    }
    if (!was_running) {
        const Events events = route_.tcp ? Events::write : Events::read;
        if (std::exchange(reopened_, false)) {
            watcher_.start(socket_.get(), events);
        } else {
            watcher_.start(events);
        }
        // Connected, a socket hears nobody but the server, and learns if that is down.
        if (::connect(socket_.get(), route_.server.data(), route_.server.size()) != 0 &&
            errno != EINPROGRESS) {
            fail(DnsError::unreachable);
        }
    }
    if (running_ && !route_.tcp) {
        flush();
    }
} catch (const std::exception&) {
    batch_.clear();
    fail(system_error(ENOMEM));
}

// A new TCP connection has room for the one short message, so that too is sent whole or not at all.
void Exchange::flush() {
    if (tries_.size() > capacity_) {
        // The system grants what its limits allow.
        capacity_ = std::bit_ceil(tries_.size());
        const std::size_t size = std::min<std::size_t>(capacity_ * room_for_answer, INT_MAX);
        set_option(socket_.get(), SOL_SOCKET, SO_RCVBUF, static_cast<int>(size));
    }
    const int error = outbox_.send(socket_.get());
    const Events events = error == 0 ? Events::read : Events::read | Events::write;
    if (error != 0 && error != EAGAIN) {
        fail(DnsError::unreachable);
    } else if (events != watcher_.events()) {
        watcher_.start(events);
    }
}

void Exchange::socket_ready(Events ready) noexcept try {
    if (dispatcher_.check_fork()) {
        return;
    }
    forget_socket_if_lost();
    if (!socket_ || has(ready, Events::error)) {
        fail(socket_ ? watcher_.error() : system_error(EBADF));
        return;
    }
    receive();
    if (has(ready, Events::write) && running_) {
        flush();
    }
} catch (const std::exception&) {
    fail(system_error(ENOMEM));
}

void Exchange::time_out(Question& question) noexcept {
    // An answer that has arrived beats the deadline.
    forget_socket_if_lost();
    receive();
    if (std::exchange(question.present, nullptr) != nullptr) {
        question.unlink();
        if (timed_out()) {
            dispatcher_.note_timed_out(*this);
        }
        question.timed_out();
    }
}

void Exchange::receive() noexcept try {
    // A TCP socket is not watched for input while it connects.
    bool more = socket_ && has(watcher_.events(), Events::read);
    // The limit keeps a flood from stalling the loop.
    for (int reads = 0; more && running_ && reads < 64; ++reads) {
        more = route_.tcp ? read_stream() : receive_datagrams();
    }
} catch (const std::exception&) {
    fail(system_error(ENOMEM));
}

bool Exchange::receive_datagrams() {
    batches::Inbox& inbox = dispatcher_.inbox;
    const int error = inbox.fill(socket_.get());
    const bool down = error != 0 && error != EAGAIN;
    if (down) {
        // An ICMP error overtakes the answers that came before it.
        inbox.fill(socket_.get());
    }
    std::size_t taken = 0;
    for (; !inbox.empty(); ++taken) {
        got_stray_reply_ = !dispatch_reply(inbox.take().bytes) || got_stray_reply_;
    }
    const bool emptied = taken <= most_questions;
    if (down) {
        fail(DnsError::unreachable);
    } else {
        end_if_done(sockets_change_ports && emptied && !got_stray_reply_);
    }
    return !emptied;
}

bool Exchange::read_stream() {
    std::array<char, 4096> piece;
    const ssize_t count = ::recv(socket_.get(), piece.data(), piece.size(), 0);
    if (count <= 0) {
        if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
            fail(DnsError::unreachable);
        }
        return false;
    }
    received_.append(piece.data(), static_cast<std::size_t>(count));
    const std::size_t size =
        static_cast<unsigned char>(received_[0]) * 256U + static_cast<unsigned char>(received_[1]);
    if (received_.size() < 2 + size) {
        return true;
    }
    const std::string received = std::move(received_);
    dispatch_reply(std::string_view{received}.substr(2, size));
    fail(DnsError::bad_reply); // for the questions that are left, since no other reply will come
    return false;
}

bool Exchange::dispatch_reply(std::string_view reply) noexcept {
    if (reply.size() < Header::size) {
        return false;
    }
    const std::uint16_t identifier = Header::of(reply).identifier;
    bool any = false;
    auto each = tries_.lower_bound(identifier);
    while (each != tries_.end() && each->message.identifier == identifier) {
        const Match match = each->message.match(reply);
        if (match == Match::unrelated) {
            ++each;
            continue;
        }
        any = true;
        if (each->question.present == &*each) {
            take(*each).replied(route_.tcp ? Match::answer : match, reply);
        } else if (Question& question = take(*each); route_.tcp || match == Match::answer) {
            question.replied_late(reply);
        }
        // The question may have removed other transmissions too.
        each = tries_.lower_bound(identifier);
    }
    return any;
}

Question& Exchange::take(Transmission& transmission) noexcept {
    Question& question = transmission.question;
    if (question.present == &transmission) {
        question.present = nullptr;
        question.timer.stop();
        question.unlink();
    }
    tries_.erase(tries_.iterator_to(transmission));
    question.transmissions.remove_if([&](const auto& each) { return &each == &transmission; });
    return question;
}

void Exchange::remove(Transmission& transmission) noexcept {
    take(transmission);
    end_if_done(false);
}

void Exchange::abandon(List<Question>& unanswered) noexcept {
    close();
    while (!awaited_.empty()) {
        unanswered.push_back(take(*awaited_.front().present));
    }
    fail({});
}

void Exchange::fail(std::error_code error) noexcept {
    while (!awaited_.empty()) {
        take(*awaited_.front().present).failed(error);
    }
    while (!tries_.empty()) {
        take(*tries_.begin());
    }
    end_if_done(false);
}

void Exchange::end_if_done(bool keep_socket) noexcept {
    if (!tries_.empty() || !std::exchange(running_, false)) {
        return;
    }
    watcher_.stop();
    const sockaddr nowhere{};
    if (!keep_socket || ::connect(socket_.get(), &nowhere, sizeof nowhere) != 0) {
        close();
    }
    dispatcher_.note_ended(*this);
}

void Exchange::close() noexcept {
    watcher_.stop();
    forget_socket_if_lost();
    socket_.reset();
}

// A program that becomes a daemon closes all descriptors, and the number may now be one of its own.
void Exchange::forget_socket_if_lost() noexcept {
    if (socket_ && inode_of(socket_) != inode_) {
        socket_.release();
    }
}

} // namespace evloom::net::dns
