#include "net/http/syntax.hpp"
#include "net/http_client/call_state.hpp"

#include <evloom/loop.hpp>

namespace evloom::net::http::calling {
namespace {

ClientOptions checked(ClientOptions options) {
    if (options.connections_per_origin == 0) {
        throw std::invalid_argument{"evloom: connections_per_origin must be at least 1"};
    }
    if (!wire::is_field_value(options.user_agent)) {
        throw std::invalid_argument{"evloom: the user agent holds a control character"};
    }
    return options;
}

} // namespace

Pool::Pool(Loop& loop, ClientOptions options)
    : options_{checked(std::move(options))}, resolver_{loop, options_.resolver},
      idle_check_{loop, [this] { expire_idle(); }, [this] { close_idle(); }},
      expiry_{loop, [this] { expire_idle(); }}, shortage_{loop, [this] { renew_ration(); }},
      fork_watcher_{loop, [this] { on_fork(); }} {
    fork_watcher_.set_keeps_loop_alive(false);
    fork_watcher_.start();
    idle_check_.set_priority(Watcher::lowest_priority);
    expiry_.set_keeps_loop_alive(false);
}

// The Loop object may have moved since the constructor saw it.
Loop& Pool::loop() const {
    return idle_check_.loop();
}

void Pool::add_call(CallState& call) noexcept {
    calls_.push_back(call);
    if (shut_down_) {
        call.cancel();
    }
}

// Each call finds out for itself whether it is the parent's.
void Pool::on_fork() noexcept {
    for (CallState& call : calls_) {
        call.schedule();
    }
    close_idle();
}

void Pool::shut_down() noexcept {
    shut_down_ = true;
    for (CallState& call : calls_) {
        call.cancel();
    }
    close_idle();
}

std::shared_ptr<Origin> Pool::origin_of(const Url& url, const Address& via) {
    Endpoint endpoint{url.port, url.secure, url.host,
                      via.family() == Address::Family::none ? std::string{} : via.to_string()};
    if (const auto found = origins_.find(endpoint); found != origins_.end()) {
        return found->shared_from_this();
    }
    auto origin = std::make_shared<Origin>();
    origin->endpoint = std::move(endpoint);
    origin->via = via;
    origin->authority = url.authority();
    origins_.insert(*origin);
    return origin;
}

std::unique_ptr<ClientConnection> Pool::take(Origin& origin, bool replayable, bool fresh) {
    while (!origin.idle.empty()) {
        std::unique_ptr<ClientConnection> connection = remove(origin.idle.back());
        if (!fresh && is_usable(*connection, replayable)) {
            connection->paused_since.reset();
            return connection;
        }
    }
    if (origin.connections >= options_.connections_per_origin) {
        return nullptr;
    }
    if (shortage_.active()) {
        if (ration_ == 0) {
            return nullptr;
        }
        --ration_;
    }
    return open(origin);
}

void Pool::note_shortage(const Origin& origin) {
    constexpr std::chrono::milliseconds interval{10};
    if (origin.idle.empty() && !idle_.empty()) {
        close(idle_.front());
    }
    ration_ = 0;
    next_ration_ = 1;
    if (!shortage_.active()) {
        shortage_.start(interval, interval);
    }
}

// The ration doubles while no attempt fails, and the shortage is over once some of it is left.
void Pool::renew_ration() noexcept {
    if (ration_ > 0) {
        shortage_.stop();
    }
    ration_ = std::exchange(next_ration_, next_ration_ * 2);
    for (Origin& origin : origins_) {
        origin.wake_first();
    }
}

bool Pool::is_usable(ClientConnection& connection, bool replayable) const {
    if (!connection.reusable()) {
        return false;
    }
    if (!connection.paused_since) {
        return replayable || connection.is_quiet();
    }
    // The loop may not have run for long, and then the expiry has had no chance.
    loop().update_now();
    const Duration limit = options_.idle_timeout.value();
    return (limit <= Duration::zero() || loop().now() - *connection.paused_since < limit) &&
           connection.is_quiet();
}

std::unique_ptr<ClientConnection> Pool::open(Origin& origin) {
    const Endpoint& to = origin.endpoint;
    std::unique_ptr<Transport> transport =
        options_.dial ? options_.dial(loop(), to.host, to.port) : nullptr;
    if (!transport) {
        const std::optional<Address> address =
            to.via.empty() ? Address::numeric(to.host, to.port) : origin.via;
        transport = address ? connect(loop(), *address, options_.connect)
                            : connect(loop(), resolver_, to.host, to.port, options_.connect);
    }
    if (to.secure) {
        // Only now, since reading the system's certificates takes long.
        const TlsClient& tls = options_.tls ? *options_.tls : options_.tls.emplace();
        const std::string without_zone = to.host.substr(0, to.host.find('%'));
        transport = tls.connect(loop(), std::move(transport), without_zone, to.port);
    }
    using Truncation = GuardLayer::Truncation;
    transport = std::make_unique<GuardLayer>(std::move(transport), options_.allow_tls_truncation
                                                                       ? Truncation::end
                                                                       : Truncation::failure);
    // The calls limit both bodies themselves. A stream that counts as congested may stop reading,
    // and a server that answers while it reads would then wait for ever.
    Stream stream{loop(),
                  std::move(transport),
                  {.write_high = Buffer::npos,
                   .output_limit = Buffer::npos,
                   .connect_timeout = options_.connect_timeout}};
    return std::make_unique<ClientConnection>(*this, origin, std::move(stream));
}

void Pool::give_back(std::unique_ptr<ClientConnection> connection) noexcept {
    if (!connection->reusable()) {
        return;
    }
    connection->reused = true;
    connection->call = nullptr;
    connection->origin().idle.push_back(*connection);
    connection->origin().wake_first();
    idle_.push_back(*connection.release());
    if (++idle_count_ > options_.idle_connections) {
        close(idle_.front());
    }
    idle_check_.schedule();
}

void Pool::close_idle() noexcept {
    while (!idle_.empty()) {
        close(idle_.front());
    }
    expiry_.stop();
}

std::unique_ptr<ClientConnection> Pool::remove(ClientConnection& connection) noexcept {
    connection.ListHook<InOrigin>::unlink();
    connection.ListHook<InPool>::unlink();
    --idle_count_;
    return std::unique_ptr<ClientConnection>{&connection};
}

void Pool::expire_idle() {
    const TimePoint now = loop().now();
    for (auto connection = idle_.rbegin(); connection != idle_.rend() && !connection->paused_since;
         ++connection) {
        connection->paused_since = now;
        connection->stream().pause_reading();
    }
    const Duration limit = options_.idle_timeout.value();
    while (limit > Duration::zero() && !idle_.empty() && !expiry_.active()) {
        const Duration age = now - idle_.front().paused_since.value_or(now);
        age >= limit ? close(idle_.front()) : expiry_.postpone(limit - age);
    }
}

} // namespace evloom::net::http::calling
