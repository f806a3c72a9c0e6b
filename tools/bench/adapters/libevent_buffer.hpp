#pragma once

#include "worker/harness.hpp"

#include <event2/buffer.h>

#include <array>
#include <cstdlib>
#include <span>
#include <string_view>

namespace bench {

class LibeventBuffer {
public:
    LibeventBuffer() = default;
    LibeventBuffer(const LibeventBuffer&) = delete;
    LibeventBuffer& operator=(const LibeventBuffer&) = delete;
    ~LibeventBuffer() { evbuffer_free(raw_); }

    std::size_t size() const { return evbuffer_get_length(raw_); }
    void add(std::string_view bytes) { evbuffer_add(raw_, bytes.data(), bytes.size()); }
    void prepend(std::string_view bytes) { evbuffer_prepend(raw_, bytes.data(), bytes.size()); }
    void print(const char* name, int value) {
        evbuffer_add_printf(raw_, "%s: %d\r\n", name, value);
    }
    void take_all(LibeventBuffer& from) { evbuffer_add_buffer(raw_, from.raw_); }
    void take(LibeventBuffer& from, std::size_t count) {
        evbuffer_remove_buffer(from.raw_, raw_, count);
    }
    void drain(std::size_t count) { evbuffer_drain(raw_, count); }
    void read_from(int fd) { evbuffer_read(raw_, fd, -1); }
    void write_to(int fd) { evbuffer_write(raw_, fd); }
    const char* pull_up() { return reinterpret_cast<const char*>(evbuffer_pullup(raw_, -1)); }

    void write_directly(std::string_view bytes) {
        evbuffer_iovec room{};
        evbuffer_reserve_space(raw_, std::ssize(bytes), &room, 1);
        room.iov_len = bytes.copy(static_cast<char*>(room.iov_base), bytes.size());
        evbuffer_commit_space(raw_, &room, 1);
    }

    void add_reference(std::string_view bytes, Tally& returned) {
        const auto cleanup = [](const void*, std::size_t, void* tally) {
            static_cast<Tally*>(tally)->add();
        };
        evbuffer_add_reference(raw_, bytes.data(), bytes.size(), cleanup, &returned);
    }

    std::size_t remove(std::span<char> to) {
        return static_cast<std::size_t>(evbuffer_remove(raw_, to.data(), to.size()));
    }

    std::size_t copy_out(std::span<char> to) {
        return static_cast<std::size_t>(evbuffer_copyout(raw_, to.data(), to.size()));
    }

    template <std::size_t most>
    std::size_t peek() {
        std::array<evbuffer_iovec, most> pieces;
        return static_cast<std::size_t>(evbuffer_peek(raw_, -1, nullptr, pieces.data(), most));
    }

    std::size_t search(std::string_view needle) {
        return static_cast<std::size_t>(
            evbuffer_search(raw_, needle.data(), needle.size(), nullptr).pos);
    }

    std::size_t read_line() {
        std::size_t length = 0;
        std::free(evbuffer_readln(raw_, &length, EVBUFFER_EOL_CRLF));
        return length;
    }

private:
    evbuffer* raw_ = evbuffer_new();
};

} // namespace bench
