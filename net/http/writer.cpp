#include "net/http/writer.hpp"

#include "net/http/syntax.hpp"

namespace evloom::net::http::wire {
namespace {

constexpr std::size_t most_digits = 20;
/// More than all automatic fields and the punctuation of a head.
constexpr std::size_t automatic_room = 128;
/// A body up to this size is copied together with its head.
constexpr std::size_t small_body = 4096;
/// curl refuses a chunk size of more than 16 digits.
constexpr std::uint8_t most_zeros = 7;

/// Adds to a buffer in one step, given the most that will be written.
class Appender {
public:
    Appender(Buffer& output, std::size_t most)
        : output_{output},
          start_{most <= scratch_.size() ? scratch_.data() : output.reserve(most).data()},
          at_{start_} {}

    Appender& operator<<(std::string_view text) noexcept {
        at_ = std::copy(text.begin(), text.end(), at_);
        return *this;
    }
    Appender& operator<<(std::span<const Field> fields) noexcept {
        for (const Field& field : fields) {
            *this << field.name << ": " << field.value << "\r\n";
        }
        return *this;
    }
    Appender& number(std::uint64_t value, int base = 10) noexcept {
        at_ = std::to_chars(at_, at_ + most_digits, value, base).ptr;
        return *this;
    }
    std::size_t size() const noexcept { return static_cast<std::size_t>(at_ - start_); }
    void finish() {
        start_ == scratch_.data() ? output_.append({start_, size()}) : output_.commit(size());
    }

private:
    /// Appending fills ever larger blocks, whereas each small reservation would get a small one.
    std::array<char, 1024> scratch_;
    Buffer& output_;
    char* start_;
    char* at_;
};

void note(const Field& field, Writer::FieldSummary& summary) noexcept {
    if (equal_ignoring_case(field.name, "Content-Length")) {
        std::uint64_t length = 0;
        if (!parse_number(without_blanks(field.value), length) || length == unknown_length ||
            (summary.length != unknown_length && summary.length != length)) {
            summary.error = Error::bad_content_length;
        }
        summary.length = length;
    } else if (equal_ignoring_case(field.name, "Transfer-Encoding")) {
        summary.encoded = true;
        summary.chunked = ends_in_chunked(field.value);
    } else if (equal_ignoring_case(field.name, "Connection")) {
        summary.connection = true;
        summary.close = summary.close || list_has(field.value, "close");
        summary.keep_alive = summary.keep_alive || list_has(field.value, "keep-alive");
    } else if (equal_ignoring_case(field.name, "Date")) {
        summary.date = true;
    }
}

} // namespace

Writer::FieldSummary Writer::summarise(std::span<const Field> fields) noexcept {
    FieldSummary found;
    for (const Field& field : fields) {
        if (field.name.empty() || !fits_in_line(field.name) || !fits_in_line(field.value)) {
            found.error = Error::bad_field;
            return found;
        }
        found.size += field.name.size() + field.value.size() + 4;
        note(field, found);
    }
    if (found.encoded && found.length != unknown_length) {
        found.error = Error::bad_transfer_encoding;
    }
    return found;
}

std::array<char, 8> Writer::version_text(int version) noexcept {
    const auto digit = [](unsigned number) { return static_cast<char>('0' + number % 10); };
    return {'H', 'T', 'T', 'P', '/', digit(version / 10), '.', digit(version)};
}

Writer::Plan Writer::plan_framing(const OutgoingHead& head, const FieldSummary& summary,
                                  std::uint64_t length, bool old_peer) noexcept {
    Plan made{.framing = Framing::until_close};
    if (summary.length != unknown_length) {
        made.framing = Framing::length;
        made.length = summary.length;
    } else if (summary.chunked) {
        made.framing = head.already_framed ? Framing::length : Framing::chunked;
        made.length = length;
    } else if (!summary.encoded && head.adds_framing && (length != unknown_length || !old_peer)) {
        made.framing = length != unknown_length ? Framing::length : Framing::chunked;
        made.length = length;
        made.add_framing = true;
    }
    return made;
}

bool Writer::plan_connection(Plan& plan, const OutgoingHead& head, const FieldSummary& summary,
                             bool wants, bool old_peer) noexcept {
    const bool may_add = head.adds_connection && !summary.connection;
    const bool stays = wants && !summary.close && (!old_peer || may_add || summary.keep_alive);
    if (may_add && (!stays || old_peer)) {
        plan.connection = stays ? "keep-alive" : "close";
    }
    return stays;
}

void Writer::begin(std::span<const std::string_view, 3> line, std::span<const Field> fields,
                   const FieldSummary& summary, const Plan& plan, std::string_view body) {
    framing_ = plan.framing;
    unsent_ = framing_ == Framing::length && !plan.mute ? plan.length : 0;
    sending_ = true;
    mute_ = plan.mute;
    overrun_ = false;
    std::string_view along;
    if (framing_ != Framing::chunked && body.size() <= small_body) {
        along = std::exchange(body, {});
        along = along.substr(0, admit(along.size()));
    }

    const std::size_t most = line[0].size() + line[1].size() + line[2].size() + summary.size +
                             automatic_room + along.size();
    Appender out{output_, most};
    out << line[0] << " " << line[1] << " " << line[2] << "\r\n" << fields;
    if (!plan.date.empty()) {
        out << "Date: " << plan.date << "\r\n";
    }
    if (plan.add_framing && framing_ == Framing::length) {
        (out << "Content-Length: ").number(plan.length) << "\r\n";
    } else if (plan.add_framing && framing_ == Framing::chunked) {
        out << "Transfer-Encoding: chunked\r\n";
    }
    if (!plan.connection.empty()) {
        out << "Connection: " << plan.connection << "\r\n";
    }
    out << "\r\n";
    head_place_ = {output_.size(), output_.size() + out.size()};
    out << along;
    out.finish();
    if (!body.empty()) {
        write(body);
    }
}

// `append` gets the number of bytes that it is to add to the output.
template <typename Append>
Error Writer::write_piece(std::size_t size, Append append) {
    if (!sending_) {
        return Error::none;
    }
    size = admit(size);
    if (size > 0 && framing_ == Framing::chunked) {
        Appender out{output_, most_digits + 2};
        (out.number(size, 16) << "\r\n").finish();
        zeros_ = 0;
        append(size);
        output_.append("\r\n");
    } else if (size > 0) {
        append(size);
    }
    return overrun_ ? Error::length_mismatch : Error::none;
}

Error Writer::write(std::string_view bytes) {
    return write_piece(bytes.size(),
                       [&](std::size_t size) { output_.append(bytes.substr(0, size)); });
}

Error Writer::write(Buffer& bytes) {
    const Error error =
        write_piece(bytes.size(), [&](std::size_t size) { output_.splice(bytes, size); });
    bytes.clear();
    return error;
}

Error Writer::end(std::span<const Field> trailers) {
    if (framing_ == Framing::chunked && !mute_) {
        const FieldSummary found = summarise(trailers);
        if (found.error != Error::none) {
            return Error::bad_field;
        }
        Appender out{output_, found.size + 5};
        (out << "0\r\n" << trailers << "\r\n").finish();
        zeros_ = 0;
    }
    sending_ = false;
    return unsent_ > 0 || overrun_ ? Error::length_mismatch : Error::none;
}

bool Writer::can_pad() const noexcept {
    return framing_ == Framing::chunked && !mute_ && zeros_ < most_zeros;
}

void Writer::pad() {
    output_.append("0");
    ++zeros_;
}

// Python's http.client takes zeros and the end of the connection for a complete body.
void Writer::spoil_padding() {
    if (padded()) {
        output_.append("1\r\n");
        zeros_ = 0;
    }
}

// Returns how many of so many bytes are to be sent.
std::size_t Writer::admit(std::size_t size) noexcept {
    if (mute_) {
        return 0;
    }
    if (framing_ == Framing::chunked || framing_ == Framing::until_close) {
        return size;
    }
    if (size > unsent_) {
        overrun_ = true;
        size = static_cast<std::size_t>(unsent_);
    }
    unsent_ -= size;
    return size;
}

} // namespace evloom::net::http::wire
