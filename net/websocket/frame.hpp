#pragma once

// The parts of a frame (RFC 6455, section 5.2), and writing one.

#include <evloom/net/websocket.hpp>

namespace evloom::net::websocket {

enum class Role : std::uint8_t { server, client };

enum class Opcode : std::uint8_t { continuation, text, binary, close = 8, ping, pong };

inline Opcode opcode_for(Type type) noexcept {
    return type == Type::text ? Opcode::text : Opcode::binary;
}

inline constexpr unsigned final_bit = 0x80;
inline constexpr unsigned mask_bit = 0x80;
/// The most that the second byte gives as a length, and that a control frame may carry. The next
/// two values announce a length of two or of eight bytes.
inline constexpr std::size_t short_payload = 125;
inline constexpr std::size_t longest_header = 14;
/// Stands for a Close frame without a code.
inline constexpr int no_close_code = 1005;

/// RFC 6455 and the IANA registry assign these codes, or leave them to programs.
inline bool may_be_sent(int code) noexcept {
    return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
           (code >= 3000 && code <= 4999);
}

using Mask = std::array<char, 4>;

/// Copies bytes under a mask, perhaps onto themselves, and turns the mask to suit the bytes that
/// follow. Returns whether the result is all ASCII, since that spares most text a second pass.
bool copy_masked(std::string_view from, char* to, Mask& mask) noexcept;

/// For masks and keys. Throws std::runtime_error if the system has no strong source.
void fill_random(std::span<char> bytes);

struct Frame {
    Opcode opcode;
    std::string_view payload;
    bool last = true;
    /// If not null, it holds just the payload, which a server then shares.
    const Buffer* owner = nullptr;
};

/// Appends all of the frame, or throws and appends nothing.
void write_frame(Buffer& output, const Frame& frame, Role role);

} // namespace evloom::net::websocket
