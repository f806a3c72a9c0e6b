#include "net/dns/wire.hpp"

#include "net/socket/host_name.hpp"

namespace evloom::net::dns {
namespace {

constexpr std::size_t label_limit = 63;
constexpr unsigned pointer_mark = 0xc000;

std::size_t byte_at(std::string_view bytes, std::size_t at) noexcept {
    return static_cast<unsigned char>(bytes[at]);
}

void append_escaped(std::string& text, char letter) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < ' ' || byte > '~') {
        text += '\\';
        text += std::to_string(1000 + byte).substr(1);
        return;
    }
    if (std::string_view{"\".;\\()@$"}.find(letter) != std::string_view::npos) {
        text += '\\';
    }
    text += letter;
}

} // namespace

std::optional<Labels> Labels::of(std::string_view text) noexcept {
    text = without_final_dot(text);
    std::optional<Labels> name{std::in_place};
    for (std::size_t at = 0; !text.empty() && at <= text.size();) {
        const std::string_view label = text.substr(at, text.find('.', at) - at);
        if (!name->append(label)) {
            name.reset();
            break;
        }
        at += label.size() + 1;
    }
    return name;
}

bool Labels::append(std::string_view label) noexcept {
    if (label.empty() || label.size() > label_limit || label.size() >= bytes_.size() - size_) {
        return false;
    }
    bytes_[size_++] = static_cast<char>(label.size());
    size_ += label.copy(&bytes_[size_], label.size());
    return true;
}

void spell(std::string_view labels, char* text) noexcept {
    for (std::size_t at = 0; at < labels.size(); at += 1 + byte_at(labels, at)) {
        if (at > 0) {
            *text++ = '.';
        }
        text += labels.copy(text, byte_at(labels, at), at + 1);
    }
    *text = '\0';
}

std::string Labels::text() const {
    const std::string_view labels = bytes();
    std::string text;
    for (std::size_t at = 0; at < labels.size(); at += 1 + byte_at(labels, at)) {
        if (at > 0) {
            text += '.';
        }
        for (const char letter : labels.substr(at + 1, byte_at(labels, at))) {
            append_escaped(text, letter);
        }
    }
    return text;
}

Header Header::of(std::string_view message) noexcept {
    const auto number = [&](std::size_t at) {
        return static_cast<std::uint16_t>(byte_at(message, at) << 8U | byte_at(message, at + 1));
    };
    return {number(0), number(2), {number(4), number(6), number(8), number(10)}};
}

Labels MessageReader::name() {
    // More pointers than a name can have labels are a loop.
    constexpr int most_pointers = 127;
    Labels name;
    MessageReader elsewhere{message_};
    MessageReader* source = this;
    for (int pointers = 0; pointers <= most_pointers;) {
        const unsigned length = source->number<std::uint8_t>();
        if (length == 0) {
            return name;
        }
        if (length << 8U >= pointer_mark) {
            const unsigned offset = (length << 8U | source->number<std::uint8_t>()) & ~pointer_mark;
            elsewhere = MessageReader{message_};
            elsewhere.bytes(offset);
            source = &elsewhere;
            ++pointers;
        } else if (!name.append(source->bytes(length))) {
            break;
        }
    }
    throw Malformed{};
}

ReceivedRecord MessageReader::record() {
    ReceivedRecord record{
        name(), {number<std::uint16_t>(), number<std::uint16_t>(), number<std::uint32_t>()}, *this};
    record.data.rest_ = bytes(number<std::uint16_t>());
    return record;
}

void MessageWriter::question(std::string_view name, std::uint16_t type,
                             std::uint16_t record_class) noexcept {
    put_name(name);
    put_number(type);
    put_number(record_class);
    commit(Section::question);
}

void MessageWriter::record(Section section, std::string_view owner, const RecordFields& fields,
                           std::string_view data, bool data_is_name) noexcept {
    put_name(owner);
    put_number(fields.type);
    put_number(fields.record_class);
    put_number(fields.ttl >> 16U);
    put_number(fields.ttl);
    put_number(0);
    const std::size_t start = size_;
    if (data_is_name) {
        put_name(data);
    } else {
        put_bytes(data);
    }
    if (!full_) {
        put_number_at(start - 2, size_ - start);
    }
    commit(section);
}

std::string_view MessageWriter::finish(std::uint16_t identifier, unsigned flags) noexcept {
    put_number_at(0, identifier);
    put_number_at(2, flags | (full_ ? Header::truncated : 0));
    for (std::size_t section = 0; section < counts_.size(); ++section) {
        put_number_at(4 + 2 * section, counts_[section]);
    }
    return {buffer_.data(), committed_};
}

void MessageWriter::put_number_at(std::size_t at, std::size_t value) noexcept {
    buffer_[at] = static_cast<char>(value >> 8U);
    buffer_[at + 1] = static_cast<char>(value);
}

void MessageWriter::put_bytes(std::string_view data) noexcept {
    full_ = full_ || data.size() > buffer_.size() - size_;
    if (!full_) {
        size_ += data.copy(buffer_.data() + size_, data.size());
    }
}

void MessageWriter::put_number(std::size_t value) noexcept {
    const std::array bytes{static_cast<char>(value >> 8U), static_cast<char>(value)};
    put_bytes({bytes.data(), bytes.size()});
}

// Letter case counts, since clients that randomise the case expect to get it back.
void MessageWriter::put_name(std::string_view labels) noexcept {
    while (!labels.empty() && !full_) {
        for (const Suffix& known : std::span{suffixes_}.first(suffix_count_)) {
            if (labels == std::string_view{known.labels, known.size}) {
                put_number(pointer_mark | known.offset);
                return;
            }
        }
        suffixes_[suffix_count_++] = {labels.data(), static_cast<std::uint16_t>(labels.size()),
                                      static_cast<std::uint16_t>(size_)};
        const std::string_view label = labels.substr(0, 1 + byte_at(labels, 0));
        put_bytes(label);
        labels.remove_prefix(label.size());
    }
    put_bytes({"\0", 1});
}

void MessageWriter::commit(Section section) noexcept {
    if (!full_) {
        committed_ = size_;
        ++counts_[static_cast<std::size_t>(section)];
    }
}

} // namespace evloom::net::dns
