#pragma once

// Look-ups and connecting by name for tasks. Link libevloom_dns.

#include <evloom/awaitables.hpp>
#include <evloom/net/connection.hpp>
#include <evloom/net/dns.hpp>

namespace evloom::net {
namespace detail {

/// `Ask` starts a Query with the handler that it is given.
template <typename Record, typename Ask>
class [[nodiscard]] Resolving : public std::suspend_always {
public:
    explicit Resolving(Ask ask) : ask_{std::move(ask)} {}

    void await_suspend(Continuation task) {
        query_ = ask_([this, task](Answer<Record> answer) {
            answer_ = std::move(answer);
            task.resume();
        });
    }

    Result<std::vector<Record>> await_resume() {
        if (answer_.error) {
            return answer_.error;
        }
        return std::move(answer_.records);
    }

private:
    Ask ask_;
    Answer<Record> answer_;
    Query query_;
};

template <typename Record, typename Ask>
Resolving<Record, Ask> resolving(Ask ask) {
    return Resolving<Record, Ask>{std::move(ask)};
}

} // namespace detail

// Each of these four awaits the Resolver's function, and gives a Result with at least one record.

inline auto resolve(Resolver& resolver, std::string_view host, Port port,
                    const QueryOptions& options = {}) {
    return detail::resolving<Address>([=, &resolver, name = std::string{host}](auto handler) {
        return resolver.addresses(name, port, std::move(handler), options);
    });
}

inline auto resolve_reverse(Resolver& resolver, const Address& address,
                            const QueryOptions& options = {}) {
    return detail::resolving<std::string>([=, &resolver](auto handler) {
        return resolver.reverse(address, std::move(handler), options);
    });
}

inline auto resolve_srv(Resolver& resolver, std::string_view name,
                        const QueryOptions& options = {}) {
    return detail::resolving<SrvRecord>([=, &resolver, name = std::string{name}](auto handler) {
        return resolver.srv(name, std::move(handler), options);
    });
}

inline auto resolve_txt(Resolver& resolver, std::string_view name,
                        const QueryOptions& options = {}) {
    return detail::resolving<TxtRecord>([=, &resolver, name = std::string{name}](auto handler) {
        return resolver.txt(name, std::move(handler), options);
    });
}

/// Gives a connection to the first of the host's addresses to answer.
inline Task<Result<Connection>> connect(Resolver& resolver, std::string host, Port port,
                                        StreamOptions options = {}) {
    Loop& loop = co_await current_loop();
    co_return co_await connect(connect(loop, resolver, host, port), options);
}

} // namespace evloom::net
