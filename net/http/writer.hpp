#pragma once

#include "net/http/head.hpp"

#include <evloom/net/buffer.hpp>

#include <array>

namespace evloom::net::http::wire {

/// What the heads of requests and replies to be sent have in common. Nothing is kept of the views.
struct OutgoingHead {
    /// They are written as they are, and obeyed: Content-Length is the length of the body,
    /// Transfer-Encoding that ends in "chunked" has the machine make chunks, and "Connection:
    /// close" ends the connection. An empty name, or CR, LF or NUL anywhere, is Error::bad_field.
    std::span<const Field> fields;
    /// 10 or 11; any two digits are written.
    int version = 11;
    /// The length of the body, unless `fields` give it.
    std::uint64_t length = unknown_length;
    /// Adds Content-Length, or Transfer-Encoding if the length is unknown, unless `fields` have
    /// one. Otherwise a message with neither is framed as its peer will take it: a request has no
    /// body, and a reply lasts until the connection closes.
    bool adds_framing = true;
    /// Adds "Connection: close", or "keep-alive" in HTTP/1.0, unless `fields` have that field.
    bool adds_connection = true;
    /// The owner has framed the body, whose length must be known. If `fields` say "chunked", the
    /// chunks are made already. A reply may have a malformed Content-Length, and is then the last.
    bool already_framed = false;
};

/// Puts messages into a buffer: the sending half of both machines.
///
/// A call that refuses a head or trailers has written nothing and changed nothing. Calls that are
/// out of turn do nothing. After std::bad_alloc, give up the connection.
class EVLOOM_API Writer {
public:
    /// What the owner's fields say.
    struct FieldSummary {
        Error error = Error::none;
        /// The size of the fields as they are written.
        std::size_t size = 0;
        std::uint64_t length = unknown_length;
        bool encoded = false;
        bool chunked = false;
        bool date = false;
        bool connection = false;
        bool close = false;
        bool keep_alive = false;
    };

    static FieldSummary summarise(std::span<const Field> fields) noexcept;

    /// A message has begun, and takes more of its body.
    bool sending() const noexcept { return sending_; }
    /// Whether the body of the last message that began is dropped, as that of a reply to HEAD is.
    bool mute() const noexcept { return mute_; }
    /// Where its head began and ended in the output, when it was written.
    std::pair<std::size_t, std::size_t> head_place() const noexcept { return head_place_; }

    /// Writing nothing does nothing. Bytes beyond the announced length are dropped, with
    /// Error::length_mismatch. The buffer is emptied.
    Error write(std::string_view bytes);
    Error write(Buffer& bytes);

    /// The output ends in the zeros of pad().
    bool padded() const noexcept { return zeros_ > 0; }
    /// For a message that is cut: makes sure that the zeros do not pass for the last chunk.
    void spoil_padding();

protected:
    /// What a machine has decided.
    struct Plan {
        Framing framing = Framing::none;
        std::uint64_t length = 0;
        bool mute = false;
        std::string_view date;
        bool add_framing = false;
        /// The value of a Connection field to add.
        std::string_view connection;
    };

    explicit Writer(Buffer& output) noexcept : output_{output} {}

    /// "HTTP/1.1" for 11.
    static std::array<char, 8> version_text(int version) noexcept;
    /// The framing that the fields ask for; failing that, the one that suits `length`, if the
    /// machine may announce it. It is `until_close` if the peer cannot be told where the body ends.
    static Plan plan_framing(const OutgoingHead& head, const FieldSummary& summary,
                             std::uint64_t length, bool old_peer) noexcept;
    /// Returns whether the connection stays, given that the machine `wants` it to, and plans the
    /// field that says so.
    static bool plan_connection(Plan& plan, const OutgoingHead& head, const FieldSummary& summary,
                                bool wants, bool old_peer) noexcept;

    /// Writes a head whose first line has these three words. `body` is its first bytes.
    void begin(std::span<const std::string_view, 3> line, std::span<const Field> fields,
               const FieldSummary& summary, const Plan& plan, std::string_view body = {});
    /// Error::bad_field changes nothing. Error::length_mismatch ends the message all the same.
    Error end(std::span<const Field> trailers);
    /// Leaves the message as it is. Returns whether it was incomplete.
    bool stop_sending() noexcept { return std::exchange(sending_, false); }

    /// Sends a leading zero of the next chunk's size. That can be done a few times for each chunk.
    void pad();
    bool can_pad() const noexcept;
    Buffer& output() const noexcept { return output_; }

private:
    std::size_t admit(std::size_t size) noexcept;
    template <typename Append>
    Error write_piece(std::size_t size, Append append);

    Buffer& output_;
    std::pair<std::size_t, std::size_t> head_place_;
    std::uint64_t unsent_ = 0;
    Framing framing_ = Framing::none;
    std::uint8_t zeros_ = 0;
    bool sending_ = false;
    bool mute_ = false;
    bool overrun_ = false;
};

} // namespace evloom::net::http::wire
