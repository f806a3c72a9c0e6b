#include "net/websocket/reader.hpp"

#include "net/buffer/segment.hpp"

namespace evloom::net::websocket {
namespace {

[[noreturn, gnu::noinline]] void throw_fault(Error error, int close_code) {
    throw Fault{error, close_code};
}

void require(bool holds, Error otherwise, int close_code = 1002) {
    if (!holds) {
        throw_fault(otherwise, close_code);
    }
}

std::uint64_t big_endian(std::string_view bytes) noexcept {
    std::uint64_t number = 0;
    for (const char byte : bytes) {
        number = number << 8 | static_cast<unsigned char>(byte);
    }
    return number;
}

} // namespace

[[gnu::flatten]] std::optional<Opcode> Reader::next(Buffer& input, Message& found) {
    while (!input.empty()) {
        const std::string_view front = input.front();
        const std::size_t header = remaining_ == 0 ? read_header(front) : 0;
        if (header > front.size()) {
            if (front.size() == input.size()) {
                break;
            }
            input.pull_up(header);
            continue;
        }
        const std::string_view bytes =
            front.substr(header, std::min<std::uint64_t>(remaining_, front.size()));
        remaining_ -= bytes.size();
        if (opcode_ >= Opcode::close) {
            copy_masked(bytes, found.make_short(bytes.size(), Type::binary), mask_);
            input.drain(header + bytes.size());
            return opcode_;
        }
        if (message_ends() && payload_.empty() && bytes.size() <= found.short_.size()) {
            unmask(bytes, found.make_short(bytes.size(), type_));
            input.drain(header + bytes.size());
            return opcode_for(type_);
        }
        input.drain(header);
        take_piece(input, bytes);
        if (message_ends()) {
            found.assign(payload_, type_);
            return opcode_for(type_);
        }
    }
    return std::nullopt;
}

// Begins a frame, and returns the size of its header. If that takes more than `bytes`, it only
// returns how many it needs. A control frame needs its payload too.
std::size_t Reader::read_header(std::string_view bytes) {
    if (bytes.size() < 2) {
        return 2;
    }
    const unsigned first = static_cast<unsigned char>(bytes[0]);
    const unsigned second = static_cast<unsigned char>(bytes[1]);
    const auto opcode = static_cast<Opcode>(first & ~final_bit);
    const bool last = (first & final_bit) != 0;
    std::uint64_t length = second & ~mask_bit;
    const std::size_t digits = length <= short_payload ? 0 : (length % 2 == 0 ? 2U : 8U);
    const std::size_t size = 2 + digits + (masked_ ? mask_.size() : 0);
    const bool control = opcode > Opcode::binary;

    require((first & 0x70) == 0, Error::reserved_bits);
    require(((second & mask_bit) != 0) == masked_, Error::bad_masking);
    if (control) {
        require(opcode >= Opcode::close && opcode <= Opcode::pong, Error::unknown_opcode);
        require(last && length <= short_payload, Error::bad_control_frame);
    } else {
        require((opcode == Opcode::continuation) == fragmented_, Error::bad_fragment);
    }
    if (const std::size_t needed = size + (control ? length : 0); needed > bytes.size()) {
        return needed;
    }
    if (digits > 0) {
        length = big_endian(bytes.substr(2, digits));
        const bool shortest = length > (digits == 2 ? short_payload : UINT16_MAX);
        require(shortest && length <= INT64_MAX, Error::bad_length);
    }
    if (masked_) {
        std::memcpy(mask_.data(), &bytes[2 + digits], mask_.size());
    }
    remaining_ = length;
    opcode_ = opcode;
    if (!control) {
        require(length <= message_limit_ - payload_.size(), Error::message_too_large, 1009);
        if (!fragmented_) {
            type_ = opcode == Opcode::text ? Type::text : Type::binary;
        }
        fragmented_ = !last;
    }
    return size;
}

// Moves `bytes`, which are the first of `input`, to the payload. They stay where they are if they
// fill most of their block, and no other buffer shares it.
[[gnu::noinline]] void Reader::take_piece(Buffer& input, std::string_view bytes) {
    const net::detail::Segment* first = net::detail::Chain::head(input);
    if (!bytes.empty() && first->capacity > 0 && bytes.size() > first->capacity / 2 &&
        first->owners.load(std::memory_order_acquire) == 1) {
        unmask(bytes, first->data);
        payload_.splice(input, bytes.size());
    } else {
        unmask(bytes, payload_.reserve(bytes.size()).data());
        payload_.commit_in_place(bytes.size());
        input.drain(bytes.size());
    }
}

void Reader::unmask(std::string_view bytes, char* room) {
    const bool ascii = copy_masked(bytes, room, mask_);
    if (type_ == Type::text && !(ascii && text_.complete())) {
        require(text_.add({room, bytes.size()}, message_ends()), Error::bad_utf8, 1007);
    }
}

Closure read_closure(std::string_view payload) {
    if (payload.empty()) {
        return {no_close_code, {}, {}};
    }
    // A single byte gives a code below 256.
    const auto code = static_cast<int>(big_endian(payload.substr(0, 2)));
    require(may_be_sent(code), Error::bad_close_code);
    require(is_utf8(payload.substr(2)), Error::bad_utf8, 1007);
    return {code, std::string{payload.substr(2)}, {}};
}

} // namespace evloom::net::websocket
