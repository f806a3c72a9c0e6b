#include "net/http/head_parser.hpp"

#include "net/http/loose_reply.hpp"
#include "net/http/syntax.hpp"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/version.hpp>

#include <limits>
#include <utility>

namespace evloom::net::http {

std::string_view reason_phrase(int status) noexcept {
    namespace beast = boost::beast::http;
    if (status == 200) {
        return "OK";
    }
    // Beast has the phrases of before RFC 9110, and not those that were registered since.
    switch (status) {
    case 103:
        return "Early Hints";
    case 413:
        return "Content Too Large";
    case 422:
        return "Unprocessable Content";
    case 425:
        return "Too Early";
    default:
        break;
    }
    const beast::status known = beast::int_to_status(status);
    const boost::beast::string_view phrase =
        known == beast::status::unknown ? "" : beast::obsolete_reason(known);
    return {phrase.data(), phrase.size()};
}

} // namespace evloom::net::http

namespace evloom::net::http::wire {
namespace {

namespace beast = boost::beast;
using Kind = HeadParser::Kind;
/// The lines of fields, without their ends.
using Lines = std::vector<std::string>;

/// Trailers are parsed as the fields of a reply with this line.
constexpr std::string_view trailers_line = "HTTP/1.1 200 \r\n";

std::string_view view_of(beast::string_view text) noexcept {
    return {text.data(), text.size()};
}

std::string_view view_of(const std::vector<char>& text) noexcept {
    return {text.data(), text.size()};
}

/// Parses a whole head in strict form. Beast checks the syntax and Content-Length; what the fields
/// mean for the connection is decided here, since Beast lets doubtful transfer codings pass.
template <bool IsRequest>
class StrictParser final : beast::http::basic_parser<IsRequest> {
public:
    StrictParser(Head& head, std::vector<Field>& fields) : head_{head}, fields_{fields} {
        this->header_limit(std::numeric_limits<std::uint32_t>::max());
        this->body_limit(Limits::unlimited);
        fields_.clear();
        head_.expectation = Expectation::none;
        head_.has_host = false;
    }

    Error parse(std::string_view text) {
        beast::error_code error;
        this->put(boost::asio::const_buffer{text.data(), text.size()}, error);
        if (!error) {
            return conclude();
        }
        if (error == beast::http::error::bad_content_length) {
            return Error::bad_content_length;
        }
#if BOOST_VERSION >= 108300
        if (error == beast::http::error::multiple_content_length) {
            return Error::bad_content_length;
        }
#endif
        if (error == beast::http::error::bad_transfer_encoding) {
            return Error::bad_transfer_encoding;
        }
        return line_parsed_ ? Error::bad_field : Error::bad_start_line;
    }

private:
    Error conclude() {
        const boost::optional<std::uint64_t> length = this->content_length();
        const bool old = head_.version < 11;
        head_.length = length.value_or(unknown_length);
        head_.keep_alive = !close_ && (!old || keep_alive_);
        if (encodings_ > 0) {
            return length || old ? Error::bad_transfer_encoding : conclude_encoding();
        }
        if (!length) {
            head_.framing = IsRequest ? Framing::none : Framing::until_close;
            return Error::none;
        }
        head_.framing = *length > 0 ? Framing::length : Framing::none;
        return *length == unknown_length ? Error::bad_content_length : Error::none;
    }

    Error conclude_encoding() {
        const bool chunked = ends_in_chunked(encoding_);
        head_.framing = chunked ? Framing::chunked : Framing::until_close;
        const std::size_t comma = encoding_.rfind(',');
        if (!IsRequest || (chunked && encodings_ == 1 && comma == std::string_view::npos)) {
            return Error::none;
        }
        const bool twice =
            comma != std::string_view::npos && list_has(encoding_.substr(0, comma), "chunked");
        return chunked && !twice ? Error::unsupported_transfer_encoding
                                 : Error::bad_transfer_encoding;
    }

    void on_request_impl(beast::http::verb, beast::string_view method, beast::string_view target,
                         int version, beast::error_code&) override {
        head_.method = view_of(method);
        head_.target = view_of(target);
        head_.version = version;
        line_parsed_ = true;
    }

    void on_response_impl(int code, beast::string_view reason, int version,
                          beast::error_code& error) override {
        head_.status = code;
        head_.reason = view_of(reason);
        head_.version = version;
        line_parsed_ = code >= 100;
        if (!line_parsed_) {
            error = beast::http::error::bad_status;
        }
    }

    void on_field_impl(beast::http::field known, beast::string_view name, beast::string_view text,
                       beast::error_code&) override {
        const std::string_view value = view_of(text);
        fields_.push_back({view_of(name), value});
        if (known == beast::http::field::host) {
            head_.has_host = ++hosts_ == 1 && is_host(value);
        } else if (known == beast::http::field::connection) {
            close_ = close_ || list_has(value, "close");
            keep_alive_ = keep_alive_ || (head_.version < 11 && list_has(value, "keep-alive"));
        } else if (known == beast::http::field::transfer_encoding) {
            ++encodings_;
            encoding_ = value;
        } else if (known == beast::http::field::expect && head_.version >= 11 && !value.empty() &&
                   head_.expectation != Expectation::unknown) {
            head_.expectation = equal_ignoring_case(value, "100-continue") ? Expectation::proceed
                                                                           : Expectation::unknown;
        }
    }

    // Bodies move between buffers without a copy, so they do not pass through Beast.
    void on_header_impl(beast::error_code&) override {}
    void on_body_init_impl(const boost::optional<std::uint64_t>&, beast::error_code&) override {}
    std::size_t on_body_impl(beast::string_view, beast::error_code&) override { return 0; }
    void on_chunk_header_impl(std::uint64_t, beast::string_view, beast::error_code&) override {}
    std::size_t on_chunk_body_impl(std::uint64_t, beast::string_view, beast::error_code&) override {
        return 0;
    }
#if BOOST_VERSION >= 109000
    void on_trailer_field_impl(beast::http::field, beast::string_view, beast::string_view,
                               beast::error_code&) override {}
#endif
    void on_finish_impl(beast::error_code&) override {}

    Head& head_;
    std::vector<Field>& fields_;
    /// The value of the last Transfer-Encoding field.
    std::string_view encoding_;
    unsigned encodings_ = 0;
    unsigned hosts_ = 0;
    bool line_parsed_ = false;
    bool close_ = false;
    bool keep_alive_ = false;
};

Error parse_strictly(Kind kind, std::string_view text, Head& head, std::vector<Field>& fields) {
    return kind == Kind::request ? StrictParser<true>{head, fields}.parse(text)
                                 : StrictParser<false>{head, fields}.parse(text);
}

/// Whether `letter` is a control character that cannot end a line or a C string.
bool is_odd(char letter) noexcept {
    return is_control(letter) && fits_in_line({&letter, 1});
}

bool frames_body(std::string_view name) noexcept {
    return equal_ignoring_case(name, "Content-Length") ||
           equal_ignoring_case(name, "Transfer-Encoding");
}

/// Whether a proxy that cleans names up could take this one for a field that frames the body.
bool resembles_framing(std::string_view name) {
    std::string letters;
    std::ranges::copy_if(name, std::back_inserter(letters), [](char letter) {
        return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
    });
    const auto begins_with = [&](std::string_view start) {
        return equal_ignoring_case(std::string_view{letters}.substr(0, start.size()), start);
    };
    return begins_with("ContentLength") || begins_with("TransferEncoding");
}

/// Each field takes 32 bytes in the index, which is ten times the text of a tiny field.
bool has_too_many_lines(std::string_view text, std::uint64_t limit) noexcept {
    const std::uint64_t most = std::max(limit, Limits{}.head) / 32;
    return text.size() > most && std::cmp_greater(std::ranges::count(text, '\n'), most);
}

/// Replaces control characters with spaces. NUL stays, and so is refused, as curl refuses it.
std::string repaired_text(std::string_view text) {
    std::string repaired{text};
    std::ranges::replace_if(
        repaired,
        [](char letter) { return is_control(letter) && letter != '\t' && letter != '\0'; }, ' ');
    return repaired;
}

/// A first line with single spaces, and whatever `tolerance` lets pass in it.
struct FirstLine {
    FirstLine(Kind kind, std::string_view line, Tolerance tolerance) {
        const bool keep = tolerance == Tolerance::keep;
        const bool repair = tolerance == Tolerance::repair;
        line = without_blanks(line);
        std::string first{take_until(line, ' ')};
        if (kind == Kind::request) {
            const std::size_t last = line.rfind(' ') + 1;
            const std::string target{without_blanks(line.substr(0, last))};
            masked = text = first + ' ' + target + ' ' + read_version(line.substr(last), keep);
            std::ranges::replace_if(
                std::span{masked}.subspan(first.size() + 1, target.size()),
                [&](char letter) { return letter == ' ' || (keep && is_odd(letter)); }, '+');
        } else {
            line = without_blanks(line);
            const std::string status{
                line.substr(0, repair ? line.find_first_not_of("0123456789") : line.find(' '))};
            line = without_blanks(line.substr(status.size()));
            if (repair && equal_ignoring_case(first.substr(0, 4), "HTTP")) {
                first.replace(0, 4, "HTTP");
            }
            masked = text = read_version(first, keep) + ' ' + status + ' ' +
                            (repair ? repaired_text(line) : std::string{line});
        }
        if (error == Error::none) {
            Head head;
            std::vector<Field> fields;
            error = parse_strictly(kind, masked + "\r\n\r\n", head, fields);
        }
    }

    /// Returns the nearest version that Beast knows.
    std::string read_version(std::string_view word, bool takes_zero) {
        version = parse_version(word).value_or(-1);
        if (version < 0) {
            error = Error::bad_start_line;
        } else if (version >= 20 || (version < 10 && !takes_zero)) {
            error = Error::bad_version;
        }
        return version <= 10 ? "HTTP/1.0" : "HTTP/1.1";
    }

    std::string text;
    /// The same, with what Beast would refuse in a target overwritten.
    std::string masked;
    int version = 11;
    Error error = Error::none;
};

/// Divides fields into lines, and joins the folded ones. Returns false for a fold that is refused.
bool unfold(std::string_view text, Lines& lines) {
    std::string_view name;
    for (std::string_view line = take_line(text); !line.empty(); line = take_line(text)) {
        if (!is_blank(line.front())) {
            name = line.substr(0, line.find(':'));
            lines.emplace_back(without_blanks(line));
        } else if (name.empty() || frames_body(name)) {
            // A proxy that does not unfold would disagree about the body.
            return false;
        } else if (!without_blanks(line).empty()) {
            lines.back().append(" ").append(without_blanks(line));
        }
    }
    return true;
}

/// Makes a head of these lines, without those that are empty.
std::vector<char> joined(std::string text, const Lines& lines) {
    for (const std::string& line : lines) {
        text.append(line.empty() ? "" : "\r\n").append(line);
    }
    text += "\r\n\r\n";
    return {text.begin(), text.end()};
}

bool is_framing_field(std::string_view line) noexcept {
    return frames_body(without_blanks(take_until(line, ':')));
}

/// Overwrites what Beast would refuse in a field with a letter that gives it no meaning.
void mask_field(std::string& line) {
    const auto writable = [&](std::string_view part) {
        return std::span{line}.subspan(part.data() - line.data(), part.size());
    };
    std::string_view value = line;
    const std::string_view name = take_until(value, ':');
    if (is_framing_field(line) || !fits_in_line(value)) {
        return;
    }
    if (!resembles_framing(name)) {
        std::ranges::replace_if(
            writable(name),
            [](char letter) { return !token_characters.has(letter) && !is_control(letter); }, '^');
    }
    std::ranges::replace_if(
        writable(value), [](char letter) { return is_odd(letter) && !is_blank(letter); }, '^');
    while (lists_connection_options(name) && !value.empty()) {
        const std::string_view element = without_blanks(take_until(value, ','));
        if (!is_token(element)) {
            std::ranges::fill(writable(element), '^');
        }
    }
}

/// Reduces each element of a list to its leading token, as in "keep-alive; timeout=5".
std::string leading_tokens(std::string_view list) {
    std::string tokens;
    while (!list.empty()) {
        const std::string_view element = without_blanks(take_until(list, ','));
        const std::string_view token{element.begin(),
                                     std::ranges::find_if_not(element, [](char letter) {
                                         return token_characters.has(letter);
                                     })};
        tokens.append(tokens.empty() || token.empty() ? "" : ", ").append(token);
    }
    return tokens;
}

/// Returns the line of a field as it should have been, or an empty string to drop the field. A line
/// that must be refused comes back as it is.
std::string repair_field(std::string_view line) {
    const std::string repaired = repaired_text(line);
    std::string_view value = repaired;
    const std::string name{without_blanks(take_until(value, ':'))};
    if (equal_ignoring_case(name, "Transfer-Encoding") && !is_real_coding(without_blanks(value))) {
        return {};
    }
    if (frames_body(name) || line.find(':') == std::string_view::npos ||
        !is_field_value(repaired)) {
        return std::string{line};
    }
    if (!is_token(name)) {
        return {};
    }
    return name + ':' +
           (lists_connection_options(name) ? leading_tokens(value) : std::string{value});
}

} // namespace

bool HeadParser::read(Buffer& input, std::uint64_t limit, Head& head) {
    std::vector<char>& text = head.headers.text_;
    limit = std::min<std::uint64_t>(limit, std::numeric_limits<std::int32_t>::max());
    if (!begun_ && !begin(input, limit, head)) {
        return error_ != Error::none;
    }
    while (!complete_ && !input.empty() && taken_ < limit) {
        const std::string_view bytes = input.front().substr(0, limit - taken_);
        const std::size_t count = scan(bytes);
        text.insert(text.end(), bytes.begin(), bytes.begin() + count);
        taken_ += count;
        input.drain(count);
    }
    if (complete_) {
        error_ = has_too_many_lines(view_of(text), limit) ? Error::head_too_large : parse(head);
        return true;
    }
    // A peer that speaks another protocol may be waiting for an answer to one line.
    const bool line_ended = crlf_ || bare_lf_ || kind_ == Kind::trailers;
    if (line_ended && !std::exchange(first_line_checked_, true)) {
        std::string_view lines = view_of(text);
        if (tolerance_ != Tolerance::loose) {
            error_ = FirstLine{kind_, take_line(lines), tolerance_}.error;
        } else if (!parse_loose_status_line(take_line(lines), head)) {
            error_ = Error::bad_start_line;
        }
    }
    if (error_ == Error::none && taken_ >= limit) {
        error_ = line_ended ? Error::head_too_large : Error::start_line_too_long;
    }
    return error_ != Error::none;
}

std::string_view HeadParser::first_line(const Head& head) const noexcept {
    std::string_view text = begun_ ? view_of(head.headers.text_) : "";
    return take_line(text);
}

bool HeadParser::begin(Buffer& input, std::uint64_t limit, Head& head) {
    while (kind_ != Kind::trailers && !input.empty()) {
        const char first = input.front().front();
        if (token_characters.has(first)) {
            break;
        }
        if ((first != '\r' && first != '\n') || ++taken_ >= limit) {
            error_ = Error::bad_start_line;
            return false;
        }
        input.drain(1);
    }
    if (input.empty()) {
        return false;
    }
    head.release_if_large();
    head.headers.clear();
    if (kind_ == Kind::trailers) {
        head.headers.text_.assign(trailers_line.begin(), trailers_line.end());
    }
    begun_ = true;
    return true;
}

// Returns how many of the bytes belong to the head.
std::size_t HeadParser::scan(std::string_view bytes) noexcept {
    const char* const stop = bytes.data() + bytes.size();
    std::size_t length = line_length_;
    bool after_cr = after_cr_;
    for (const char* at = bytes.data(); at != stop; length = 0, after_cr = false) {
        if (length == 0 && is_blank(*at)) {
            folded_ = true;
        }
        const auto* const found = static_cast<const char*>(std::memchr(at, '\n', stop - at));
        const char* const end = found != nullptr ? found : stop;
        if (end != at) {
            length += end - at;
            after_cr = end[-1] == '\r';
        }
        if (found == nullptr) {
            break;
        }
        (after_cr ? crlf_ : bare_lf_) = true;
        at = end + 1;
        if (length == (after_cr ? 1 : 0)) {
            complete_ = true;
            return at - bytes.data();
        }
    }
    line_length_ = length;
    after_cr_ = after_cr;
    return bytes.size();
}

Error HeadParser::parse(Head& head) const {
    std::vector<char>& text = head.headers.text_;
    std::vector<Field>& fields = head.headers.fields_;
    if (tolerance_ == Tolerance::loose) {
        return parse_loose_reply(text, head, fields);
    }
    if (!bare_lf_ && !folded_ &&
        parse_strictly(kind_, view_of(text), head, fields) == Error::none) {
        return Error::none;
    }

    std::vector<char> original = std::exchange(text, {});
    const Error error = parse_leniently(view_of(original), head);
    if (error != Error::none) {
        // For first_line().
        text = std::move(original);
        fields.clear();
    }
    if (bare_lf_ && (crlf_ || head.framing == Framing::chunked)) {
        head.keep_alive = false;
    }
    return error;
}

// Rewrites the head into the strict form, for Beast.
Error HeadParser::parse_leniently(std::string_view original, Head& head) const {
    const FirstLine first{kind_, take_line(original), tolerance_};
    Lines lines;
    if (first.error != Error::none || !unfold(original, lines)) {
        return first.error != Error::none ? first.error : Error::bad_field;
    }
    const auto parse_lines = [&] {
        Lines masked = lines;
        if (tolerance_ == Tolerance::keep) {
            std::ranges::for_each(masked, mask_field);
        }
        std::vector<char>& text = head.headers.text_ = joined(first.masked, masked);
        const Error error = parse_strictly(kind_, view_of(text), head, head.headers.fields_);
        // Masks move no byte, so the views that Beast has given fit the true text too.
        std::ranges::copy(joined(first.text, lines), text.begin());
        head.version = first.version;
        return error;
    };
    if (tolerance_ != Tolerance::repair) {
        return parse_lines();
    }
    std::ranges::transform(lines, lines.begin(), repair_field);
    Error error = parse_lines();
    if (error != Error::none &&
        (kind_ == Kind::trailers || (kind_ == Kind::reply && is_bodiless(head.status)))) {
        // These fields frame nothing here. A server that garbles them may send a body anyway.
        std::erase_if(lines, is_framing_field);
        error = parse_lines();
        head.keep_alive = false;
    }
    return error;
}

} // namespace evloom::net::http::wire
