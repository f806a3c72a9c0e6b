#include "net/http/connection_log.hpp"

#include "net/http/session.hpp"
#include "net/http/syntax.hpp"
#include <evloom/loop.hpp>

#ifdef __linux__
#include <linux/sockios.h>
#include <sys/ioctl.h>
#endif

namespace evloom::net::http::serving {
namespace {

/// For the records of one connection, which a client can pile up by pipelining.
constexpr std::size_t log_memory_limit = 1024 * 1024;
/// How much of a faulty request's first line is recorded.
constexpr std::size_t recorded_line_limit = 8 * 1024;
/// The bounds of the time between two looks for an acknowledgement.
constexpr Duration shortest_check = std::chrono::milliseconds{20};
constexpr Duration longest_check = std::chrono::seconds{1};

/// How many bytes have been put on the network and are not acknowledged; 0 if that is not known.
std::size_t bytes_on_the_way([[maybe_unused]] int fd) noexcept {
#ifdef __linux__
    int queued = 0;
    int unsent = 0;
    if (::ioctl(fd, SIOCOUTQ, &queued) == 0 && ::ioctl(fd, SIOCOUTQNSD, &unsent) == 0) {
        return static_cast<std::size_t>(std::max(queued - unsent, 0));
    }
#endif
    return 0;
}

std::size_t memory_of(const RequestRecord& record) noexcept {
    return sizeof(LogEntry) + record.method.size() + record.target.size() + record.host.size() +
           record.headers.memory();
}

/// Makes out what it can in the first line of a head that is faulty or incomplete.
void describe_line(std::string_view line, RequestRecord& record) noexcept {
    const std::string_view method = wire::take_until(line, ' ');
    if (const std::size_t space = line.rfind(' '); space != std::string_view::npos) {
        const std::optional<int> version = wire::parse_version(line.substr(space + 1));
        record.version = version.value_or(0);
        line = version ? line.substr(0, space) : line;
    }
    try {
        record.method = method;
        record.target = line;
    } catch (const std::bad_alloc&) {
        // The record goes without them.
    }
}

} // namespace

ConnectionLog::ConnectionLog(Session& session, const Stream& stream,
                             const wire::ServerMachine& machine)
    : session_{session}, stream_{stream}, machine_{machine}, guard_{GuardLayer::of(stream)},
      transport_{&guard_->lower()}, timer_{session.server().loop(), [this] { on_timer(); }} {
    guard_->set_observer(this);
}

ConnectionLog::~ConnectionLog() {
    if (guard_ != nullptr) {
        guard_->set_observer(nullptr);
    }
}

// A handler may have taken long since the loop last read the clock.
TimePoint ConnectionLog::now() const noexcept {
    Loop& loop = timer_.loop();
    loop.update_now();
    return loop.now();
}

void ConnectionLog::stop_clock(LogEntry& entry) const noexcept {
    if (!std::exchange(entry.timed, true)) {
        entry.record.duration = now() - entry.began;
    }
}

void ConnectionLog::begin(const Address& peer) {
    if (current_.empty()) {
        LogEntry& entry = current_.emplace_back();
        entry.began = now();
        entry.record.began = timer_.loop().wall_now();
        entry.record.peer = peer;
    }
}

void ConnectionLog::describe(const ExchangeState& request, const Route* route) {
    current_.front().head_size = machine_.head_size();
    RequestRecord& record = current_.front().record;
    record.method = request.method;
    record.target = request.target_text;
    record.version = request.version;
    record.host = request.host();
    record.headers = request.headers;
    record.route = route != nullptr ? route->pattern : std::string_view{};
}

void ConnectionLog::count_received(LogEntry& entry) const noexcept {
    if (entry.head_size == 0) {
        entry.head_size = machine_.head_size();
        describe_line(machine_.first_line().substr(0, recorded_line_limit), entry.record);
    }
    entry.record.bytes_received = entry.head_size + machine_.received();
}

void ConnectionLog::fail(std::error_code cause) noexcept {
    if (!current_.empty() && !current_.front().record.error) {
        current_.front().record.error = cause;
        stop_clock(current_.front());
    }
}

void ConnectionLog::reply_begun(int status) noexcept {
    LogEntry& entry = current_.front();
    entry.record.status = status;
    entry.reply_start = written_ + machine_.head_place().first;
    entry.body_start = written_ + machine_.head_place().second;
    if (!machine_.sending()) {
        reply_ended();
    }
}

void ConnectionLog::reply_ended() noexcept {
    LogEntry& entry = current_.front();
    count_received(entry);
    // A stream that has failed drops what it is given.
    entry.reply_end = stream_.writable() ? queued() : wire::unknown_length;
    memory_ += memory_of(entry.record);
    unwritten_.splice(unwritten_.end(), current_);
    // A reply of announced length may have been sent whole before it is ended.
    if (entry.reply_end <= written_) {
        try {
            wrote(0);
        } catch (const std::bad_alloc&) {
            // Without the timer, the next write or the connection's end settles it.
        }
    }
}

bool ConnectionLog::full() const noexcept {
    return memory_ > log_memory_limit;
}

void ConnectionLog::wrote(std::size_t bytes) {
    written_ += bytes;
    while (!unwritten_.empty() && unwritten_.front().reply_end <= written_) {
        stop_clock(unwritten_.front());
        unacknowledged_.splice(unacknowledged_.end(), unwritten_, unwritten_.begin());
    }
    check_delivery();
    if (!unacknowledged_.empty()) {
        progressed_ = timer_.loop().now();
        timer_.postpone(shortest_check);
    } else {
        timer_.stop();
    }
}

// Encryption only adds bytes, so with TLS this errs towards a reply being on its way.
void ConnectionLog::check_delivery() noexcept {
    if (unacknowledged_.empty() || transport_ == nullptr) {
        return;
    }
    const std::size_t in_flight = transport_->in_flight().value_or(0);
    const std::uint64_t missing = in_flight - std::min(in_flight, closing_bytes_);
    const std::uint64_t position = written_ - std::min(written_, missing);
    if (position > std::exchange(acknowledged_, position)) {
        progressed_ = timer_.loop().now();
    }
    pass_on_delivered(position);
}

void ConnectionLog::pass_on_delivered(std::uint64_t position) noexcept {
    const bool was_full = full();
    while (!unacknowledged_.empty() && unacknowledged_.front().reply_end <= position) {
        RequestRecord& record = unacknowledged_.front().record;
        record.delivered = true;
        memory_ -= memory_of(record);
        pass_on_first(unacknowledged_);
    }
    if (was_full && !full()) {
        session_.schedule();
    }
}

void ConnectionLog::pass_on_first(std::list<LogEntry>& entries) noexcept {
    LogEntry& entry = entries.front();
    stop_clock(entry);
    const std::uint64_t end = std::min(entry.reply_end, written_);
    entry.record.bytes_sent = end - std::min(end, entry.reply_start);
    entry.record.body_bytes_sent = end - std::min(end, entry.body_start);
    session_.server().log.take_first(entries);
}

void ConnectionLog::on_timer() {
    // Otherwise the stream or the session's own timeouts would find a client that is gone.
    const bool only_waiter = guard_ == nullptr || full();
    const int fd = transport_->fd();
    const bool broken =
        only_waiter && fd >= 0 && Address::of_peer(fd).family() == Address::Family::none;
    check_delivery();
    const Duration waited = timer_.loop().now() - progressed_;
    const Duration limit = session_.server().options.write_timeout.value();
    const bool waits = !unacknowledged_.empty();
    if (waits ? broken : guard_ == nullptr) {
        session_.lose(Error::client_left);
    } else if (waits && only_waiter && limit > Duration::zero() && waited >= limit) {
        session_.lose(net::Error::write_timeout);
    } else if (waits) {
        timer_.postpone(std::clamp(waited, shortest_check, longest_check));
    }
}

void ConnectionLog::layer_destroyed(std::unique_ptr<Transport> lower) noexcept {
    guard_ = nullptr;
    kept_ = std::move(lower);
    transport_ = kept_.get();
}

bool ConnectionLog::linger() noexcept {
    check_delivery();
    return !unacknowledged_.empty() && (timer_.active() || timer_.pending());
}

// A client that closes with anything unread, such as TLS's close_notify, resets the connection, and
// the acknowledgement that it owes is lost. What had been sent by then has most likely arrived. A
// client that left before the reply has ended its data first, or has failed the write.
void ConnectionLog::note_reset() noexcept {
    if (transport_ != nullptr) {
        closing_bytes_ += bytes_on_the_way(transport_->fd());
    }
}

void ConnectionLog::hand_over() noexcept {
    written_ = queued();
    unacknowledged_.splice(unacknowledged_.end(), unwritten_);
    pass_on_delivered(written_);
}

void ConnectionLog::finish(std::error_code cause) noexcept {
    check_delivery();
    if (!current_.empty()) {
        count_received(current_.front());
    }
    for (std::list<LogEntry>* entries : {&unacknowledged_, &unwritten_, &current_}) {
        while (!entries->empty()) {
            std::error_code& error = entries->front().record.error;
            error = error ? error : cause;
            pass_on_first(*entries);
        }
    }
}

} // namespace evloom::net::http::serving
