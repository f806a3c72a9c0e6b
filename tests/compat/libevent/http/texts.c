/* URIs, queries, escaping and lists of headers. */
#include "stage.h"

static void show_and_free(const char* what, char* text) {
    show_escaped(what, text);
    free(text);
}

static const char* random_text(const char* const* pieces, unsigned count, unsigned longest) {
    static char text[256];
    size_t size = 0;
    text[0] = '\0';
    for (unsigned left = random_below(longest + 1); left > 0; --left) {
        size +=
            (size_t)snprintf(text + size, sizeof text - size, "%s", pieces[random_below(count)]);
    }
    return text;
}

static const char* random_uri(unsigned longest) {
    static const char* const pieces[] = {
        "http:", "//", "//", "/", "/", "a",     "b.c",    ":", ":80", "@",  "?",    "#", "%41",
        "%",     "%4", " ",  "[", "]", "[::1]", "[v1.x]", "+", "1",   "-~", "\xe4", "=", "99999"};
    return random_text(pieces, COUNT(pieces), longest);
}

static void show_parsed(const char* text) {
    show_escaped("parse", text);
    struct evhttp_uri* both[] = {evhttp_uri_parse(text),
                                 evhttp_uri_parse_with_flags(text, EVHTTP_URI_NONCONFORMANT)};
    for (size_t index = 0; index < 2; ++index) {
        show_uri(both[index]);
        if (both[index] != NULL) {
            evhttp_uri_free(both[index]);
        }
    }
}

BASELESS_SCENE(uris_are_parsed) {
    static const char* const texts[] = {"",
                                        "http://u:p@h:80/a/b?q=1?/#f?/",
                                        "mailto:a@b",
                                        "file:///etc",
                                        "//h",
                                        "//h:",
                                        "//h:0",
                                        "//h:65535",
                                        "//h:65536",
                                        "//h:000080",
                                        "//:80",
                                        "//@",
                                        "//a@b@c",
                                        "a:b:c",
                                        "1a:b",
                                        "./a:b",
                                        ":a",
                                        "//[::1]:1",
                                        "//[::ffff:1.2.3.4]",
                                        "//[1.2.3.4]",
                                        "//[]",
                                        "//[v.x]",
                                        "//[v1.]",
                                        "//[vF.a:b]",
                                        "//[V1.x]",
                                        "//[v1.%41]",
                                        "//[v1]",
                                        "//[fe80::1%25lo]",
                                        "//[::1]x",
                                        "/a b?c d#e f",
                                        "/a#b#c",
                                        "/[a]?[b]",
                                        "http:",
                                        "http:/",
                                        "http:////a",
                                        "?",
                                        "#",
                                        "*",
                                        "h+-.1://x"};
    for (size_t index = 0; index < COUNT(texts); ++index) {
        show_parsed(texts[index]);
    }
    seed_random(1);
    for (int round = 0; round < 3000; ++round) {
        show_parsed(random_uri(7));
    }
}

BASELESS_SCENE(uris_are_built) {
    int (*const setters[])(struct evhttp_uri*, const char*) = {
        evhttp_uri_set_scheme, evhttp_uri_set_userinfo, evhttp_uri_set_host,
        evhttp_uri_set_path,   evhttp_uri_set_query,    evhttp_uri_set_fragment};
    struct evhttp_uri* uri = evhttp_uri_new();
    show_uri(uri);
    SHOW(evhttp_uri_set_port(uri, -2));
    SHOW(evhttp_uri_set_port(uri, 70000));
    SHOW(evhttp_uri_set_host(uri, "h"));
    char small[10];
    SHOW_TEXT(evhttp_uri_join(uri, small, 10));
    SHOW_TEXT(evhttp_uri_join(uri, small, 9));
    SHOW_TEXT(evhttp_uri_join(uri, small, 0));
    SHOW_TEXT(evhttp_uri_join(uri, NULL, 10));
    SHOW_TEXT(evhttp_uri_join(NULL, small, 10));
    seed_random(2);
    for (int round = 0; round < 3000; ++round) {
        const unsigned part = random_below(COUNT(setters));
        const char* text = random_below(5) == 0 ? NULL : random_uri(2);
        const unsigned flags = random_below(2);
        evhttp_uri_set_flags(uri, flags);
        evhttp_uri_set_port(uri, (int)random_below(3) - 1);
        printf("set %u, flags %u: %d", part, flags, setters[part](uri, text));
        show_escaped("", text);
        show_uri(uri);
    }
    evhttp_uri_free(uri);
}

BASELESS_SCENE(text_is_escaped_and_decoded) {
    char all[256];
    for (size_t index = 0; index < sizeof all; ++index) {
        all[index] = (char)(index + 1);
    }
    show_and_free("encode", evhttp_encode_uri(all));
    show_and_free("with NUL", evhttp_uriencode(all, sizeof all, 1));
    show_and_free("nothing", evhttp_uriencode(all, 0, 1));
    show_and_free("negative", evhttp_uriencode("a b", -2, 0));
    show_and_free("html", evhttp_htmlescape(all));
    show_and_free("no html", evhttp_htmlescape(NULL));

    static const char* const pieces[] = {"a",   "=",   "=",   "&",   "+",   "?", "%",
                                         "%4",  "%41", "%00", ";",   "#",   "/", " ",
                                         "k=v", "%0a", "%2B", "%3d", "%fF", "\n"};
    seed_random(3);
    for (int round = 0; round < 2000; ++round) {
        const char* text = random_text(pieces, COUNT(pieces), 6);
        show_escaped("text", text);
        show_and_free("  old", evhttp_decode_uri(text));
        size_t size = 0;
        char* decoded = evhttp_uridecode(text, round % 3 - 1, &size);
        show_bytes("  new", decoded, size + 1);
        free(decoded);

        struct evkeyvalq query;
        printf("  %d", evhttp_parse_query_str(text, &query));
        show_headers("", &query);
        evhttp_clear_headers(&query);
        printf("  %d", evhttp_parse_query(text, &query));
        show_headers("", &query);
        evhttp_clear_headers(&query);
    }
    struct evkeyvalq query;
    SHOW(evhttp_parse_query_str(NULL, &query));
    SHOW(TAILQ_EMPTY(&query));
    show_and_free("no size", evhttp_uridecode("a%20b", 0, NULL));
}

BASELESS_SCENE(headers_are_listed) {
    static const char* const pairs[][2] = {
        {"A", "1"},       {"a", "2"},      {"B", ""},      {"C d", " e "},       {"K\r", "v"},
        {"K\n", "v"},     {"V", "a\r\nb"}, {"V", "a\nb"},  {"V", "a\r"},         {"V", "a\r\n"},
        {"F", "a\r\n b"}, {"F", "a\n\tb"}, {"F", "a\r b"}, {"F", "a\r\n\r\n b"}, {"", "v"},
        {"a:b", "v"},     {"F", "a\n\n b"}};
    struct evkeyvalq headers = TAILQ_HEAD_INITIALIZER(headers);
    for (size_t index = 0; index < COUNT(pairs); ++index) {
        SHOW(evhttp_add_header(&headers, pairs[index][0], pairs[index][1]));
    }
    show_headers("all", &headers);
    SHOW_TEXT(evhttp_find_header(&headers, "a"));
    SHOW_TEXT(evhttp_find_header(&headers, "none"));
    SHOW(evhttp_remove_header(&headers, "a"));
    SHOW(evhttp_remove_header(&headers, "none"));
    SHOW_TEXT(evhttp_find_header(&headers, "A"));

    /* Programs take entries apart themselves. */
    struct evkeyval* first = TAILQ_FIRST(&headers);
    free(first->value);
    first->value = strdup("replaced");
    show_headers("left", &headers);
    evhttp_clear_headers(&headers);
    SHOW(TAILQ_EMPTY(&headers));
}
