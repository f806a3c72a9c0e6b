#include "net/websocket/frame.hpp"

#include "net/buffer/segment.hpp"
#include "net/websocket/utf8.hpp"

#include <evloom/fork_count.hpp>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include <openssl/rand.h>

namespace evloom::net::websocket {
namespace {

using net::detail::Chain;
using net::detail::Segment;

/// Up to this size, a copy of a payload takes less time and memory than a share in it.
constexpr std::size_t small_payload = 512;

using Narrow = std::uint32_t __attribute__((vector_size(16)));

/// copy_masked() in steps of four vectors, since with one each step would wait for the last.
template <typename Words>
[[gnu::always_inline]] inline bool copy_words(std::string_view from, char* to,
                                              Mask& mask) noexcept {
    const auto key = std::bit_cast<std::uint32_t>(mask);
    std::size_t at = 0;
    const auto copy = [&](auto& seen) __attribute__((always_inline)) {
        auto words = seen;
        std::memcpy(&words, from.data() + at, sizeof words);
        words ^= key;
        seen |= words;
        std::memcpy(to + at, &words, sizeof words);
        at += sizeof words;
    };
    Words seen[4]{};
    while (from.size() - at >= sizeof seen) {
#pragma GCC unroll 4
        for (Words& one : seen) {
            copy(one);
        }
    }
    while (from.size() - at >= sizeof(Words)) {
        copy(seen[0]);
    }
    const Words all = seen[0] | seen[1] | seen[2] | seen[3];
    std::uint32_t bits = 0;
    for (std::size_t index = 0; index < sizeof all / sizeof bits; ++index) {
        bits |= all[index];
    }
    while (from.size() - at >= sizeof bits) {
        copy(bits);
    }
    for (; at < from.size(); ++at) {
        to[at] = static_cast<char>(from[at] ^ mask[0]);
        bits |= static_cast<unsigned char>(to[at]);
        mask = {mask[1], mask[2], mask[3], mask[0]};
    }
    return (bits & Utf8Checker::top_bits) == 0;
}

#ifdef __x86_64__
// The first bytes go apart, so that no vector is stored across two cache lines.
[[gnu::target("avx2")]] bool copy_wide_words(std::string_view from, char* to, Mask& mask) noexcept {
    using Wide = std::uint32_t __attribute__((vector_size(32)));
    const std::size_t first = -reinterpret_cast<std::uintptr_t>(to) % sizeof(Wide);
    const bool ascii = copy_words<Narrow>(from.substr(0, first), to, mask);
    return copy_words<Wide>(from.substr(first), to + first, mask) && ascii;
}
#endif

/// Returns the end of the header, which for a client is a new `mask`.
char* put_header(char* at, const Frame& frame, Role role, Mask& mask) {
    const std::uint64_t size = frame.payload.size();
    const unsigned masked = role == Role::client ? mask_bit : 0;
    *at++ = static_cast<char>((frame.last ? final_bit : 0) | static_cast<unsigned>(frame.opcode));
    if (size <= short_payload) {
        *at++ = static_cast<char>(masked | size);
    } else {
        const bool wide = size > UINT16_MAX;
        *at++ = static_cast<char>(masked | (short_payload + (wide ? 2 : 1)));
        for (int shift = wide ? 56 : 8; shift >= 0; shift -= 8) {
            *at++ = static_cast<char>(size >> shift);
        }
    }
    if (role == Role::server) {
        return at;
    }
    fill_random(mask);
    return std::copy(mask.begin(), mask.end(), at);
}

[[gnu::noinline]] void write_long_frame(Buffer& output, const Frame& frame, Role role) {
    Mask mask{};
    std::array<char, longest_header> header{};
    Buffer whole{{header.data(), put_header(header.data(), frame, role, mask)}};
    if (role == Role::server) {
        frame.owner != nullptr ? whole.append_shared(*frame.owner) : whole.append(frame.payload);
    } else {
        for (std::size_t at = 0; at < frame.payload.size(); at += Segment::large) {
            const std::string_view piece = frame.payload.substr(at, Segment::large);
            copy_masked(piece, whole.reserve(piece.size()).data(), mask);
            whole.commit_in_place(piece.size());
        }
    }
    output.splice_back(whole);
}

} // namespace

bool copy_masked(std::string_view from, char* to, Mask& mask) noexcept {
#ifdef __x86_64__
    if (from.size() > small_payload && __builtin_cpu_supports("avx2")) {
        return copy_wide_words(from, to, mask);
    }
#endif
    return copy_words<Narrow>(from, to, mask);
}

// One call of OpenSSL costs more than a small frame, so the bytes are fetched in advance. A forked
// child must not use the same ones as its parent.
void fill_random(std::span<char> bytes) {
    thread_local struct {
        std::array<unsigned char, 512> bytes;
        std::size_t left;
        unsigned fetched_at_fork_count;
    } pool{};
    if (pool.left < bytes.size() || pool.fetched_at_fork_count != fork_count()) {
        if (RAND_bytes(pool.bytes.data(), sizeof pool.bytes) != 1) {
            throw std::runtime_error{"evloom: OpenSSL has no random bytes for a WebSocket"};
        }
        pool.left = pool.bytes.size();
        pool.fetched_at_fork_count = fork_count();
    }
    pool.left -= bytes.size();
    std::memcpy(bytes.data(), &pool.bytes[pool.left], bytes.size());
}

void write_frame(Buffer& output, const Frame& frame, Role role) {
    if (frame.payload.size() > small_payload) {
        write_long_frame(output, frame, role);
        return;
    }
    const std::size_t most = longest_header + frame.payload.size();
    std::span<char> room = Chain::room(output);
    if (room.size() < most) {
        // Blocks double within a run of short frames. A long frame may leave the rest of one
        // unused.
        const std::size_t former = output.empty() ? 0 : Chain::tail(output)->capacity;
        room = output.reserve(std::clamp(2 * former, most, Segment::large));
    }
    Mask mask{};
    char* const payload = put_header(room.data(), frame, role, mask);
    if (role == Role::server) {
        std::ranges::copy(frame.payload, payload);
    } else {
        copy_masked(frame.payload, payload, mask);
    }
    Chain::commit_in_place(output, payload + frame.payload.size() - room.data());
}

} // namespace evloom::net::websocket
