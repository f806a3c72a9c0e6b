#include "compat/libevent/http/pages.hpp"

#include "compat/libevent/common/log.hpp"
#include "compat/libevent/http/connection.hpp"
#include "compat/libevent/http/escaping.hpp"

namespace evloom::libevent::http {
namespace {

/// Replies with what `make` returns, in place of the program's own headers, and closes.
template <typename Make>
void send_page(evhttp_request& request, int status, const char* reason, Make make) {
    if (request.major == 0 || request.minor == 0) {
        request.major = request.minor = 1;
    }
    evhttp_clear_headers(request.output_headers);
    evbuffer page;
    const bool made = or_else(false, [&] {
        add_pair(*request.output_headers, "Content-Type", "text/html");
        add_pair(*request.output_headers, "Connection", "close");
        page.bytes.append(make());
        return true;
    });
    if (made || request.evcon == nullptr) {
        evhttp_send_reply(&request, status, reason, &page);
    } else {
        request.evcon->free();
    }
}

} // namespace

// libevent knows the statuses of RFC 2068, and has 306 for 307.
std::string_view phrase_for(int status) noexcept {
    switch (status) {
    case 306:
        return "Temporary Redirect";
    case 408:
        return "Request Time-out";
    case 413:
        return "Request Entity Too Large";
    case 414:
        return "Request-URI Too Large";
    case 416:
        return "Requested range not satisfiable";
    case 504:
        return "Gateway Time-out";
    case 505:
        return "HTTP Version not supported";
    default:
        break;
    }
    static constexpr std::array<std::pair<int, std::string_view>, 5> classes{
        {{101, "Informational"},
         {206, "Success"},
         {306, "Redirection"},
         {417, "Client Error"},
         {505, "Server Error"}}};
    if (status < 100 || status >= 600) {
        return "Unknown Status Class";
    }
    const auto& [last_known, name] = classes[status / 100 - 1];
    return status <= last_known ? net::http::reason_phrase(status) : name;
}

void send_not_found(evhttp_request& request) {
    send_page(request, HTTP_NOTFOUND, nullptr, [&] {
        return "<html><head><title>404 Not Found</title></head><body><h1>Not Found</h1>"
               "<p>The requested URL " +
               html_escaped(request.uri) + " was not found on this server.</p></body></html>\n";
    });
}

} // namespace evloom::libevent::http

void evhttp_send_error(evhttp_request* req, int error, const char* reason) {
    using namespace evloom::libevent::http;
    send_page(*req, error, reason, [&] {
        const std::pmr::string words = html_escaped(reason != nullptr ? reason : phrase_for(error));
        return new_string("<HTML><HEAD>\n<TITLE>").append(std::to_string(error)) + " " + words +
               "</TITLE>\n</HEAD><BODY>\n<H1>" + words + "</H1>\n</BODY></HTML>\n";
    });
}
