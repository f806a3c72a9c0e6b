#pragma once

#include "net/http/head.hpp"

#include <evloom/net/buffer.hpp>

namespace evloom::net::http::wire {

/// Takes one head, or one section of trailers, out of a buffer as it arrives, and parses it.
///
/// It also takes what RFC 9112 only tolerates: leading empty lines, bare LF, folded lines, spaces
/// in a target, and a status line without a reason. A head that mixes LF and CRLF is not kept
/// alive, since a proxy may have seen its end elsewhere.
class HeadParser {
public:
    enum class Kind : std::uint8_t { request, reply, trailers };

    HeadParser(Kind kind, Tolerance tolerance) noexcept : kind_{kind}, tolerance_{tolerance} {}

    /// Returns whether the parser has finished, with error() or with all of `head` filled in.
    /// `head` must be left alone from the first byte until then. Each byte is looked at a fixed
    /// number of times.
    bool read(Buffer& input, std::uint64_t limit, Head& head);

    /// Whether the parser has taken more than leading empty lines.
    bool begun() const noexcept { return begun_; }
    std::uint64_t taken() const noexcept { return taken_; }
    /// What has been taken of the first line of a head that is incomplete or faulty.
    std::string_view first_line(const Head& head) const noexcept;
    /// Whether any line has ended in a bare LF.
    bool saw_bare_lf() const noexcept { return bare_lf_; }
    Error error() const noexcept { return error_; }

private:
    bool begin(Buffer& input, std::uint64_t limit, Head& head);
    std::size_t scan(std::string_view bytes) noexcept;
    Error parse(Head& head) const;
    Error parse_leniently(std::string_view original, Head& head) const;

    /// All bytes taken, leading empty lines included.
    std::uint64_t taken_ = 0;
    /// The length of the line that has not ended yet.
    std::size_t line_length_ = 0;
    Error error_ = Error::none;
    Kind kind_;
    Tolerance tolerance_;
    bool begun_ = false;
    bool after_cr_ = false;
    bool bare_lf_ = false;
    bool crlf_ = false;
    bool folded_ = false;
    bool first_line_checked_ = false;
    bool complete_ = false;
};

} // namespace evloom::net::http::wire
