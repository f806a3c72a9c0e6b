// Writes what a URL holds to standard output, as it arrives, and follows redirects:
//
//     http_fetch https://example.org/

#include <evloom/evloom.hpp>
#include <evloom/net/http_client.hpp>

#include <iostream>

namespace net = evloom::net;
namespace http = net::http;

namespace {

constexpr int most_redirects = 10;

evloom::Task<> print_body(http::Transfer& transfer) {
    net::Buffer data;
    for (;;) {
        const auto read = co_await transfer.read(data);
        if (read.error() == net::Error::end_of_data) {
            co_return;
        }
        // A Result throws its error when it is asked for a value that it lacks.
        if (!(std::cout << data.read_string(*read) << std::flush)) {
            throw std::runtime_error{"cannot write to standard output"};
        }
    }
}

evloom::Task<> fetch(http::Client& client, http::Url url) {
    for (int redirects = 0; redirects <= most_redirects; ++redirects) {
        http::Transfer transfer{client, {"GET", url.to_string()}};
        const http::ReplyHead head = *co_await transfer.head();
        if (head.ok()) {
            co_return co_await print_body(transfer);
        }
        const auto location = head.headers.get("Location");
        if (head.status / 100 != 3 || !location) {
            throw std::runtime_error{std::to_string(head.status) + ' ' + head.reason};
        }
        // A program that sends credentials drops them here, unless next.same_origin(url).
        const http::Url next = *url.resolve(*location);
        if (url.secure && !next.secure) {
            throw std::runtime_error{"a redirect leads from https to http"};
        }
        url = next;
    }
    throw std::runtime_error{"too many redirects"};
}

} // namespace

int main(int argc, char** argv) try {
    if (argc != 2) {
        std::cerr << "Usage: http_fetch URL\n";
        return 2;
    }
    auto loop = evloom::open_loop();
    http::Client client{loop};
    evloom::spawn(loop, fetch(client, *http::Url::parse(argv[1])));
    loop.run(); // returns when the task ends, although the client may keep its connection
} catch (const std::exception& error) {
    std::cerr << "http_fetch: " << error.what() << '\n';
    return 1;
}
