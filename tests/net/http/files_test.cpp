// Files as replies: their types, conditions and ranges.

#include "tests/net/http/server_fixture.hpp"
#include "tests/support/process.hpp"
#include "tests/support/temp_folder.hpp"

#include <filesystem>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace evloom::net::http {
namespace {

/// Of a brief reply; empty if it has none.
std::string field_of(const std::string& reply, const std::string& name) {
    const std::size_t at = reply.find('|' + name + ": ");
    const std::size_t start = at + name.size() + 3;
    return at == std::string::npos ? "" : reply.substr(start, reply.find('|', start) - start);
}

std::string gist_of(const std::string& reply) {
    return reply.substr(0, 4) + field_of(reply, "Content-Range") + '|' + body_of(reply);
}

class HttpFiles : public HttpServer {
protected:
    HttpFiles() {
        server->route("*", "/files/{name...}", [this](const Exchange& exchange) {
            exchange.reply_headers() = own;
            exchange.reply_file(folder / "", exchange.parameter("name"));
        });
        set_time(784'111'777, 0);
    }

    void set_time(std::time_t seconds, long nanoseconds) const {
        const std::array<timespec, 2> times{{{seconds, nanoseconds}, {seconds, nanoseconds}}};
        ASSERT_EQ(::utimensat(AT_FDCWD, path.c_str(), times.data(), 0), 0);
    }

    std::string fetch(const std::string& fields = {}, const std::string& method = "GET") {
        return answer(ask(method + " /files/a.MP4", fields.empty() ? "" : fields + "\r\n"));
    }

    const test::TempFolder folder;
    const std::string path = folder.write("a.MP4", "0123456789");
    const std::string whole = "200 |0123456789";
    Headers own;
};

TEST_F(HttpFiles, ObeysRangesAndConditions) {
    const std::string date = "Sun, 06 Nov 1994 08:49:37 GMT";
    const std::string earlier = "Sun, 06 Nov 1994 08:49:36 GMT";
    const std::string plain = fetch();
    const std::string tag = field_of(plain, "ETag");
    EXPECT_EQ(plain, "200 OK|Content-Type: video/mp4|ETag: " + tag + "|Last-Modified: " + date +
                         "|Accept-Ranges: bytes|Content-Length: 10||0123456789");
    const std::string range = "Range: bytes=2-4\r\n";
    const std::string part = "206 bytes 2-4/10|234";
    const std::string huge(30, '9');
    const std::vector<std::pair<std::string, std::string>> rows{
        {"Range: Bytes = 2 - 4", part},
        {"Range: bytes=0-", "206 bytes 0-9/10|0123456789"},
        {"Range: bytes=9-" + huge, "206 bytes 9-9/10|9"},
        {"Range: bytes=-3", "206 bytes 7-9/10|789"},
        {"Range: bytes=-" + huge, "206 bytes 0-9/10|0123456789"},
        {"Range: bytes=10-", "416 bytes */10|"},
        {"Range: bytes=" + huge + '-', "416 bytes */10|"},
        {"Range: bytes=-0", "416 bytes */10|"},
        {"Range: bytes=4-2", whole},
        {"Range: bytes=0-1,4-5", whole},
        {"Range: bytes=-", whole},
        {"Range: bytes=2", whole},
        {"Range: bytes=a-4", whole},
        {"Range: lines=2-4", whole},
        {range + "If-Range: " + tag, part},
        {range + "If-Range: " + date, part},
        {range + "If-Range: W/" + tag, whole},
        {range + "If-Range: " + earlier, whole},
        {range + "If-None-Match: \"a,\", W/" + tag, "304 |"},
        {"If-None-Match: \"a\"\r\nIf-None-Match: " + tag + " , \"b\"", "304 |"},
        {"If-None-Match: , \"a\",, " + tag, "304 |"},
        {"If-Match: ," + tag, whole},
        {"If-None-Match: *", "304 |"},
        {"If-None-Match: \"a\"\r\nIf-Modified-Since: " + date, whole},
        {"If-Modified-Since: " + date, "304 |"},
        {"If-Modified-Since: Sunday, 06-Nov-94 08:49:37 GMT", "304 |"},
        {"If-Modified-Since: Sun Nov  6 08:49:38 1994", "304 |"},
        {"If-Modified-Since: " + earlier, whole},
        {"If-Modified-Since: Mon, 07 Nov 1994", whole},
        {range + "If-Match: " + tag + "\r\nIf-Unmodified-Since: " + earlier, part},
        {"If-Match: W/" + tag, "412 |"},
        {"If-Unmodified-Since: " + earlier, "412 |"},
        {"If-Unmodified-Since: " + date, whole},
        {"If-Unmodified-Since: soon", whole},
    };
    for (const auto& [fields, expected] : rows) {
        EXPECT_EQ(gist_of(fetch(fields)), expected) << fields;
    }
    EXPECT_EQ(fetch("Range: bytes=2-4", "HEAD") + "0123456789", plain);
    EXPECT_EQ(gist_of(fetch(range + "If-None-Match: *", "POST")), whole);

    set_time(784'111'777, 1'000'000);
    EXPECT_EQ(gist_of(fetch(range + "If-Range: " + tag)), whole);
    folder.write("a.MP4", "");
    EXPECT_EQ(gist_of(fetch("Range: bytes=-1")), "200 |");
}

TEST_F(HttpFiles, KeepsTheHandlersFieldsAndItsPartOfTheFile) {
    own = {{"Content-Type", "a/b"}, {"ETag", "W/\"v\""}, {"Accept-Ranges", "none"}};
    const std::string reply = fetch("Range: bytes=2-4");
    EXPECT_EQ(gist_of(reply) + field_of(reply, "Content-Type"), whole + "a/b");
    EXPECT_EQ(gist_of(fetch("If-None-Match: \"v\"")), "304 |");
    EXPECT_EQ(gist_of(fetch("If-Match: \"v\"")), "412 |");

    Peer& peer = client(ask("GET /hold", "Range: bytes=1-\r\n"));
    held.reply_file(200, Descriptor{::open(path.c_str(), O_RDONLY | O_CLOEXEC)}, 2, 3);
    EXPECT_EQ(gist_of(heard(peer)), "206 bytes 1-2/3|34");
}

TEST_F(HttpFiles, LetsNoCacheKeepARefusalInPlaceOfTheFile) {
    own = {{"Cache-Control", "max-age=9"},
           {"Expires", "0"},
           {"Content-Encoding", "gzip"},
           {"Vary", "Origin"}};
    const std::vector<std::pair<std::string, std::string>> rows{
        {"If-Match: \"a\"", "412 Origin"},
        {"Range: bytes=10-", "416 Origin"},
        {"If-None-Match: *", "304 max-age=90Origin"},
        {"Range: bytes=9-", "206 max-age=90gzipOrigin"},
    };
    for (const auto& [request, expected] : rows) {
        const std::string reply = fetch(request);
        std::string kept = reply.substr(0, 4);
        for (const char* name : {"Cache-Control", "Expires", "Content-Encoding", "Vary"}) {
            kept += field_of(reply, name);
        }
        EXPECT_EQ(kept, expected);
    }
}

TEST_F(HttpFiles, HidesNamesThatStartWithADot) {
    ASSERT_EQ(::mkdir((folder / ".well-known").c_str(), 0700), 0);
    for (const auto& [name, status] :
         {std::pair{".env", "404"}, {".well-known/a", "200"}, {".well-known/.a", "404"}}) {
        folder.write(name, "text");
        EXPECT_TRUE(answer(ask(std::string{"GET /files/"} + name)).starts_with(status)) << name;
    }
}

TEST_F(HttpFiles, ServesOnlyRegularFiles) {
    own = {{"Cache-Control", "immutable"}};
    ASSERT_EQ(::mkfifo((folder / "fifo").c_str(), 0600), 0);
    for (const std::string& name :
         std::vector<std::string>{"none", "", "fifo", "a.MP4/", std::string(5000, 'a')}) {
        EXPECT_TRUE(answer(ask("GET /files/" + name)).starts_with("404 Not Found|Content-Length"))
            << name;
    }
    Peer& peer = client(ask("GET /hold"));
    held.reply_file(path + '\0' + ".html");
    EXPECT_TRUE(heard(peer).starts_with("404 "));
    for (const char* name : {"", "html", "a.html/b", "a.unknown"}) {
        EXPECT_EQ(content_type_for(name), "application/octet-stream") << name;
    }
}

TEST_F(HttpServer, SendsFilesOneAtATimeToAClientThatPipelines) {
    const test::TempFolder folder;
    const std::string path = folder.write("file", "01" + std::string(20 * kib, 'f') + "23");
    int opened = 0;
    server->get("/file", [&](const Exchange& exchange) {
        ++opened;
        exchange.reply_file(203, Descriptor{::open(path.c_str(), O_RDONLY | O_CLOEXEC)}, 2,
                            20 * kib);
    });
    server->get("/big",
                [](const Exchange& exchange) { exchange.reply(std::string(200 * kib, 'a')); });
    Peer& peer = client();
    peer->pause_reading();
    say(peer, ask("GET /big"));
    say(peer, ask("GET /big") + ask("GET /file") + ask("GET /file") + ask("HEAD /file"));
    EXPECT_EQ(opened, 1);
    peer->resume_reading();
    const std::string head = "203 Non-Authoritative Information|Content-Length: 20480||";
    const std::string reply = head + std::string(20 * kib, 'f');
    EXPECT_TRUE(heard(peer).ends_with('a' + reply + reply + head));
}

/// Requests for the route of Server::files() that arrive in one iteration.
class HttpFileRoute : public HttpFiles {
protected:
    HttpFileRoute() { server->files(" /static ", folder.path()); }

    std::vector<std::string> together(const std::vector<std::string>& requests) {
        std::vector<Peer*> clients;
        clients.reserve(requests.size());
        for (std::size_t count = 0; count < requests.size(); ++count) {
            clients.push_back(&client());
        }
        for (std::size_t index = 0; index < requests.size(); ++index) {
            (*clients[index])->write(requests[index]);
        }
        std::vector<std::string> replies;
        replies.reserve(clients.size());
        for (Peer* peer : clients) {
            replies.push_back(heard(*peer));
        }
        return replies;
    }
};

TEST_F(HttpFileRoute, AnswersEachRequestAsReplyFileDoes) {
    folder.write("b.txt", "abcdefghij");
    folder.write("large", std::string(20 * kib, 'l'));
    folder.write(".secret", "s");
    const std::string tag = "If-None-Match: " + field_of(fetch(), "ETag") + "\r\n";
    std::vector<std::string> requests;
    std::vector<std::string> expected;
    for (const char* fields :
         {"", "", "Range: bytes=2-4\r\n", "Range: bytes=3-5\r\n", tag.c_str(), ""}) {
        for (const char* name : {"a.MP4", "b.txt", "large", "none", ".secret", ""}) {
            for (const std::string method : {"GET", "HEAD"}) {
                requests.push_back(ask(method + " /static/" + name, fields));
                expected.push_back(answer(ask(method + " /files/" + name, fields)));
            }
        }
    }
    EXPECT_EQ(together(requests), expected);
}

TEST_F(HttpFileRoute, ServesWhatWasWrittenBeforeTheRequest) {
    server->use("/static", [this](const Exchange& exchange, const Next& next) {
        if (const auto text = exchange.headers().get("Write")) {
            // The same size, in place, and so perhaps with the same times.
            const Descriptor file{::open(path.c_str(), O_WRONLY | O_CLOEXEC)};
            ASSERT_EQ(::write(file.get(), text->data(), 1), 1);
        }
        next();
    });
    const std::string plain = ask("GET /static/a.MP4");
    for (const std::string letter : {"a", "b", "c"}) {
        const std::string writing = ask("GET /static/a.MP4", "Write: " + letter + "\r\n");
        EXPECT_EQ(body_of(together({plain, plain, writing, plain})[2]), letter + "123456789");
    }
    ASSERT_EQ(::unlink(path.c_str()), 0);
    for (const std::string& reply : together({plain, plain})) {
        EXPECT_EQ(reply.substr(0, 3), "404");
    }
}

TEST_F(HttpFileRoute, ServesAFoldersIndex) {
    ASSERT_EQ(::mkdir((folder / "sub").c_str(), 0700), 0);
    EXPECT_EQ(answer(ask("GET /static/sub/")).substr(0, 3), "404");
    folder.write("index.html", "top");
    folder.write("sub/index.html", "sub");
    EXPECT_EQ(body_of(answer(ask("GET /static/"))), "top");
    const std::string reply = answer(ask("GET /static/sub/"));
    EXPECT_EQ(body_of(reply) + field_of(reply, "Content-Type"), "subtext/html; charset=utf-8");
}

TEST_F(HttpFileRoute, KeepsTheFieldsOfMiddlewareInA404ExceptThoseForTheFile) {
    server->use([](const Exchange& exchange, const Next& next) {
        exchange.reply_headers() = {{"Access-Control-Allow-Origin", "*"},
                                    {"Cache-Control", "immutable"},
                                    {"Content-Encoding", "gzip"}};
        next();
    });
    EXPECT_TRUE(answer(ask("GET /static/none"))
                    .starts_with("404 Not Found|Access-Control-Allow-Origin: *|Content-Length"));
}

TEST_F(HttpFiles, GetANewTagForNewContentOfTheSameSizeAndTime) {
    const std::string tag = field_of(fetch(), "ETag");
    struct stat before {};
    struct stat after {};
    ASSERT_EQ(::stat(path.c_str(), &before), 0);
    // A file system may count time in ticks.
    do {
        folder.write("a.MP4", "abcdefghij");
        set_time(784'111'777, 0);
        ASSERT_EQ(::stat(path.c_str(), &after), 0);
    } while (after.st_ctime == before.st_ctime && field_of(fetch(), "ETag") == tag);
    EXPECT_EQ(gist_of(fetch("If-None-Match: " + tag)), "200 |abcdefghij");
}

TEST_F(HttpFileRoute, AnswersAPipelineInOrder) {
    const std::string one = answer(ask("GET /static/a.MP4"));
    EXPECT_EQ(answer(ask("GET /static/a.MP4") + ask("GET /") + ask("GET /static/a.MP4")),
              one + hello + one);
}

TEST_F(HttpFileRoute, DropsItsWaitingRequestsWithTheServer) {
    server->get("/end", [this](const Exchange&) { server.reset(); });
    EXPECT_EQ(together({ask("GET /static/a.MP4"), ask("GET /end")})[0], "$");
    EXPECT_TRUE(reports.empty());
}

TEST_F(HttpFileRoute, RefusesAnEmptyFolderOrAPrefixThatIsNoPath) {
    EXPECT_THROW(server->files("/other", ""), std::invalid_argument);
    EXPECT_THROW(server->files("other", folder.path()), std::invalid_argument);
    EXPECT_THROW(server->files("/static/", folder.path()), std::invalid_argument);
}

TEST_F(HttpFiles, FollowsOnlyLinksThatStayInTheFolder) {
    const test::TempFolder outside;
    const std::string secret = outside.write("secret", "secret");
    ASSERT_EQ(::mkdir((folder / "..2024").c_str(), 0700), 0);
    folder.write("..2024/key", "value");
    using Link = std::pair<std::string, std::string>;
    for (const auto& [name, to] : {Link{"..data", "..2024"},
                                   {"key", "..data/key"},
                                   {"absolute", path},
                                   {"inner", "..2024"},
                                   {"leak", secret},
                                   {"door", outside.path()},
                                   {"chain", "leak"},
                                   {"up", ".."},
                                   {"circle", "circle"}}) {
        ASSERT_EQ(::symlink(to.c_str(), (folder / name).c_str()), 0);
    }
    EXPECT_EQ(body_of(answer(ask("GET /files/key"))), "value");
    EXPECT_EQ(body_of(answer(ask("GET /files/inner/key"))), "value");
    EXPECT_EQ(gist_of(answer(ask("GET /files/absolute"))), whole);
    const std::string sibling = outside.path().substr(outside.path().rfind('/'));
    for (const std::string& name : std::vector<std::string>{
             "leak", "door/secret", "chain", "circle", "key/", "up" + sibling + "/secret"}) {
        EXPECT_EQ(answer(ask("GET /files/" + name)).substr(0, 3), "404") << name;
    }
    server->get("/any", [this](const Exchange& exchange) {
        exchange.reply_file(folder.path(), "leak", {.follow_outside_links = true});
    });
    EXPECT_EQ(body_of(answer(ask("GET /any"))), "secret");
}

// No time passes here, so each change meets a file that the server still has open.
TEST_F(HttpFiles, NeverServesAFileAsItWas) {
    namespace fs = std::filesystem;
    const test::TempFolder outside;
    const auto get = [&] {
        const std::string reply = answer(ask("GET /files/d/f"));
        return reply.starts_with("200") ? body_of(reply) : reply.substr(0, 3);
    };
    const std::string file = folder.write("d/f", "first");
    EXPECT_EQ(get(), "first");
    folder.write("d/f", "other");
    EXPECT_EQ(get(), "other");
    folder.write("d/f", "longer");
    EXPECT_EQ(get(), "longer");

    // Only the first write to a mapped page changes the file's times.
    const Descriptor writable{::open(file.c_str(), O_RDWR | O_CLOEXEC)};
    void* const page = ::mmap(nullptr, 6, PROT_READ | PROT_WRITE, MAP_SHARED, writable.get(), 0);
    ASSERT_NE(page, MAP_FAILED);
    for (const char* text : {"mapped", "MAPPED"}) {
        std::copy_n(text, 6, static_cast<char*>(page));
        EXPECT_EQ(get(), text);
    }
    ::munmap(page, 6);

    fs::rename(folder.write("new", "placed"), file);
    EXPECT_EQ(get(), "placed");
    fs::remove(file);
    EXPECT_EQ(get(), "404");
    folder.write("d/f", "again");
    EXPECT_EQ(get(), "again");
    fs::rename(folder / "d", folder / "former");
    folder.write("d/f", "swapped");
    EXPECT_EQ(get(), "swapped");

    // The path leads to the very same file, which is now outside.
    for (const char* moved : {"d", "d/f"}) {
        fs::rename(folder / moved, outside / "moved");
        fs::create_symlink(outside / "moved", folder / moved);
        EXPECT_EQ(get(), "404") << moved;
        fs::remove(folder / moved);
        fs::rename(outside / "moved", folder / moved);
        EXPECT_EQ(get(), "swapped");
    }
}

TEST_F(HttpFiles, ObeysPermissionsThatAreWithdrawn) {
    const std::string file = folder.write("d/f", "text");
    const auto in_child = [&] {
        constexpr uid_t nobody = 65534;
        if (::geteuid() == 0) {
            for (const std::string& owned : {folder.path(), folder / "d", file}) {
                EXPECT_EQ(::chown(owned.c_str(), nobody, nobody), 0);
            }
            EXPECT_EQ(::setuid(nobody), 0);
        }
        spin();
        for (const std::string& closed : {file, folder / "d", folder.path()}) {
            EXPECT_EQ(body_of(answer(ask("GET /files/d/f"))), "text");
            EXPECT_EQ(::chmod(closed.c_str(), 0), 0);
            EXPECT_EQ(answer(ask("GET /files/d/f")).substr(0, 3), "403") << closed;
            EXPECT_EQ(::chmod(closed.c_str(), 0755), 0);
        }
        return HasFailure() ? 1 : 0;
    };
    const test::Outcome outcome = test::Process{in_child, 60s}.wait();
    EXPECT_EQ(outcome.status, 0) << outcome;
}

} // namespace
} // namespace evloom::net::http
