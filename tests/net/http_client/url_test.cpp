#include <evloom/net/http_url.hpp>

#include <gtest/gtest.h>

namespace evloom::net::http {
namespace {

using namespace std::string_literals;

std::string shown(const Result<Url>& url) {
    return url ? url->to_string() : url.error().message();
}

TEST(Url, IsReadAsPeopleTypeIt) {
    const std::pair<const char*, const char*> cases[] = {
        {"http://a.test", "http://a.test/"},
        {" \tHTTPS://A.Test:443/Path?Q=1#top\r\n", "https://a.test/Path?Q=1"},
        {"http://a.test:/", "http://a.test/"},
        {"http://a.test:0443?x", "http://a.test:443/?x"},
        {"http://a.test.#@b", "http://a.test./"},
        {"http://a.test/b@c:d", "http://a.test/b@c:d"},
        {"http://127.0.0.1:65535/a b/\xc3\xa9?\"\\", "http://127.0.0.1:65535/a%20b/%C3%A9?%22%5C"},
        {"http://a/100%?%2f%2", "http://a/100%25?%2f%252"},
        {"http://a/b/./c/../d?/../e", "http://a/b/d?/../e"},
        {"http://[::FFFF:1]", "http://[::ffff:1]/"},
        {"https://[::1]:80/a[]", "https://[::1]:80/a[]"},
        {"http://[fe80::1%25Eth0]/", "http://[fe80::1%25Eth0]/"},
        {"http://[fe80::1%lo]/", "http://[fe80::1%25lo]/"},
    };
    for (const auto& [typed, clean] : cases) {
        EXPECT_EQ(shown(Url::parse(typed)), clean);
    }
    EXPECT_EQ(Url::parse("http://[fe80::1%25lo]:81")->authority(), "[fe80::1]:81");
}

TEST(Url, IsRefusedWithTheCause) {
    using enum ClientError;
    const std::pair<std::string, ClientError> cases[] = {
        {"", url_scheme},
        {"a.test/", url_scheme},
        {"ftp://a.test/", url_scheme},
        {"http:/a.test/", url_scheme},
        {"http://", url_host},
        {"http://:80/", url_host},
        {"http://a b/", url_host},
        {"http://a..b/", url_host},
        {"http://a\\b/", url_host},
        {"http://::1/", url_host},
        {"http://[::1/", url_host},
        {"http://[::1]x/", url_host},
        {"http://[127.0.0.1]/", url_host},
        {"http://\xc3\xa9.test/", url_host},
        {"http://" + std::string(64, 'a'), url_host},
        {"http://a:0/", url_port},
        {"http://a:65536/", url_port},
        {"http://a:+80/", url_port},
        {"http://me:secret@a/", url_credentials},
        {"http://a/\r\nX: y", url_character},
        {"http://a/\0b"s, url_character},
        {"http://a/" + std::string(Url::max_length, 'a'), url_too_long},
    };
    for (const auto& [typed, cause] : cases) {
        EXPECT_EQ(Url::parse(typed).error(), cause) << typed.substr(0, 80);
    }
}

// Mostly from RFC 3986, 5.4.
TEST(Url, ResolvesReferences) {
    const Url base = *Url::parse("http://a/b/c/d;p?q");
    const std::pair<const char*, const char*> cases[] = {
        {"g", "http://a/b/c/g"},      {"./g/", "http://a/b/c/g/"},
        {"/g", "http://a/g"},         {"//g", "http://g/"},
        {"?y", "http://a/b/c/d;p?y"}, {"#s", "http://a/b/c/d;p?q"},
        {"", "http://a/b/c/d;p?q"},   {".", "http://a/b/c/"},
        {"..", "http://a/b/"},        {"../../../g", "http://a/g"},
        {"g/../h", "http://a/b/c/h"}, {"g?y/../x:z", "http://a/b/c/g?y/../x:z"},
        {"..g", "http://a/b/c/..g"},  {" HTTPS://x/./y ", "https://x/y"},
    };
    for (const auto& [reference, result] : cases) {
        EXPECT_EQ(shown(base.resolve(reference)), result) << reference;
    }
    EXPECT_EQ(base.resolve("file:///a").error(), ClientError::url_scheme);
    EXPECT_TRUE(base.same_origin(*base.resolve("//A:80/x")));
    EXPECT_FALSE(base.same_origin(*base.resolve("https://a:80/")));
}

} // namespace
} // namespace evloom::net::http
