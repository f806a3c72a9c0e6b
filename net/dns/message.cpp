#include "net/dns/message.hpp"

#include "net/dns/wire.hpp"
#include "net/socket/system.hpp"
#include <evloom/detail/ascii.hpp>

#include <unistd.h>
#ifdef __APPLE__
#include <sys/random.h>
#endif

namespace evloom::net::dns {
namespace {

/// The largest UDP answer that crosses common paths without being fragmented.
constexpr std::uint16_t edns_answer_size = 1232;
constexpr std::size_t type_and_class_size = 4;

/// A server need not repeat a question that it cannot or will not read, and unbound does not. Such
/// a reply may only send the question elsewhere, and never say anything about the name.
bool declines(const Header& header) noexcept {
    constexpr unsigned name_error = 3;
    const unsigned code = header.flags & Header::response_code;
    return header.has(Header::truncated) || (code != 0 && code != name_error);
}

void randomize_letter_case(std::span<char> labels, RandomNumbers& random) {
    unsigned bits = 0;
    // The length of a label is below 64, and so is never taken for a letter.
    for (std::size_t at = 0; at < labels.size(); ++at) {
        bits = at % 16 == 0 ? random.next() : bits >> 1U;
        if (const char letter = lower_case(labels[at]); letter >= 'a' && letter <= 'z') {
            labels[at] = static_cast<char>(letter - (bits & 1U) * ('a' - 'A'));
        }
    }
}

} // namespace

std::uint16_t RandomNumbers::next() {
    if (left_ == 0) {
        if (::getentropy(numbers_.data(), sizeof numbers_) != 0) {
            throw std::system_error{system_error(errno)};
        }
        left_ = numbers_.size();
    }
    return numbers_[--left_];
}

Message::Message(std::uint16_t drawn, std::string_view name, RecordType type, Style style,
                 RandomNumbers& random)
    : identifier{drawn}, style_{style} {
    const std::optional<Labels> parsed = Labels::of(name);
    const std::string_view labels = parsed.value().bytes();
    MessageWriter writer{bytes_};
    writer.question(labels, static_cast<std::uint16_t>(type), internet_class);
    if (style.edns) {
        writer.record(Section::additional, {},
                      {static_cast<std::uint16_t>(RecordType::opt), edns_answer_size, 0}, {});
    }
    size_ = writer.finish(identifier, Header::recursion_desired).size();
    question_size_ = labels.size() + 1 + type_and_class_size;
    if (style.random_case) {
        randomize_letter_case(std::span{bytes_}.subspan(Header::size, labels.size()), random);
    }
}

Match Message::match(std::string_view reply) const noexcept {
    const Header header = Header::of(reply);
    const std::string_view asked =
        bytes().substr(Header::size, question_size_ - (style_.lenient ? type_and_class_size : 0));
    const std::string_view repeated = reply.substr(Header::size, asked.size());
    const bool repeats =
        header.count(Section::question) == 1 && equal_ignoring_case(asked, repeated);
    const bool is_bare = header.has(Header::response) &&
                         (reply.size() == Header::size || header.count(Section::question) == 0);
    if (!repeats && !(is_bare && (style_.lenient || declines(header)))) {
        return Match::unrelated;
    }
    // Another letter case comes from a forger or from a careless server, and TCP tells which.
    return header.has(Header::truncated) || (style_.random_case && repeats && asked != repeated)
               ? Match::ask_over_tcp
               : Match::answer;
}

} // namespace evloom::net::dns
