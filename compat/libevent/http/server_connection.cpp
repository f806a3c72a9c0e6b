// How a server reads its requests, and takes them in turn.

#include "compat/libevent/http/server_connection.hpp"

#include "compat/libevent/bufferevent/bufferevent.hpp"
#include "compat/libevent/common/log.hpp"
#include "compat/libevent/http/pages.hpp"
#include "compat/libevent/http/uri.hpp"
#include "net/http/syntax.hpp"

#include <cstring>
#include <utility>

namespace evloom::libevent::http {
namespace {

/// With this much in the output, the next request waits.
constexpr std::size_t congested_output = 64 * 1024;

/// libevent knows fewer causes than the native server.
int status_of_refusal(net::http::Error error) noexcept {
    const int status =
        error == net::http::Error::bad_chunk ? HTTP_ENTITYTOOLARGE : net::http::status_for(error);
    const bool known = status == HTTP_ENTITYTOOLARGE || status == HTTP_EXPECTATIONFAILED ||
                       status == HTTP_NOTIMPLEMENTED;
    return known ? status : HTTP_BADREQUEST;
}

bool is_for_proxy(const evhttp_uri& uri, evhttp& server) {
    return uri.scheme && uri.host && wire::is_http_scheme(uri.scheme.get()) &&
           server.find_host(uri.host.get()) == nullptr;
}

} // namespace

ServerConnection::ServerConnection(evhttp& server, Peer peer, bufferevent* supplied, int fd)
    : evhttp_connection{server.base, std::move(peer), supplied, fd}, server_{server},
      plain_{supplied == nullptr} {
    limits = server.limits;
    machine_.set_tolerance(wire::Tolerance::keep);
}

ServerConnection::Peer ServerConnection::peer_at(const sockaddr& address, socklen_t size) {
    std::array<char, NI_MAXHOST> name{};
    std::array<char, NI_MAXSERV> port{};
    const bool numeric = address.sa_family != AF_UNIX &&
                         ::getnameinfo(&address, size, name.data(), name.size(), port.data(),
                                       port.size(), NI_NUMERICHOST | NI_NUMERICSERV) == 0;
    Peer peer{copy_of(numeric ? name.data() : "localhost")};
    std::from_chars(port.data(), port.data() + port.size(), peer.port);
    return peer;
}

void ServerConnection::open(evhttp& server, Descriptor socket, const sockaddr& peer,
                            socklen_t size) {
    const std::weak_ptr<void> alive = server.lifetime;
    bufferevent* const supplied = server.make_stream != nullptr
                                      ? server.make_stream(server.base, server.make_stream_argument)
                                      : nullptr;
    auto* const made = or_else<ServerConnection*>(nullptr, [&] {
        return alive.expired()
                   ? nullptr
                   : new ServerConnection{server, peer_at(peer, size), supplied, socket.get()};
    });
    if (made == nullptr) {
        if (supplied != nullptr) {
            bufferevent_free(supplied);
        }
        return;
    }

    const Hold hold{*made};
    std::memcpy(&made->peer_address, &peer, std::min<std::size_t>(size, sizeof peer_address));
    if (timerisset(&server.timeout)) {
        made->set_timeout(&server.timeout);
    }
    if (supplied != nullptr) {
        bufferevent_disable(supplied, EV_WRITE);
    }
    const bool attached = supplied == nullptr || bufferevent_setfd(supplied, socket.get()) == 0;
    if (attached) {
        static_cast<void>(socket.release());
    }
    if (attached && !made->freed() &&
        or_else(false, [&] { return server.connections.insert(made).second; })) {
        made->start_reading();
    } else {
        made->free();
    }
}

ServerConnection* ServerConnection::of(const evhttp_request& request) noexcept {
    return request.evcon != nullptr && request.evcon->server() != nullptr
               ? static_cast<ServerConnection*>(request.evcon)
               : nullptr;
}

// Reading

void ServerConnection::input_arrived() {
    if (serving_) {
        return;
    }
    const auto raised = raise_flag(serving_);
    while (state_ == State::reading && serve_one() && may_go_on()) {
        behind_ = !output().empty();
        complete();
    }
    // Each turn would otherwise let in one more read, however little it has used. And whoever takes
    // the bufferevent over later is called only for bytes that are still to be read.
    const bool held = state_ == State::handling && machine_.reply_due();
    if (!freed() && state_ != State::reading && (held || input_piles_up())) {
        stop_receiving();
    }
}

// Returns whether a request has been handed over.
bool ServerConnection::serve_one() {
    const wire::Step step = or_else(wire::Step::close, [&] { return read_request(); });
    if (step == wire::Step::wait) {
        return false;
    }
    stop_reading();
    if (step == wire::Step::end) {
        dispatch();
    } else if (step == wire::Step::error && machine_.error() != net::http::Error::truncated) {
        refuse(machine_.error());
    } else if (output().empty()) {
        free();
    } else {
        state_ = State::closing;
    }
    return true;
}

// Gives `wait`, `end`, `error` or `close`.
wire::Step ServerConnection::read_request() {
    if (request_ == nullptr && input().empty() && !machine_.input_ended()) {
        return wire::Step::wait;
    }
    if (request_ == nullptr) {
        begin_request();
    }
    net::http::Error error = net::http::Error::none;
    while (error == net::http::Error::none) {
        machine_.limits() = limits.on_the_wire();
        if (lingering_) {
            machine_.limits().body = net::http::Limits::unlimited;
            evbuffer_drain(request_->input_buffer, net::Buffer::npos);
        }
        const wire::Step step = step_of(machine_, *stream().input, *request_);
        if (step == wire::Step::head) {
            error = take_head();
        } else if (step == wire::Step::upgrade) {
            // The program has not taken the bufferevent over, so libevent would speak HTTP again.
            const bool ended = machine_.input_ended();
            restart(machine_, wire::Tolerance::keep);
            if (ended) {
                machine_.end_input();
            }
        } else if (step == wire::Step::end && lingering_) {
            error = net::http::Error::body_too_large;
        } else if (step == wire::Step::end) {
            request_->count_trailers(machine_.trailers());
            handler_ = server_.find_handler(*request_);
            return step;
        } else if (step == wire::Step::wait && !lingering_ && !machine_.reading_head()) {
            const evbuffer::Batch batch{*stream().output};
            machine_.send_continue();
            if (!output().empty()) {
                start_writing();
            }
            return step;
        } else if (step != wire::Step::body) {
            return step;
        }
    }
    machine_.fail(error);
    return wire::Step::error;
}

void ServerConnection::begin_request() {
    request_ = new Request;
    request_->evcon = this;
    request_->flags = EVHTTP_REQ_OWN_CONNECTION;
    request_->kind = EVHTTP_REQUEST;
    request_->cb_arg = &server_;
    request_->remote_port = peer_port;
    replace(request_->remote_host, peer_name.get());
}

net::http::Error ServerConnection::take_head() {
    const wire::Head& head = machine_.head();
    Request& request = *request_;
    request.take_head(head, head.method.size() + head.target.size() + sizeof " HTTP/1.1");
    request.set_method(type_of_method(head.method));
    replace(request.uri, head.target);
    request.uri_elems = (request.method() == EVHTTP_REQ_CONNECT
                             ? evhttp_uri::parse_authority(head.target)
                             : evhttp_uri::parse(head.target, EVHTTP_URI_NONCONFORMANT))
                            .release();
    if (request.uri_elems == nullptr) {
        return net::http::Error::bad_target;
    }
    if (request.headers_size > limits.head) {
        return net::http::Error::head_too_large;
    }
    if (head.expectation == wire::Expectation::unknown && head.framing != wire::Framing::none) {
        return net::http::Error::unknown_expectation;
    }
    if (is_for_proxy(*request.uri_elems, server_)) {
        request.flags |= EVHTTP_PROXY_REQUEST;
    }
    lingering_ =
        server_.lingers && head.framing == wire::Framing::length && head.length > limits.body;
    return net::http::Error::none;
}

// Taking turns

void ServerConnection::dispatch() {
    state_ = State::handling;
    if ((request_->method() & server_.allowed_methods) == 0) {
        evhttp_send_error(request_, HTTP_NOTIMPLEMENTED, nullptr);
    } else if (handler_.function == nullptr) {
        send_not_found(*request_);
    } else {
        call_recorded(handler_.function, request_, handler_.argument);
    }
}

void ServerConnection::refuse(net::http::Error error) {
    state_ = State::handling;
    evhttp_send_error(request_, status_of_refusal(error), nullptr);
}

bool ServerConnection::may_go_on() const noexcept {
    if (freed() || state_ != State::sending || !owns_callbacks()) {
        return false;
    }
    return output().empty() ||
           (plain_ && !input().empty() && output().size() < congested_output &&
            machine_.keep_alive() && (request_ == nullptr || request_->on_complete_cb == nullptr));
}

void ServerConnection::output_sent() {
    behind_ = behind_ && !output().empty();
    if (state_ == State::handling && on_sent_ != nullptr) {
        call_recorded(on_sent_, this, on_sent_argument_);
    } else if (state_ == State::closing && output().empty()) {
        free();
    } else if (state_ == State::sending && output().empty() && !serving_) {
        complete();
        input_arrived();
    }
}

// As in libevent, the request goes even if the program has claimed it.
void ServerConnection::complete() {
    state_ = State::closing;
    if (Request* const request = std::exchange(request_, nullptr)) {
        const Request::Pin pin{*request};
        if (request->on_complete_cb != nullptr) {
            call_recorded(request->on_complete_cb, request, request->on_complete_cb_arg);
        }
        request->free();
    }
    if (freed() || !machine_.keep_alive()) {
        free();
        return;
    }
    state_ = State::reading;
    start_reading();
}

// Ending

void ServerConnection::stream_event(short what) {
    // A client that has only ended its data gets the rest. If it has left, writing fails.
    const bool reply_goes_on =
        (what & BEV_EVENT_READING) != 0 && state_ == State::sending && plain_;
    // The program does not expect to lose the connection of a request that it has not touched, and
    // its reply will run into the same trouble.
    const bool concerns_earlier_replies = (what & BEV_EVENT_WRITING) != 0 && behind_ &&
                                          state_ == State::handling && request_ != nullptr &&
                                          machine_.reply_due();
    if (what == (BEV_EVENT_READING | BEV_EVENT_EOF) && state_ == State::reading) {
        machine_.end_input();
        input_arrived();
    } else if (what != BEV_EVENT_CONNECTED && !reply_goes_on && !concerns_earlier_replies) {
        break_off();
    }
}

void ServerConnection::break_off() {
    if (state_ == State::handling && request_ != nullptr) {
        std::exchange(request_, nullptr)->evcon = nullptr;
    }
    free();
}

void ServerConnection::wind_up() {
    state_ = State::closing;
    server_.connections.erase(this);
    // libevent would have sent them before the program got the chance to end the connection.
    if (behind_) {
        const evbuffer::Batch batch{*stream().output};
        attempt([&] { return net::write_some(bufferevent_getfd(&stream()), output()); });
    }
    announce_close();
    if (request_ != nullptr) {
        std::exchange(request_, nullptr)->free_unless_owned();
    }
}

void ServerConnection::forget(Request& request) {
    if (request_ == &request) {
        request_ = nullptr;
    }
}

void ServerConnection::cancel(Request& request) {
    if (state_ == State::handling && machine_.reply_due()) {
        evhttp_send_error(&request, HTTP_BADREQUEST, nullptr);
    } else {
        free();
    }
}

} // namespace evloom::libevent::http
