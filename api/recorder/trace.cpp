#include "api/recorder/trace.hpp"

#include "api/recorder/text.hpp"

#include <unistd.h>

namespace evloom::recorder {
namespace {

constexpr std::string_view closing_bracket = "\n]\n";
/// No event is longer than this.
constexpr off_t page_size = 4096;

/// For a result of printable(), which has no controls.
std::string json_string(std::string_view text) {
    std::string json = "\"";
    json.reserve(text.size() + 2);
    for (std::size_t at = 0; (at = text.find_first_of("\"\\")) != std::string_view::npos;) {
        json.append(text.substr(0, at)).append({'\\', text[at]});
        text.remove_prefix(at + 1);
    }
    return json.append(text) += '"';
}

std::string microseconds(Nanos value) {
    return digits(value / 1000) + '.' + digits(value % 1000, 10, 3);
}

} // namespace

// SIGKILL can end a write between two pages. No event spans that border, so none is torn.
void Trace::add(std::string_view event) {
    const off_t position = offset_ + std::ssize(text_);
    if (const off_t room = page_size - position % page_size; std::ssize(event) + 2 > room) {
        text_.append(room, ' ');
    }
    text_.append(position == 0 ? "[\n" : ",\n").append(event);
}

void Trace::add(const Span& span) {
    if (span.site != nullptr ? span.site->is_wrapper : !span.is_wait()) {
        return;
    }
    const char* wait = span.kind == Span::Kind::poll ? R"("poll")" : R"("wait")";
    add(R"({"name":)" + (span.is_wait() ? wait : json_string(span.site->label())) +
        (span.is_wait() ? R"(,"cat":"wait")" : R"(,"cat":"callback")") + R"(,"ph":"X","pid":)" +
        process_ + R"(,"tid":)" + digits(span.thread) + R"(,"ts":)" + microseconds(span.began) +
        R"(,"dur":)" + microseconds(span.length) + R"(,"args":{"loop":)" + digits(span.loop) +
        "}}");
}

void Trace::write(std::string_view program, std::vector<Span> spans, std::span<const Profile> loops,
                  bool at_exit) {
    if (ended_ || !output_.claim() || output_.is_shared_fifo()) {
        return;
    }
    text_.clear();
    if (offset_ == 0) {
        process_ = digits(::getpid());
        add(R"({"name":"process_name","ph":"M","pid":)" + process_ + R"(,"args":{"name":)" +
            json_string(printable(program)) + "}}");
    }
    // In this order the limit cuts all threads off at the same time.
    std::ranges::sort(spans, {}, &Span::began);
    limit_ = std::min(size_limit, largest_file_size()) - 2 * page_size;
    auto next = spans.begin();
    for (; next != spans.end() && !is_full() && !ended_; ++next) {
        add(*next);
        if (std::ssize(text_) >= 16 * page_size) {
            flush({}, false);
        }
    }
    if (ended_) {
        return;
    }
    if (next != spans.end() || room_for_spans_ <= 0) {
        add(R"({"name":"the trace has reached its size limit","ph":"i","s":"p","pid":)" + process_ +
            R"(,"tid":0,"ts":)" + microseconds(next != spans.end() ? next->began : now()) + '}');
        flush({}, true);
    } else {
        flush(loops, at_exit);
    }
}

void Trace::flush(std::span<const Profile> loops, bool ends) {
    const off_t next_offset = offset_ + std::ssize(text_);
    if (ends || !output_.is_stream()) {
        for (const Profile& loop : loops) {
            if (!is_full()) {
                add(loop.current);
            }
        }
        text_ += closing_bracket;
    }
    bool written = false;
    if (output_.is_stream()) {
        written = output_.append(text_);
    } else {
        // Spaces cover what is left of a longer ending.
        text_.resize(std::max<off_t>(std::ssize(text_), file_size_ - offset_), ' ');
        file_size_ = offset_ + std::ssize(text_);
        written = output_.write_at(offset_, text_);
        // On a full disk the former bracket goes back, into bytes that most file systems can reuse.
        const std::string_view ending = offset_ == 0 ? "[]\n" : closing_bracket;
        if (!written && output_.write_at(offset_, ending)) {
            output_.truncate(offset_ + std::ssize(ending));
        }
    }
    text_.clear();
    offset_ = next_offset;
    if (ends || !written) {
        ended_ = true;
        room_for_spans_ = 0;
    }
}

} // namespace evloom::recorder
