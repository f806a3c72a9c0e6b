#pragma once

// What a machine makes of some bytes, as text that does not depend on how they were divided.

#include "net/http/client_machine.hpp"
#include "net/http/server_machine.hpp"

#include <span>
#include <string>

namespace evloom::test {

namespace http = net::http;

/// Plays the owner of a machine.
template <typename Machine>
class Transcript {
public:
    explicit Transcript(const http::Limits& limits, std::string_view method = "GET")
        : machine_{input_, output_, limits}, method_{method} {}

    void set_tolerance(net::http::wire::Tolerance tolerance) { machine_.set_tolerance(tolerance); }

    /// Feeds pieces of these sizes, over and over, and then the end of the data.
    std::string of(std::string_view bytes, std::span<const std::size_t> sizes) {
        run();
        for (std::size_t turn = 0; !bytes.empty(); ++turn) {
            const std::string_view piece = bytes.substr(0, sizes[turn % sizes.size()]);
            bytes.remove_prefix(piece.size());
            // Borrowed bytes are a segment of their own.
            input_.append_borrowed(piece);
            run();
        }
        machine_.end_input();
        run();
        return text_ + (upgraded_ ? "upgrade(" + input_.to_string() + ")" : "");
    }

    std::string sent() const { return output_.to_string(); }

private:
    using Step = http::wire::Step;
    static constexpr bool serves = std::is_same_v<Machine, http::wire::ServerMachine>;

    void run() {
        while (!over_ && take(machine_.next(body_))) {
        }
    }

    bool take(Step step) {
        switch (step) {
        case Step::wait:
            return false;
        case Step::interim:
        case Step::head:
            note_head();
            break;
        case Step::end:
            note_body();
            note_fields(machine_.trailers());
            text_ += "end ";
            break;
        case Step::error:
            note_body();
            text_ += "error(" + std::to_string(http::status_for(machine_.error())) + ") ";
            break;
        case Step::close:
        case Step::upgrade:
            over_ = true;
            upgraded_ = step == Step::upgrade;
            break;
        default:
            break;
        }
        act(step);
        return true;
    }

    void act(Step step) {
        if constexpr (serves) {
            http::wire::ReplyHead reply;
            const bool has_head = step == Step::head || step == Step::hold;
            const std::string_view target = has_head ? machine_.head().target : "";
            if (step == Step::error) {
                reply.status = http::status_for(machine_.error());
            } else if (target == "/upgrade") {
                reply.status = 101;
            }
            if (step == Step::hold || step == Step::error ||
                (step == Step::head && target == "/early")) {
                machine_.reply(reply, "ok");
            } else if (step == Step::head) {
                machine_.send_continue();
            }
        } else if (step == Step::hold || step == Step::end) {
            // At once, since a server that has answered unasked is not listened to.
            http::wire::RequestHead request;
            request.method = method_;
            request.length = 0;
            machine_.begin_request(request);
            machine_.end_request();
        }
    }

    void note_head() {
        const http::wire::Head& head = machine_.head();
        text_ += serves ? std::string{head.method} + ' ' + std::string{head.target}
                        : std::to_string(head.status) + ' ' + head.reason;
        text_ += ' ' + std::to_string(head.version) + ' ';
        note_fields(head.headers);
    }

    void note_fields(const http::Headers& headers) {
        for (const auto& [name, value] : headers) {
            text_.append("[").append(name).append("=").append(value).append("] ");
        }
    }

    void note_body() {
        if (!body_.empty()) {
            text_ += '<' + body_.read_string() + "> ";
        }
    }

    net::Buffer input_;
    net::Buffer output_;
    net::Buffer body_;
    Machine machine_;
    std::string_view method_;
    std::string text_;
    bool over_ = false;
    bool upgraded_ = false;
};

using ServerTranscript = Transcript<http::wire::ServerMachine>;
using ClientTranscript = Transcript<http::wire::ClientMachine>;

} // namespace evloom::test
