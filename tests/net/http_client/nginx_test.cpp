#include "tests/net/http_client/calling.hpp"
#include "tests/support/nginx.hpp"

#include <fcntl.h>

namespace evloom::net::http {
namespace {

class HttpClientWithNginx : public HttpClient {
protected:
    HttpClientWithNginx() {
        hosts = folder.write("hosts", "127.0.0.1 localhost other.test\n");
        use({.tls = TlsClient{{.trust = nginx.certificate()}}});
    }

    test::TempFolder folder;
    test::Nginx nginx{R"(
        location /small { client_max_body_size 1k; }
        location /moved { return 302 /hello; }
        location /unframed/ { alias files/; ssi on; ssi_types *; chunked_transfer_encoding off; }
    )"};
};

TEST_F(HttpClientWithNginx, PutsAndGetsOnOneConnectionOfEachKind) {
    const std::string content = pattern(300 * kib);
    const std::pair<std::string, Address> ways[] = {
        {nginx.url(""), {}},
        {nginx.tls_url(""), {}},
        {" HTTPS://LocalHost:" + std::to_string(nginx.tls_port()), {}},
        {"http://any.test", Address::local(nginx.socket_path())},
    };
    for (const auto& way : ways) {
        SCOPED_TRACE(way.first);
        const auto call = [&](const char* method, const char* path,
                              std::string body = {}) -> Asked& {
            ClientRequest request{method, way.first + path, std::move(body)};
            request.via = way.second;
            request.headers.add("Expect", "100-continue");
            return fetch(std::move(request));
        };
        EXPECT_EQ(call("PUT", "/a file", content).text(), "201 ");
        EXPECT_TRUE(call("GET", "/a file").reply.body == content);
        EXPECT_TRUE(call("GET", "/chunked/a file").reply.body == content);
        EXPECT_EQ(call("HEAD", "/a file").reply.headers.get("content-length"), "307200");
        EXPECT_EQ(call("DELETE", "/a file").text(), "204 ");
        EXPECT_EQ(call("GET", "/a file").reply.reason, "Not Found");
        EXPECT_TRUE(call("GET", "/connection").reply.body.ends_with(" 7"));
        EXPECT_EQ(call("PUT", "/small", content).reply.status, 413);
        nginx.write("b", content);
        EXPECT_TRUE(call("GET", "/unframed/b").reply.body == content);
    }
}

TEST_F(HttpClientWithNginx, UploadsAFile) {
    const std::string content = pattern(mib);
    Buffer file;
    file.append_file(Descriptor{::open(folder.write("a", content).c_str(), O_RDONLY | O_CLOEXEC)});
    Asked& asked = ask(streamed(nginx.url("/a"), file.size()));
    asked.call.write(file);
    asked.call.end();
    EXPECT_EQ(await(asked).text(), "201 ");
    EXPECT_TRUE(fetch({"GET", nginx.url("/a")}).reply.body == content);
}

TEST_F(HttpClientWithNginx, VerifiesCertificates) {
    EXPECT_EQ(fetch({"GET", nginx.tls_url("/hello")}).text(), "200 hello\n");
    EXPECT_EQ(fetch({"GET", "https://other.test:" + std::to_string(nginx.tls_port())}).error,
              TlsError::wrong_host);
    use({});
    EXPECT_EQ(fetch({"GET", nginx.tls_url("/hello")}).error, TlsError::unknown_issuer);
}

TEST_F(HttpClientWithNginx, ServesTasks) {
    const std::string content = pattern(2 * mib);
    const auto task = [&]() -> Task<> {
        EXPECT_EQ((co_await client->get(nginx.url("/hello")))->body, "hello\n");
        EXPECT_EQ((co_await client->send({"PUT", nginx.url("/a"), "a"}))->status, 201);

        Transfer upload{*client, streamed(nginx.tls_url("/b"))};
        for (std::size_t at = 0; at < content.size(); at += 100 * kib) {
            (co_await upload.write(std::string_view{content}.substr(at, 100 * kib))).value();
        }
        upload.end();
        EXPECT_EQ((co_await upload.head())->status, 201);

        Transfer download{*client, {"GET", nginx.tls_url("/chunked/b")}};
        Buffer data;
        while (co_await download.read(data, 10 * kib)) {
        }
        EXPECT_TRUE(data.to_string() == content);
    };
    run_task(task);
}

#ifdef FETCH_EXAMPLE
TEST_F(HttpClientWithNginx, TheExampleFollowsARedirectAndReportsFailure) {
    const test::Outcome moved = test::run_program({{FETCH_EXAMPLE, nginx.url("/moved")}});
    EXPECT_TRUE(moved.status == 0 && moved.out == "hello\n") << moved;
    const test::Outcome missing = test::run_program({{FETCH_EXAMPLE, nginx.url("/missing")}});
    EXPECT_TRUE(missing.status == 1 && missing.err.ends_with("404 Not Found\n")) << missing;
}
#endif

} // namespace
} // namespace evloom::net::http
