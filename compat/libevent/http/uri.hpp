#pragma once

#include "compat/libevent/http/interface.hpp"
#include "compat/libevent/http/text.hpp"

/// A URI reference of RFC 3986. A part that is absent is null, and none is decoded.
struct evhttp_uri final : evloom::libevent::Hooked {
    using Text = evloom::libevent::http::Text;

    /// These give null for a malformed text, and throw std::bad_alloc.
    static std::unique_ptr<evhttp_uri> parse(std::string_view text, unsigned flags);
    /// For the target of CONNECT.
    static std::unique_ptr<evhttp_uri> parse_authority(std::string_view text);

    Text scheme;
    Text userinfo;
    Text host;
    Text path;
    Text query;
    Text fragment;
    int port = -1;
    unsigned flags = 0;
};
