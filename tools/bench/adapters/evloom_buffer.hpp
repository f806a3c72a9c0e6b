#pragma once

#include "worker/harness.hpp"

#include <evloom/net/buffer.hpp>
#include <evloom/net/transport.hpp>

#include <array>
#include <span>
#include <string_view>

namespace bench {

class EvloomBuffer {
public:
    std::size_t size() const { return raw_.size(); }
    void add(std::string_view bytes) { raw_.append(bytes); }
    void prepend(std::string_view bytes) { raw_.prepend(bytes); }
    void take_all(EvloomBuffer& from) { raw_.splice_back(from.raw_); }
    void take(EvloomBuffer& from, std::size_t count) { raw_.splice(from.raw_, count); }
    void drain(std::size_t count) { raw_.drain(count); }
    void read_from(int fd) { evloom::net::read_some(fd, raw_); }
    void write_to(int fd) { evloom::net::write_some(fd, raw_); }
    const char* pull_up() { return raw_.pull_up().data(); }
    std::size_t remove(std::span<char> to) { return raw_.read(to); }
    std::size_t copy_out(std::span<char> to) { return raw_.copy(to); }
    std::size_t search(std::string_view needle) { return raw_.find(needle); }
    std::size_t read_line() { return raw_.read_line().value_or("").size(); }

    void write_directly(std::string_view bytes) {
        raw_.commit(bytes.copy(raw_.reserve(bytes.size()).data(), bytes.size()));
    }

    void add_reference(std::string_view bytes, Tally& returned) {
        raw_.append_borrowed(bytes, [&returned] { returned.add(); });
    }

    template <std::size_t most>
    std::size_t peek() {
        // Kept, since making it would zero it, which libevent's array is spared.
        static std::array<std::string_view, most> pieces;
        return raw_.peek(pieces);
    }

private:
    evloom::net::Buffer raw_;
};

} // namespace bench
