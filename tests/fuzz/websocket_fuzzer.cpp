// Gives each input to the WebSocket reader, whole and in pieces; to the UTF-8 checker, beside the C
// library's decoder; and to the writer, whose frames must read back.

#include "net/websocket/reader.hpp"
#include "tests/net/websocket/frames.hpp"

#include <stdexcept>

#include <iconv.h>

namespace evloom::net::websocket {
namespace {

void ensure(bool holds, const char* promise) {
    if (!holds) {
        throw std::logic_error{promise};
    }
}

/// UTF-16 has room for just the characters that RFC 3629 allows.
bool converts_to_utf16(std::string text) {
    static auto* const converter = iconv_open("UTF-16LE", "UTF-8");
    std::string converted(2 * text.size(), '\0');
    char* from = text.data();
    char* to = converted.data();
    std::size_t left = text.size();
    std::size_t room = converted.size();
    return iconv(converter, &from, &left, &to, &room) == 0;
}

/// Checks what a reader has found, and returns its part of the transcript.
std::string describe(Opcode opcode, const Message& read, std::size_t limit) {
    const std::string message{read.data()};
    if (opcode >= Opcode::close) {
        ensure(message.size() <= short_payload, "a control frame is short");
        return std::to_string(static_cast<int>(opcode)) + message + '|';
    }
    const bool text = read.type() == Type::text;
    ensure(message.size() <= limit, "a message keeps to the limit");
    ensure(!text || converts_to_utf16(message), "a text is UTF-8");
    return (text ? 't' : 'b') + message + '|';
}

/// All that a reader finds if the bytes arrive `piece` at a time, each in a segment of its own.
std::string transcript(std::string_view bytes, std::size_t piece, Role role, std::size_t limit) {
    Reader reader{role, limit};
    Buffer input;
    std::string found;
    Message read;
    try {
        for (std::size_t at = 0; at < bytes.size(); at += piece) {
            // The reader may change only memory that the buffer owns.
            piece == bytes.size() ? input.append(bytes)
                                  : input.append_borrowed(bytes.substr(at, piece));
            while (const std::optional<Opcode> opcode = reader.next(input, read)) {
                found += describe(*opcode, read, limit);
                if (opcode == Opcode::close) {
                    return found + read_closure(read.data()).reason;
                }
            }
            ensure(input.size() < longest_header + short_payload, "no input piles up");
        }
    } catch (const Fault& fault) {
        return found + fault.what();
    }
    return found;
}

void try_reader(std::string_view bytes, unsigned choice, Role role) {
    const std::size_t limit = (choice & 2) != 0 ? 20 : Buffer::npos;
    const std::string expected = transcript(bytes, bytes.size(), role, limit);
    for (const std::size_t piece : {1U, 2 + (choice >> 3)}) {
        ensure(transcript(bytes, piece, role, limit) == expected, "the same is read in any pieces");
    }
}

/// Takes each line for the first byte and the payload of a frame, which gets past the lengths.
std::string as_frames(std::string_view lines, bool masked) {
    std::string frames;
    while (!lines.empty()) {
        const std::string_view line = lines.substr(0, lines.find('\n', 1));
        frames += test::frame(static_cast<unsigned char>(line[0]), line.substr(1), masked);
        lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    }
    return frames;
}

void try_all(std::string_view bytes, unsigned choice) {
    const Role role = (choice & 1) != 0 ? Role::server : Role::client;
    const bool framed = (choice & 4) != 0;
    try_reader(framed ? as_frames(bytes, role == Role::server) : std::string{bytes}, choice, role);
    ensure(is_utf8(bytes) == converts_to_utf16(std::string{bytes}), "UTF-8 is as iconv has it");

    Buffer written;
    write_frame(written, {Opcode::binary, bytes},
                role == Role::server ? Role::client : Role::server);
    ensure(transcript(written.to_string(), 1 + choice, role, Buffer::npos) ==
               'b' + std::string{bytes} + '|',
           "a frame reads back");
}

} // namespace
} // namespace evloom::net::websocket

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    if (size > 0) {
        evloom::net::websocket::try_all({reinterpret_cast<const char*>(data) + 1, size - 1}, *data);
    }
    return 0;
}
