// The calls that take bytes out of an evbuffer.

#include "compat/libevent/buffer/evbuffer.hpp"
#include "compat/libevent/buffer/looking.hpp"
#include "compat/libevent/common/log.hpp"

#include <evloom/net/transport.hpp>

#include <algorithm>
#include <cerrno>
#include <climits>

using namespace evloom::libevent;

namespace {

/// The most that a call whose result is an int may move.
constexpr std::size_t most_at_once = INT_MAX;

} // namespace

int evbuffer_drain(evbuffer* buf, size_t len) {
    const evbuffer::Batch batch{*buf};
    if (buf->bytes.empty() || buf->frozen_front) {
        return buf->bytes.empty() ? 0 : -1;
    }
    buf->bytes.drain(len);
    return 0;
}

int evbuffer_remove(evbuffer* buf, void* data, size_t datlen) {
    const evbuffer::Batch batch{*buf};
    const ev_ssize_t count = copy_out(*buf, 0, data, std::min(datlen, most_at_once));
    if (count > 0) {
        buf->bytes.drain(static_cast<std::size_t>(count));
    }
    return static_cast<int>(count);
}

int evbuffer_remove_buffer(evbuffer* src, evbuffer* dst, size_t datlen) {
    evbuffer::Transfer transfer{*dst, *src};
    if (datlen == 0 || src == dst) {
        return 0;
    }
    if (dst->frozen_back || src->frozen_front) {
        return -1;
    }
    const std::size_t count = std::min({datlen, src->bytes.size(), most_at_once});
    if (count < src->bytes.size()) {
        return or_else(-1, [&] { return static_cast<int>(dst->bytes.splice(src->bytes, count)); });
    }
    // This is evbuffer_add_buffer(), in the order of its callbacks too.
    transfer.reverse();
    dst->bytes.splice_back(src->bytes);
    return static_cast<int>(count);
}

char* evbuffer_readln(evbuffer* buffer, size_t* n_read_out, evbuffer_eol_style eol_style) {
    const evbuffer::Hold hold{*buffer};
    if (n_read_out != nullptr) {
        *n_read_out = 0;
    }
    const auto line = buffer->frozen_front ? no_line : find_line(*buffer, 0, eol_style);
    if (line.terminator_length == 0) {
        return nullptr;
    }
    auto* text = static_cast<char*>(allocate(line.length + 1));
    if (text == nullptr || copy_out(*buffer, 0, text, line.length) < 0) {
        release(text);
        return nullptr;
    }
    text[line.length] = '\0';
    // The program's callbacks hear of the line and of its terminator in turn, as with libevent.
    const std::size_t first_part = buffer->has_callbacks() ? line.length : 0;
    if (first_part > 0) {
        evbuffer_drain(buffer, first_part);
    }
    evbuffer_drain(buffer, line.length + line.terminator_length - first_part);
    if (n_read_out != nullptr) {
        *n_read_out = line.length;
    }
    return text;
}

char* evbuffer_readline(evbuffer* buffer) {
    return evbuffer_readln(buffer, nullptr, EVBUFFER_EOL_ANY);
}

int evbuffer_write(evbuffer* buffer, evutil_socket_t fd) {
    return evbuffer_write_atmost(buffer, fd, -1);
}

int evbuffer_write_atmost(evbuffer* buffer, evutil_socket_t fd, ev_ssize_t howmuch) {
    using evloom::net::Outcome;
    const evbuffer::Batch batch{*buffer};
    const std::size_t limit =
        std::min({static_cast<std::size_t>(howmuch), buffer->bytes.size(), most_at_once});
    if (buffer->frozen_front || limit == 0) {
        return -1;
    }
    // Programs count on one call writing all that a file takes, however many segments that is.
    std::size_t written = 0;
    Outcome outcome;
    or_else(false, [&] {
        do {
            outcome = evloom::net::write_some(fd, buffer->bytes, limit - written);
            written += outcome.bytes;
        } while (outcome.status == Outcome::done && outcome.bytes > 0 && written < limit);
        if (outcome.status == Outcome::failed) {
            errno = errno_of(outcome.error);
        }
        return true;
    });
    // With sendfile, libevent does not take a full socket for a failure.
    const bool file_waits = outcome.status == Outcome::blocked && front_in_memory(*buffer).empty();
    return written > 0 || file_waits ? static_cast<int>(written) : -1;
}
