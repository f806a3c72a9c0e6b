// The descriptors that a stream sends and receives along with its bytes.
#include "net/stream/stream_machine.hpp"

#include <stdexcept>

namespace evloom::net {
namespace {

/// Like StreamOptions::output_limit, this bounds a program that ignores congestion.
constexpr std::size_t unsent_descriptor_limit = 1024;

} // namespace

Stream::Machine::Passing& Stream::Machine::passing() {
    if (!passing_) {
        passing_ = std::make_unique<Passing>();
    }
    return *passing_;
}

bool Stream::write(Buffer& from, std::vector<Descriptor> descriptors) {
    if (descriptors.empty()) {
        return write(from);
    }
    if (from.empty()) {
        throw std::invalid_argument{"evloom: descriptors need at least one byte to travel with"};
    }
    if (descriptors.size() > Transport::max_descriptors) {
        throw std::invalid_argument{"evloom: one write takes at most 253 descriptors"};
    }
    if (!std::ranges::all_of(descriptors, &Descriptor::operator bool)) {
        throw std::invalid_argument{"evloom: a descriptor to send is empty"};
    }
    Machine::Passing& queue = machine_->passing();
    if (writable() && queue.unsent >= unsent_descriptor_limit && machine_->awaited_output_ == 0) {
        machine_->fail(Error::output_overflow);
    }
    if (writable()) {
        const std::size_t count = descriptors.size();
        queue.parcels.push_back(
            {queue.removed + output().size(), from.size(), std::move(descriptors)});
        queue.unsent += count;
        output().splice_back(from);
    }
    return write(from);
}

// A parcel is done with once its first byte has left the output, whether sent or dropped.
void Stream::Machine::Passing::note_removed(std::size_t count) noexcept {
    removed += count;
    while (!parcels.empty() && parcels.front().start < removed) {
        unsent -= parcels.front().descriptors.size();
        parcels.pop_front();
    }
}

// No write crosses the start of a parcel, so each parcel's descriptors leave with its first byte.
Outcome Stream::Machine::write_among_descriptors(std::size_t limit) {
    if (passing_->parcels.empty()) {
        return transport_->write(output_, limit);
    }
    const Passing::Parcel& next = passing_->parcels.front();
    const auto ahead = static_cast<std::size_t>(next.start - passing_->removed);
    return ahead > 0 ? transport_->write(output_, std::min(limit, ahead))
                     : transport_->write_with_descriptors(output_, std::min(limit, next.length),
                                                          next.descriptors);
}

Outcome Stream::Machine::read_among_descriptors() {
    std::vector<Descriptor> arrived;
    const Outcome outcome = transport_->read_with_descriptors(input_, input_room(), arrived);
    try {
        for (Descriptor& descriptor : arrived) {
            passing().received.push_back(std::move(descriptor));
        }
    } catch (const std::bad_alloc&) {
        return Outcome::failure(Error::descriptors_lost, outcome.bytes);
    }
    return outcome;
}

Descriptor Stream::take_descriptor() noexcept {
    if (descriptors_waiting() == 0) {
        return {};
    }
    Descriptor oldest = std::move(machine_->passing_->received.front());
    machine_->passing_->received.pop_front();
    machine_->input_changed();
    return oldest;
}

// A reader that has seen all the input and left the descriptors would wait for ever for more.
void Stream::Machine::fail_if_descriptors_pile_up() noexcept {
    if (descriptors_waiting() > Transport::max_descriptors && input_stuck() && !closing() &&
        !owed_.data) {
        fail(Error::too_many_descriptors);
    }
}

} // namespace evloom::net
