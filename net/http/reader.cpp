#include "net/http/reader.hpp"

#include "net/http/loose_reply.hpp"
#include "net/http/syntax.hpp"

namespace evloom::net::http::wire {
namespace {

/// The limit for the size of a chunk with its extensions and its line end.
constexpr std::size_t chunk_line_limit = 4096;
/// What a chunk's line has beyond this counts as extension.
constexpr std::size_t plain_chunk_line = 8;
/// By how much the extensions may outweigh the data. A chunk keeps the block that it arrived in, so
/// extensions would let a small body tie up any amount of memory.
constexpr std::uint64_t extension_allowance = 256 * 1024;

} // namespace

void Reader::await_head() noexcept {
    parser_ = {kind_, tolerance_};
    state_ = State::head;
    received_ = remaining_ = extensions_ = 0;
}

void Reader::release_large_heads() noexcept {
    if (!has_read_any()) {
        head_.release_if_large();
    }
    trailers_.release_if_large();
}

void Reader::skip_body() noexcept {
    head_.framing = framing_ = Framing::none;
    remaining_ = 0;
    state_ = State::complete;
}

Step Reader::read(Buffer& body) {
    switch (state_) {
    case State::head:
        return read_head();
    case State::data:
        return read_data(body);
    case State::chunk_size:
    case State::chunk_end:
        return read_chunk_lines(body);
    case State::trailers:
        return read_trailers();
    case State::complete:
        break;
    }
    return Step::end;
}

Step Reader::read_head() {
    if (input_.empty() || !parser_.read(input_, limits_.head, head_)) {
        return need_input();
    }
    if (parser_.error() != Error::none) {
        return refuse(parser_.error());
    }
    trailers_.headers.clear();
    lax_ = parser_.saw_bare_lf() || is_loose();
    framing_ = head_.framing;
    remaining_ = framing_ == Framing::length ? head_.length : 0;
    if (framing_ == Framing::none) {
        state_ = State::complete;
    } else {
        state_ = framing_ == Framing::chunked ? State::chunk_size : State::data;
    }
    return Step::head;
}

Step Reader::read_data(Buffer& body) {
    const bool counted = framing_ != Framing::until_close;
    const std::uint64_t allowed = limits_.body - std::min(limits_.body, received_);
    if (counted ? remaining_ > allowed : allowed == 0 && !input_.empty()) {
        return refuse(Error::body_too_large);
    }
    if (input_.empty()) {
        if (counted || !input_ended_) {
            return need_input();
        }
        state_ = State::complete;
        return Step::end;
    }
    const auto count = static_cast<std::size_t>(
        std::min<std::uint64_t>(counted ? remaining_ : allowed, input_.size()));
    received_ += count;
    remaining_ -= counted ? count : 0;
    if (counted && remaining_ == 0) {
        const State after_chunk = is_loose() ? State::chunk_size : State::chunk_end;
        state_ = framing_ == Framing::chunked ? after_chunk : State::complete;
    }
    body.splice(input_, count);
    return Step::body;
}

Step Reader::read_chunk_lines(Buffer& body) {
    while (state_ == State::chunk_size || state_ == State::chunk_end) {
        const std::size_t limit = state_ == State::chunk_end ? 2 : chunk_line_limit;
        const std::optional<Buffer::Line> line = input_.find_line(LineEnd::lf);
        if ((line ? line->length : input_.size()) >= limit) {
            return refuse(Error::bad_chunk);
        }
        if (!line) {
            return need_input();
        }
        const Error error = take_chunk_line(input_.pull_up(line->length));
        if (error != Error::none) {
            return refuse(error);
        }
        input_.drain(line->length + 1);
    }
    return read(body);
}

// A bare LF here is the classic way to make two parsers disagree. It is taken only from a peer
// whose head had one, and then nothing follows the message.
Error Reader::take_chunk_line(std::string_view line) {
    if (line.ends_with('\r')) {
        line.remove_suffix(1);
    } else if (!lax_) {
        return Error::bad_chunk;
    }
    if (state_ == State::chunk_end) {
        state_ = State::chunk_size;
        return line.empty() ? Error::none : Error::bad_chunk;
    }
    extensions_ += line.empty() ? 1 : line.size() - std::min(line.size(), plain_chunk_line);
    if (extensions_ > received_ + extension_allowance) {
        return Error::chunk_extensions_too_large;
    }
    return line.empty() && is_loose() ? Error::none : take_chunk_size(line);
}

Error Reader::take_chunk_size(std::string_view line) {
    if (is_loose()) {
        line = without_blanks(line);
        remaining_ =
            parse_loose_size(line.substr(0, line.find_first_of("; ")), 16).value_or(unknown_length);
        if (remaining_ == unknown_length) {
            return Error::bad_chunk;
        }
    } else if (line.empty() || is_blank(line.front()) || !fits_in_line(line) ||
               !parse_number(without_blanks(take_until(line, ';')), remaining_, 16)) {
        return Error::bad_chunk;
    }
    state_ = remaining_ > 0 ? State::data : State::trailers;
    parser_ = {HeadParser::Kind::trailers, tolerance_};
    return Error::none;
}

Step Reader::read_trailers() {
    if (!parser_.read(input_, limits_.head, trailers_)) {
        return need_input();
    }
    if (parser_.error() != Error::none) {
        return refuse(parser_.error());
    }
    if (parser_.saw_bare_lf() && !lax_) {
        return refuse(Error::bad_chunk);
    }
    state_ = State::complete;
    return Step::end;
}

Step Reader::need_input() noexcept {
    return input_ended_ ? refuse(Error::truncated) : Step::wait;
}

Step Reader::refuse(Error error) noexcept {
    error_ = error;
    return Step::error;
}

} // namespace evloom::net::http::wire
