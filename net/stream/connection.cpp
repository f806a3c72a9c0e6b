#include <evloom/net/connection.hpp>

#include "net/stream/stream_machine.hpp"

#include <evloom/awaitables.hpp>

#include <algorithm>
#include <array>

namespace evloom::net {

/// Shared with the awaiters, which may outlast the Connection.
struct Connection::State : std::enable_shared_from_this<State> {
    explicit State(Stream given) : stream{std::move(given)} {}

    coro::WaitQueue& queue_of(const Wait& wait) noexcept {
        return queues[static_cast<std::size_t>(wait.queue_)];
    }

    void add(Wait& wait, Continuation task) noexcept {
        if (wait.queue_ == Wait::Queue::reads && queue_of(wait).empty()) {
            stream.on_data(on_data);
        }
        stream.machine_->awaited_output_ += wait.exempt_;
        queue_of(wait).push(wait, task);
    }

    Continuation remove(Wait& wait) noexcept {
        const Continuation task = wait.leave();
        stream.machine_->awaited_output_ -= wait.exempt_;
        if (wait.queue_ == Wait::Queue::reads && queue_of(wait).empty()) {
            stream.on_data({});
        }
        return task;
    }

    // Only the first of each queue is asked, so an event costs the same however many tasks wait.
    Wait* first_finished() {
        for (coro::WaitQueue& queue : queues) {
            if (auto* wait = static_cast<Wait*>(queue.first());
                wait != nullptr && wait->finished()) {
                return wait;
            }
        }
        return nullptr;
    }

    // A task may do anything to the queues, so each search starts afresh.
    void resume_waiters() {
        std::shared_ptr<State> hold;
        while (Wait* wait = first_finished()) {
            const Continuation task = remove(*wait);
            if (std::ranges::all_of(queues, &coro::WaitQueue::empty)) {
                task.resume();
                return;
            }
            hold = shared_from_this();
            task.resume();
        }
    }

    void resume_all_later() noexcept {
        for (coro::WaitQueue& queue : queues) {
            queue.resume_all_later();
        }
    }

    /// Empty once the Connection is gone.
    Stream stream;
    /// One for each Wait::Queue.
    std::array<coro::WaitQueue, 3> queues;
    /// It is the stream's on_data only while a read waits. So the stream knows when no task reads,
    /// and then leaves a terminal alone and takes a full input for back-pressure.
    Handler<Buffer&> on_data{[this](Buffer&) { resume_waiters(); }};
    /// It is the stream's on_drain only while a write waits, since that is called after every send.
    /// A write that goes on waiting sets it again.
    Handler<> resume{[this] {
        stream.on_drain({});
        resume_waiters();
    }};
    /// The stream has called on_close.
    bool close_reported = false;
};

Connection::Connection(Stream stream) {
    if (!stream) {
        throw std::invalid_argument{"evloom: a connection needs a stream"};
    }
    state_ = std::make_shared<State>(std::move(stream));
    State& state = *state_;
    if (StreamOptions options = state.stream.options(); std::exchange(options.read_low, 1) != 1) {
        state.stream.set_options(options);
    }
    state.stream.on_connect(state.resume);
    state.stream.on_drain({});
    state.stream.on_end(state.resume);
    state.stream.on_data({});
    state.stream.on_timeout({});
    state.stream.on_close([&state](std::error_code) {
        state.close_reported = true;
        state.resume_waiters();
    });
}

Connection::~Connection() {
    if (state_) {
        state_->resume_all_later();
        state_->stream = {};
    }
}

const std::shared_ptr<Connection::State>& Connection::state() const {
    if (!state_) {
        throw std::logic_error{"evloom: the connection is empty"};
    }
    return state_;
}

Stream& Connection::stream() const {
    return state()->stream;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the stream
void Connection::shutdown() {
    stream().shutdown();
}

void Connection::abort() {
    state()->resume_all_later();
    stream().abort();
}

namespace {

bool closed(const Stream& stream) noexcept {
    return !stream || stream.state() == Stream::State::closed;
}

std::size_t arrived(const Stream& stream) noexcept {
    return stream ? stream.input().size() : 0;
}

std::error_code cancelled() noexcept {
    return std::make_error_code(std::errc::operation_canceled);
}

} // namespace

Connection::Wait::Wait(const Connection& connection, Queue queue)
    : state_{connection.state()}, queue_{queue} {}

void Connection::Wait::await_suspend(Continuation task) noexcept {
    state_->add(*this, task);
}

void Connection::Wait::cancel() noexcept {
    state_->remove(*this);
    // The next read may be content with the input that is there.
    if (queue_ == Queue::reads) {
        stream().machine_->data_handler_changed();
    }
}

Stream& Connection::Wait::stream() const noexcept {
    return state_->stream;
}

std::error_code Connection::Wait::input_error() const noexcept {
    if (stream() && stream().input_ended()) {
        return Error::end_of_data;
    }
    // A stream that has failed may still find input until it is closed.
    if (!closed(stream())) {
        return {};
    }
    return stream() && stream().machine_->error_ ? stream().error() : cancelled();
}

std::error_code Connection::Wait::failure() const noexcept {
    if (stream() && stream().error()) {
        return stream().error();
    }
    return closed(stream()) && !state_->close_reported ? cancelled() : std::error_code{};
}

void Connection::Wait::watch_drain() const noexcept {
    stream().on_drain(state_->resume);
}

void Connection::Wait::make_room(std::size_t size) const noexcept {
    if (stream().options().read_high < size) {
        StreamOptions options = stream().options();
        options.read_high = size;
        stream().set_options(options);
    }
}

bool Connection::Established::finished() {
    return closed(stream()) || stream().state() == Stream::State::open;
}

bool Connection::Read::finished() {
    return most_ == 0 || arrived(stream()) > 0 || input_error();
}

Result<std::size_t> Connection::Read::await_resume() {
    if (arrived(stream()) == 0) {
        return most_ == 0 ? Result<std::size_t>{0} : input_error();
    }
    Buffer& input = stream().input();
    return buffer_ != nullptr ? buffer_->splice(input, most_) : input.read({bytes_, most_});
}

bool Connection::ReadExactly::finished() {
    if (arrived(stream()) >= count_ || input_error()) {
        return true;
    }
    make_room(count_);
    return false;
}

Result<std::string> Connection::ReadExactly::await_resume() {
    if (!stream() || arrived(stream()) < count_) {
        return input_error();
    }
    return stream().input().read_string(count_);
}

// For an input without a line end. A CR just past the limit may be the start of one.
bool Connection::ReadLine::too_long_so_far() const {
    const Buffer& input = stream().input();
    if (input.size() <= limit_) {
        return false;
    }
    const bool may_follow =
        (end_ == LineEnd::crlf || end_ == LineEnd::lf_or_crlf) && !input_error();
    return !may_follow || input.size() - limit_ > 1 || input.find("\r", limit_) == Buffer::npos;
}

bool Connection::ReadLine::finished() {
    if (input_error() || stream().input().find_line(end_) || too_long_so_far()) {
        return true;
    }
    make_room(std::min(limit_, Buffer::npos - 2) + 2);
    return false;
}

Result<std::string> Connection::ReadLine::await_resume() {
    if (arrived(stream()) == 0) {
        return input_error();
    }
    Buffer& input = stream().input();
    const Buffer::Line line = input.find_line(end_).value_or(Buffer::Line{input.size(), 0});
    if (line.length > limit_) {
        return make_error_code(Error::line_too_long);
    }
    // After a failure, an unfinished line may have been cut off.
    if (line.terminator_length == 0 && !stream().input_ended()) {
        return input_error();
    }
    std::string text = input.read_string(line.length);
    input.drain(line.terminator_length);
    return text;
}

Connection::Write Connection::write(std::string_view bytes, Descriptor descriptor) {
    std::vector<Descriptor> descriptors;
    descriptors.push_back(std::move(descriptor));
    return write(bytes, std::move(descriptors));
}

Connection::Write Connection::write(std::string_view bytes, std::vector<Descriptor> descriptors) {
    return {*this, bytes, std::move(descriptors)};
}

bool Connection::Write::await_ready() {
    refused_ = !stream() || !stream().writable();
    if (refused_) {
        return true;
    }
    // The task has to start waiting before the output reaches its limit.
    if (const StreamOptions& now = stream().options();
        now.write_high >= now.output_limit && now.write_high > 0) {
        StreamOptions options = now;
        options.write_high = std::max<std::size_t>(options.output_limit, 1) - 1;
        options.write_low = std::min(options.write_low, options.write_high);
        stream().set_options(options);
    }
    Buffer& bytes = buffer_ != nullptr ? *buffer_ : bytes_;
    exempt_output(bytes.size_in_memory());
    accepted_ =
        descriptors_ ? stream().write(bytes, std::move(*descriptors_)) : stream().write(bytes);
    return accepted_ || finished();
}

bool Connection::Write::finished() {
    if (closed(stream()) || stream().error() || !stream().congested()) {
        return true;
    }
    watch_drain();
    return false;
}

Result<> Connection::Write::await_resume() const noexcept {
    if (accepted_) {
        return {};
    }
    const std::error_code error = failure();
    return refused_ && !error ? std::make_error_code(std::errc::broken_pipe) : error;
}

bool Connection::Close::await_ready() {
    if (stream()) {
        stream().close();
    }
    return finished();
}

bool Connection::Close::finished() {
    return closed(stream());
}

Task<Result<Connection>> connect(std::unique_ptr<Transport> transport, StreamOptions options) {
    Loop& loop = co_await current_loop();
    Connection connection{Stream{loop, std::move(transport), options}};
    if (const Result<> established = co_await connection.established(); !established) {
        co_return established.error();
    }
    co_return connection;
}

Task<Result<Connection>> connect(Address address, StreamOptions options) {
    Loop& loop = co_await current_loop();
    co_return co_await connect(connect(loop, address), options);
}

} // namespace evloom::net
