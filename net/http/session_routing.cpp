// The part of Session that takes a request from its head, through the middleware, to its route.

#include "net/http/session.hpp"

namespace evloom::net::http::serving {

void Session::open_exchange() {
    if (exchange_->has_handles()) {
        exchange_.reset(new ExchangeState{exchange_->peer});
    }
    ExchangeState& state = *exchange_;
    wire::Head& head = machine_.head();
    state.method = head.method;
    state.target_text = head.target;
    state.version = head.version;
    // The head gets the last request's memory in return.
    std::swap(state.headers, head.headers);
    served_ = progressed_ = true;
    ++server_->log.counters.requests;
    // What follows CONNECT may be meant for the tunnel, and come from somebody else.
    if ((server_->full() && !stopping_) || state.method == "CONNECT") {
        machine_.stop();
    }
    const Error error = find_route();
    if (ConnectionLog* const log = begin_record()) [[unlikely]] {
        log->describe(state, chain_.route);
    }
    if (error != Error::none) {
        return refuse(error);
    }
    state.session = this;
    state.now = {.body_complete = head.framing == wire::Framing::none};
    state.trailers.clear();
    state.reply_headers.clear();
    call_next();
}

// Begins the chain, and returns why the request is to be refused, if it is.
Error Session::find_route() {
    ExchangeState& state = *exchange_;
    const wire::Head& head = machine_.head();
    const bool target_valid = state.target.parse(state.method, state.target_text);
    chain_ = {};
    if (!head.has_host && (head.version >= 11 || state.headers.contains("Host"))) {
        return Error::bad_host;
    }
    if (!target_valid) {
        return Error::bad_target;
    }
    if (head.expectation == wire::Expectation::unknown) {
        return Error::unknown_expectation;
    }
    if (routes_ != server_->routes) [[unlikely]] {
        routes_ = server_->routes;
    }
    const Router& router = routes_->router_for(state);
    const Route* const route = router.find(state.method, state.target.segments());
    chain_ = {&router, route};
    std::uint64_t& limit = machine_.limits().body = server_->options.limits.body;
    if (route == nullptr) {
        state.parameters = nullptr;
        return Error::none;
    }
    if (route->parameters && router.bypasses_route(state.method, state.target, *route)) {
        return Error::bad_target;
    }
    if (state.parameters != route->parameters) {
        state.parameters = route->parameters;
    }
    limit = route->options.body_limit.value_or(limit);
    return machine_.remaining() > limit ? Error::body_too_large : Error::none;
}

void Session::call_next() {
    while (chain_.position < routes_->middleware.size()) {
        const RouteTable::Middleware& middleware = routes_->middleware[chain_.position++];
        if (middleware.covers(*chain_.router, exchange_->target.path())) {
            return call(middleware.handler, Exchange{*exchange_});
        }
    }
    route_ = chain_.route;
    if (route_ == nullptr) {
        refuse_unrouted();
    } else if (exchange_->now.body_complete || route_->options.stream_body) {
        dispatch();
    }
}

// What follows a middleware finds the exchange as new, but for the reply's fields and what has been
// read of the body. The middleware's on_close is kept, since it may release something.
void Session::pass_on() {
    ExchangeState& state = *exchange_;
    ExchangeState::Progress& now = state.now;
    now.passed_on = false;
    if (now.stage != ExchangeState::Stage::unanswered) {
        return;
    }
    now.body_wanted = now.paused = now.data_due = now.end_due = false;
    ExchangeState::Handlers& handlers = state.handlers;
    if (handlers.close) {
        handlers.outer_closes.push_back(std::move(handlers.close));
    }
    // Destroying them may do anything, so that comes last.
    const ExchangeState::Handlers dropped{std::move(handlers.data), std::move(handlers.end),
                                          std::move(handlers.drain)};
    progressed_ = true;
    call_next();
}

void Session::dispatch() {
    call(std::exchange(route_, nullptr)->handler, Exchange{*exchange_});
}

void Session::refuse_unrouted() {
    ExchangeState& state = *exchange_;
    const std::string allow = chain_.router->allowed(state.target.segments());
    const std::span<const Field> added = state.reply_headers.fields();
    if (state.method == "OPTIONS" && (!allow.empty() || state.target_text == "*")) {
        send_page(204, {}, allow, added);
    } else if (allow.empty()) {
        send_page(404, "Nothing is served at this path", {}, added);
    } else {
        send_page(405, "This path takes " + allow, allow, added);
    }
    state.now.stage = ExchangeState::Stage::replied;
}

void Session::release_former_routes() noexcept {
    if (!open() && !pumping_) {
        routes_.reset();
    }
}

} // namespace evloom::net::http::serving
