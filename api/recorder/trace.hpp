#pragma once

#include "api/recorder/loop_record.hpp"
#include "api/recorder/output.hpp"

#include <atomic>

namespace evloom::recorder {

/// The file for EVLOOM_TRACE: a JSON array of events in the Trace Event format.
///
/// After each write the file ends with the closing bracket, which the next write overwrites. The
/// format lets that bracket be missing, as it may be if the process is killed during a write.
class Trace {
public:
    explicit Trace(Output output) : output_{std::move(output)} {}

    int descriptor() const noexcept { return output_.descriptor(); }

    /// Whether the span is worth keeping for write(). Any thread may ask, once for each span.
    bool admits(const Span& span) noexcept {
        return (span.site != nullptr || span.is_wait()) &&
               room_for_spans_.load(std::memory_order_relaxed) > 0 && room_for_spans_-- > 0;
    }

    /// Adds the spans, and shows what the loops are doing now until the next call. The sites must
    /// have their names.
    void write(std::string_view program, std::vector<Span> spans, std::span<const Profile> loops,
               bool at_exit);

private:
    static constexpr off_t size_limit = off_t{64} * 1024 * 1024;

    bool is_full() const noexcept { return offset_ + std::ssize(text_) >= limit_; }
    void add(std::string_view event);
    void add(const Span& span);
    void flush(std::span<const Profile> loops, bool ends);

    Output output_;
    /// No event is shorter than 64 bytes.
    std::atomic<std::ptrdiff_t> room_for_spans_{size_limit / 64};
    std::string process_;
    /// The events that are still to be written, at `offset_`.
    std::string text_;
    off_t offset_ = 0;
    off_t file_size_ = 0;
    /// Leaves room for the last event and the bracket.
    off_t limit_ = 0;
    bool ended_ = false;
};

} // namespace evloom::recorder
