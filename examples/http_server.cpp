// Greets HTTP clients on 127.0.0.1 until SIGINT or SIGTERM. The watchers are in tcp_server.hpp;
// this file holds just enough HTTP for browsers, curl and wrk.
//
//     http_server [--port PORT]    8080 by default; 0 picks a free one

#include "tcp_server.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <csignal>
#include <optional>
#include <string_view>
#include <vector>

namespace {

constexpr std::size_t longest_head = 64 * 1024;
constexpr auto nowhere = std::string_view::npos;

/// The length of the first request's head with its empty line, or `nowhere` if it is incomplete.
std::size_t head_length(std::string_view input) {
    for (auto end = input.find('\n'); end != nowhere; end = input.find('\n', end + 1)) {
        for (const std::string_view empty_line : {"\n\r\n", "\n\n"}) {
            if (input.substr(end).starts_with(empty_line)) {
                return end + empty_line.size();
            }
        }
    }
    return nowhere;
}

/// In lower case and without blanks, so that headers can be compared as they are.
std::string normalised(std::string_view head) {
    std::string text;
    for (const unsigned char letter : head) {
        if (letter != ' ' && letter != '\t' && letter != '\r') {
            text += static_cast<char>(std::tolower(letter));
        }
    }
    return text;
}

bool refuse(std::string& output, std::string_view status) {
    output.append("HTTP/1.1 ").append(status);
    output.append("\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    return false;
}

/// Returns whether another request may follow.
bool answer(std::string_view head, std::string& output) {
    const bool wants_body = head.starts_with("GET ");
    if (!wants_body && !head.starts_with("HEAD ")) {
        return refuse(output, "501 Not Implemented");
    }
    const std::string text = normalised(head);
    const std::string_view lines = text;
    const auto header = [&](std::string_view start) {
        const std::string_view rest = lines.substr(std::min(lines.find(start), lines.size()));
        return rest.substr(0, rest.find('\n', 1));
    };
    // A body is not parsed, and so nothing after it can be taken for a request.
    const bool keep_open = lines.substr(0, lines.find('\n')).ends_with("http/1.1") &&
                           header("\nconnection:").find("close") == nowhere &&
                           header("\ncontent-length:").empty() &&
                           header("\ntransfer-encoding:").empty();

    output += "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 14\r\n";
    output += keep_open ? "\r\n" : "Connection: close\r\n\r\n";
    output += wants_body ? "Hello, world!\n" : "";
    return keep_open;
}

bool speak_http(std::string& input, std::string& output) {
    std::string_view rest = input;
    while (true) {
        rest.remove_prefix(std::min(rest.find_first_not_of("\r\n"), rest.size()));
        const std::size_t length = head_length(rest);
        if (std::min(length, rest.size()) > longest_head) {
            return refuse(output, "431 Request Header Fields Too Large");
        }
        if (length == nowhere) {
            input.erase(0, input.size() - rest.size());
            return true;
        }
        if (!answer(rest.substr(0, length), output)) {
            return false;
        }
        rest.remove_prefix(length);
    }
}

std::optional<std::uint16_t> port_from(const std::vector<std::string_view>& arguments) {
    if (arguments.empty()) {
        return 8080;
    }
    std::string_view digits;
    if (arguments.size() == 2 && arguments[0] == "--port") {
        digits = arguments[1];
    } else if (arguments.size() == 1 && arguments[0].starts_with("--port=")) {
        digits = arguments[0].substr(arguments[0].find('=') + 1);
    }
    std::uint16_t port = 0;
    const char* end = digits.data() + digits.size();
    const auto parsed = std::from_chars(digits.data(), end, port);
    return parsed.ec == std::errc{} && parsed.ptr == end ? std::optional{port} : std::nullopt;
}

} // namespace

int main(int argc, char** argv) try {
    const auto port = port_from({argv + 1, argv + argc});
    if (!port) {
        std::cerr << "usage: http_server [--port PORT], with PORT from 0 (any) to 65535\n";
        return 2;
    }
    std::signal(SIGPIPE, SIG_IGN);

    auto loop = evloom::open_loop();
    example::TcpServer server{loop, *port, speak_http};
    evloom::Signal interrupt{loop, [&] { loop.stop(); }};
    evloom::Signal terminate{loop, [&] { loop.stop(); }};
    interrupt.start(SIGINT);
    terminate.start(SIGTERM);

    std::cout << "serving with " << loop.backend_name() << " at http://127.0.0.1:" << server.port()
              << "/" << std::endl;
    loop.run();
} catch (const std::exception& error) {
    std::cerr << "http_server: " << error.what() << '\n';
    return 1;
}
