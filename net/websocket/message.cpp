#include <evloom/net/websocket.hpp>

#include "net/websocket/utf8.hpp"

namespace evloom::net::websocket {

Message::Message(std::string_view bytes, Type type) {
    if (type == Type::text && !is_utf8(bytes)) {
        throw std::invalid_argument{"evloom: the text of a WebSocket message is not UTF-8"};
    }
    Buffer copy;
    std::ranges::copy(bytes, copy.reserve(bytes.size()).data());
    copy.commit_in_place(bytes.size());
    assign(copy, type);
}

Message::Message(const Message& other)
    : short_{other.short_}, short_size_{other.short_size_}, type_{other.type_} {
    if (other.long_) {
        long_.emplace().append_shared(*other.long_);
    }
}

void Message::assign(Buffer& bytes, Type type) {
    if (bytes.size() <= short_.size()) {
        bytes.read({make_short(bytes.size(), type), bytes.size()});
    } else {
        bytes.pull_up();
        long_ = std::move(bytes);
        type_ = type;
    }
}

} // namespace evloom::net::websocket
