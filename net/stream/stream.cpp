#include <evloom/net/stream.hpp>

#include "net/stream/stream_machine.hpp"

namespace evloom::net {

Stream::Stream(Loop& loop, std::unique_ptr<Transport> transport, const StreamOptions& options)
    : machine_{new Machine{loop, std::move(transport), options}} {}

Stream::Stream(Loop& loop, Descriptor descriptor, const StreamOptions& options)
    : Stream{loop, make_transport(loop, std::move(descriptor)), options} {}

Stream::Stream(Stream&& other) noexcept : machine_{std::exchange(other.machine_, nullptr)} {}

Stream& Stream::operator=(Stream&& other) noexcept {
    Stream former{std::move(other)};
    std::swap(machine_, former.machine_);
    return *this;
}

Stream::~Stream() {
    if (machine_ != nullptr) {
        std::exchange(machine_, nullptr)->drop_handle();
    }
}

// The former handler may own the stream, so it is swapped out and goes last.

void Stream::on_connect(Handler<> handler) noexcept {
    std::swap(machine_->handlers_.connect, handler);
}

void Stream::on_data(Handler<Buffer&> handler) noexcept {
    std::swap(machine_->handlers_.data, handler);
    machine_->data_handler_changed();
}

void Stream::on_drain(Handler<> handler) noexcept {
    std::swap(machine_->handlers_.drain, handler);
}

void Stream::on_end(Handler<> handler) noexcept {
    std::swap(machine_->handlers_.end, handler);
    if (machine_->input_ended()) {
        machine_->schedule();
    }
}

void Stream::on_timeout(Handler<Error> handler) noexcept {
    std::swap(machine_->handlers_.timeout, handler);
}

void Stream::on_close(Handler<std::error_code> handler) noexcept {
    std::swap(machine_->handlers_.close, handler);
}

Buffer& Stream::input() const noexcept {
    return machine_->input_;
}

Buffer& Stream::output() const noexcept {
    return machine_->output_;
}

bool Stream::write(std::string_view bytes) {
    if (!machine_->writable()) {
        return false;
    }
    machine_->output_.append(bytes);
    return machine_->after_write();
}

bool Stream::write(Buffer& from) {
    if (!machine_->writable()) {
        from.clear();
        return false;
    }
    machine_->output_.splice(from);
    return machine_->after_write();
}

bool Stream::write(std::string_view bytes, Descriptor descriptor) {
    std::vector<Descriptor> descriptors;
    descriptors.push_back(std::move(descriptor));
    return write(bytes, std::move(descriptors));
}

bool Stream::write(std::string_view bytes, std::vector<Descriptor> descriptors) {
    Buffer copy{bytes};
    return write(copy, std::move(descriptors));
}

std::size_t Stream::descriptors_waiting() const noexcept {
    return machine_->descriptors_waiting();
}

void Stream::flush() {
    machine_->flush();
}

void Stream::pause_reading() noexcept {
    machine_->pause_reading(true);
}

void Stream::resume_reading() noexcept {
    machine_->pause_reading(false);
}

void Stream::pause_writing() noexcept {
    machine_->writing_paused_ = !machine_->closing();
    machine_->schedule();
}

void Stream::resume_writing() noexcept {
    machine_->writing_paused_ = false;
    machine_->schedule();
}

void Stream::shutdown() noexcept {
    if (machine_->output_state_ == Machine::Output::open) {
        machine_->output_state_ = Machine::Output::ending;
    }
    machine_->schedule();
}

void Stream::close() noexcept {
    machine_->close();
}

void Stream::abort() noexcept {
    machine_->abort();
}

std::unique_ptr<Transport> Stream::release_transport() {
    const Hold hold{*machine_};
    if (machine_->transport_) {
        machine_->transport_->want(Events::none);
    }
    return machine_->detach();
}

Stream::State Stream::state() const noexcept {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): the analyser does not follow the count
    if (!machine_->transport_) {
        return State::closed;
    }
    if (machine_->closing()) {
        return State::closing;
    }
    return machine_->established() ? State::open : State::connecting;
}

bool Stream::writable() const noexcept {
    return machine_->writable();
}

bool Stream::congested() const noexcept {
    return machine_->congested();
}

bool Stream::input_ended() const noexcept {
    return machine_->input_ended();
}

std::error_code Stream::error() const noexcept {
    return machine_->failure();
}

const StreamOptions& Stream::options() const noexcept {
    return machine_->options_;
}

void Stream::set_options(const StreamOptions& options) noexcept {
    Machine& machine = *machine_;
    const StreamOptions former = std::exchange(machine.options_, options);
    if (options.read_timeout.value() != former.read_timeout.value()) {
        machine.read_timer_.stop();
    }
    if (machine.write_timer_length(options).value() != machine.write_timer_length(former).value()) {
        machine.write_timer_.stop();
    }
    machine.owed_.data = machine.owed_.data || options.read_low < former.read_low;
    machine.output_changed();
    machine.schedule();
}

Loop& Stream::loop() const {
    return machine_->deferred_.loop();
}

Transport* Stream::transport() const noexcept {
    return machine_->transport_.get();
}

Address Stream::local_address() const noexcept {
    return transport() == nullptr ? Address{} : Address::of_socket(transport()->fd());
}

Address Stream::peer_address() const noexcept {
    return transport() == nullptr ? Address{} : Address::of_peer(transport()->fd());
}

Result<PeerCredentials> Stream::peer_credentials() const noexcept {
    if (transport() == nullptr || transport()->fd() < 0) {
        return std::make_error_code(std::errc::not_connected);
    }
    return net::peer_credentials(transport()->fd());
}

} // namespace evloom::net
