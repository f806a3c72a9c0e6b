#include <evloom/net/websocket.hpp>

#include "net/error_category.hpp"

namespace evloom::net::websocket {

const std::error_category& websocket_category() noexcept {
    // The messages about frames go to the peer as a Close frame's reason, which takes 123 bytes.
    static constexpr ErrorRow<Error> rows[]{
        {Error::none, "Success"},
        {Error::url_scheme, "The URL does not start with ws:// or wss://"},
        {Error::not_an_upgrade, "The fields Upgrade and Connection do not ask for a WebSocket"},
        {Error::bad_request, "A WebSocket needs a GET request of HTTP/1.1 without a body"},
        {Error::bad_version, "Sec-WebSocket-Version is not 13"},
        {Error::bad_key, "Sec-WebSocket-Key is not one value of 16 bytes in base64"},
        {Error::origin_refused, "Pages of this origin may not open the WebSocket"},
        {Error::refused, "The server refused the WebSocket with a status other than 101"},
        {Error::bad_accept, "The server's Sec-WebSocket-Accept does not match the key"},
        {Error::not_offered, "The server chose a subprotocol or an extension that was not offered"},
        {Error::reserved_bits, "A frame has a reserved bit set"},
        {Error::unknown_opcode, "A frame has an unknown opcode"},
        {Error::bad_masking, "A client's frame is not masked, or a server's is"},
        {Error::bad_length, "A frame's length is not in its shortest form, or has the top bit set"},
        {Error::bad_control_frame, "A control frame is fragmented, or longer than 125 bytes"},
        {Error::bad_fragment, "A frame continues no message, or begins one within another"},
        {Error::bad_close_code, "A Close frame has a code that may not be sent"},
        {Error::bad_utf8, "Text is not UTF-8"},
        {Error::message_too_large, "A message exceeds the size limit"},
        {Error::no_close_frame, "The connection ended without a Close frame"},
        {Error::pong_timeout, "Timed out waiting for the answer to a ping", std::errc::timed_out},
        {Error::close_timeout, "Timed out in the closing handshake", std::errc::timed_out},
    };
    static const ErrorCategory category{"evloom.websocket", rows};
    return category;
}

} // namespace evloom::net::websocket
