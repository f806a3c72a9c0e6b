#include <evloom/net/dns.hpp>

namespace evloom::net {
namespace {

class NameConnector final : public Connector {
public:
    NameConnector(Loop& loop, Resolver& resolver, std::string_view host, Port port,
                  const ConnectOptions& options)
        : Connector{loop, options},
          query_{resolver.addresses(
              host, port,
              [this](const Answer<Address>& answer) {
                  add(answer.records);
                  finish(answer.error);
              },
              {.on_early = [this](std::span<const Address> addresses) { add(addresses); }})} {}

    Outcome establish() override {
        const Outcome outcome = Connector::establish();
        if (outcome.status != Outcome::blocked) {
            query_.cancel();
        }
        return outcome;
    }

private:
    Query query_;
};

} // namespace

std::unique_ptr<Transport> connect(Loop& loop, Resolver& resolver, std::string_view host, Port port,
                                   const ConnectOptions& options) {
    return std::make_unique<NameConnector>(loop, resolver, host, port, options);
}

} // namespace evloom::net
