// Gives each input to evhttp's functions for URIs, queries and escapes.

#include "compat/libevent/http/uri.hpp"

#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace evloom::libevent::http {
namespace {

using Uri = std::unique_ptr<evhttp_uri>;

void ensure(bool holds, const char* promise) {
    if (!holds) {
        throw std::logic_error{promise};
    }
}

bool same(const Text& a, const Text& b) {
    return a && b ? std::strcmp(a.get(), b.get()) == 0 : !a && !b;
}

bool same(const evhttp_uri& a, const evhttp_uri& b) {
    return same(a.scheme, b.scheme) && same(a.userinfo, b.userinfo) && same(a.host, b.host) &&
           a.port == b.port && same(a.path, b.path) && same(a.query, b.query) &&
           same(a.fragment, b.fragment);
}

void try_uri(const std::string& text, unsigned flags) {
    const Uri uri{evhttp_uri_parse_with_flags(text.c_str(), flags)};
    if (!uri) {
        return;
    }
    std::string joined(text.size() + 1, '\0');
    ensure(evhttp_uri_join(uri.get(), joined.data(), joined.size()) != nullptr,
           "a URI joins into no more than it came from");
    const Uri again{evhttp_uri_parse_with_flags(joined.c_str(), EVHTTP_URI_NONCONFORMANT)};
    ensure(again && same(*uri, *again), "a URI reads what it prints, also when it is lax");

    evhttp_uri built;
    built.flags = flags;
    ensure((evhttp_uri_set_scheme(&built, uri->scheme.get()) |
            evhttp_uri_set_userinfo(&built, uri->userinfo.get()) |
            evhttp_uri_set_host(&built, uri->host.get()) | evhttp_uri_set_port(&built, uri->port) |
            evhttp_uri_set_path(&built, uri->path.get()) |
            evhttp_uri_set_query(&built, uri->query.get()) |
            evhttp_uri_set_fragment(&built, uri->fragment.get())) == 0,
           "what was parsed can be set");
}

void try_authority(const std::string& text) {
    const Uri alone = evhttp_uri::parse_authority(text.substr(0, text.find('\0')));
    const Uri within{evhttp_uri_parse_with_flags(("//" + text).c_str(), EVHTTP_URI_NONCONFORMANT)};
    ensure(alone && within ? same(alone->host, within->host) && alone->port == within->port
                           : !alone && !within,
           "CONNECT's target is an authority");
}

void try_escapes(const std::string& text) {
    for (const int plus : {0, 1}) {
        const Text encoded{evhttp_uriencode(text.data(), std::ssize(text), plus)};
        std::size_t size = 0;
        const Text decoded{evhttp_uridecode(encoded.get(), plus, &size)};
        ensure(std::string_view{decoded.get(), size} == text, "decoding undoes encoding");
        const Text direct{evhttp_uridecode(text.c_str(), plus, &size)};
        ensure(size <= text.size() && direct.get()[size] == '\0', "decoding adds nothing");
    }
    const Text old{evhttp_decode_uri(text.c_str())};
    const Text html{evhttp_htmlescape(text.c_str())};
    ensure(std::strpbrk(html.get(), "<>\"'") == nullptr, "escaped text has no markup");
}

void try_query(const std::string& text) {
    evkeyvalq arguments{};
    for (const auto parse : {evhttp_parse_query, evhttp_parse_query_str}) {
        ensure(parse(text.c_str(), &arguments) == 0 || arguments.tqh_first == nullptr,
               "a malformed query leaves nothing");
        evhttp_clear_headers(&arguments);
    }
    const Text encoded{evhttp_uriencode(text.c_str(), -1, 1)};
    evhttp_parse_query_str(("a=&key=" + std::string{encoded.get()} + "&z=").c_str(), &arguments);
    ensure(std::strcmp(evhttp_find_header(&arguments, "key"), text.c_str()) == 0,
           "an encoded value stays one value");
    evhttp_clear_headers(&arguments);
}

} // namespace
} // namespace evloom::libevent::http

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    using namespace evloom::libevent::http;
    const std::string text{data, data + size};
    try_uri(text, 0);
    try_uri(text, EVHTTP_URI_NONCONFORMANT);
    try_authority(text);
    try_escapes(text);
    try_query(text);
    return 0;
}
