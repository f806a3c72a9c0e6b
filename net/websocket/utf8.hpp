#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace evloom::net::websocket {

/// Checks text against RFC 3629, piece by piece.
class Utf8Checker {
public:
    /// Returns false from the first byte on that no valid text could have, and if the `last` piece
    /// ends within a character.
    bool add(std::string_view text, bool last) noexcept {
        std::uint64_t state = state_;
        for (std::array<std::uint64_t, 4> run{}; text.size() >= sizeof run;
             text.remove_prefix(sizeof run)) {
            std::memcpy(run.data(), text.data(), sizeof run);
            if (state != between || ((run[0] | run[1] | run[2] | run[3]) & top_bits) != 0) {
                state = after(state, text.substr(0, sizeof run));
            }
        }
        state_ = static_cast<State>(after(state, text));
        return last ? complete() : state_ != invalid;
    }

    /// The text so far is valid, and does not end within a character.
    bool complete() const noexcept { return state_ == between; }

    static constexpr std::uint64_t top_bits = 0x8080'8080'8080'8080;

private:
    /// Each byte has a word that holds the next state for every state, and a state is the position
    /// of its six bits there. So a step is one shift.
    enum State : std::uint8_t {
        invalid = 0,
        between = 6,
        needs_1 = 12,
        needs_2 = 18,
        needs_3 = 24,
        after_e0 = 30,
        after_ed = 36,
        after_f0 = 42,
        after_f4 = 48,
    };

    static constexpr std::array<std::uint64_t, 256> steps = [] {
        std::array<std::uint64_t, 256> table{};
        const auto allow = [&](State from, unsigned first, unsigned last, std::uint64_t to) {
            for (unsigned byte = first; byte <= last; ++byte) {
                table[byte] |= to << from;
            }
        };
        allow(between, 0x00, 0x7f, between);
        allow(between, 0xc2, 0xdf, needs_1);
        allow(between, 0xe0, 0xe0, after_e0);
        allow(between, 0xe1, 0xec, needs_2);
        allow(between, 0xed, 0xed, after_ed);
        allow(between, 0xee, 0xef, needs_2);
        allow(between, 0xf0, 0xf0, after_f0);
        allow(between, 0xf1, 0xf3, needs_3);
        allow(between, 0xf4, 0xf4, after_f4);
        allow(needs_1, 0x80, 0xbf, between);
        allow(needs_2, 0x80, 0xbf, needs_1);
        allow(needs_3, 0x80, 0xbf, needs_2);
        allow(after_e0, 0xa0, 0xbf, needs_1);
        allow(after_ed, 0x80, 0x9f, needs_1);
        allow(after_f0, 0x90, 0xbf, needs_2);
        allow(after_f4, 0x80, 0x8f, needs_2);
        return table;
    }();

    static std::uint64_t after(std::uint64_t state, std::string_view text) noexcept {
        for (const char byte : text) {
            state = steps[static_cast<unsigned char>(byte)] >> (state % 64);
        }
        return state % 64;
    }

    State state_ = between;
};

inline bool is_utf8(std::string_view text) noexcept {
    return Utf8Checker{}.add(text, true);
}

} // namespace evloom::net::websocket
